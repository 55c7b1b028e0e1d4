"""Opens a `mnist-paper` model of semcast's in PyTorch and prints its test-set metrics over AWGN.

python reference/evaluate.py MNIST_DIRECTORY RUN/model.safetensors SNR_DB
"""

import sys
from pathlib import Path

from safetensors.torch import load_file
from system import Classifier, Encoder, Reconstructor, load_mnist
from torch import nn
from train import evaluate


def main() -> None:
    tensors = load_file(sys.argv[2])
    bits = len(tensors["encoder.mean.bias"])
    encoder, viewer, classifier = Encoder(bits, sigma=0.1), Reconstructor(bits), Classifier(bits)
    receivers = nn.ModuleDict({"viewer": viewer, "classifier": classifier})
    nn.ModuleDict({"encoder": encoder, "receivers": receivers}).load_state_dict(tensors)
    print(evaluate(encoder, [viewer, classifier], *load_mnist(Path(sys.argv[1]), "t10k"), float(sys.argv[3])))


if __name__ == "__main__":
    main()
