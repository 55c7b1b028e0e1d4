"""Writes tests/fixtures/scheme-*.safetensors and resnet20.safetensors: losses and gradients in PyTorch, in f64.

python reference/make_baseline_fixtures.py
"""

import json
from pathlib import Path

import draws
import numpy as np
import torch
import torch.nn.functional as F
from baselines import Gate, JsccClassifier, JsccEncoder, JsccViewer, NearestSubspace, ResNet20
from safetensors.torch import save_file
from system import Classifier, Encoder, Reconstructor, Widths, load_mnist, quantise
from torch import Tensor, nn

ROOT = Path(__file__).parent.parent
IMAGE_COUNT, BITS, SNRS, WEIGHTS = 500, 60, (-2, 9), (0.75, 0.25)
SMALL_WIDTHS = Widths(channels=(4, 6), features=12, dequantised=10, classifier=8)
CHANNELS, RANK, DISTORTION, GATE_WIDTH = [3, 5, 4, 6], 3, 2.0, 5
CONV_SETTINGS = [
    f"model.conv.{name}={json.dumps(value)}" for name, value in vars(SMALL_WIDTHS).items() if name != "critic"
]


def build_networks(scheme: str) -> tuple[list[nn.Module], list[str]]:
    """The encoder, the viewer and the classifier, and the settings over mnist-paper that make them."""
    if scheme == "jscc":
        networks = [JsccEncoder(BITS, CHANNELS), JsccViewer(BITS, CHANNELS), JsccClassifier(BITS, 7)]
        return networks, [f"model.jscc.channels={CHANNELS}", "model.jscc.classifier=[7]"]
    encoder, viewer = Encoder(BITS, 0.1, SMALL_WIDTHS), Reconstructor(BITS, SMALL_WIDTHS)
    if scheme == "end-to-end":
        return [encoder, viewer, Classifier(BITS, SMALL_WIDTHS)], CONV_SETTINGS
    classifier = NearestSubspace(BITS, RANK)
    viewer.gate, classifier.gate = Gate(BITS, GATE_WIDTH), Gate(BITS, GATE_WIDTH)
    deep_jscc = {"rank": RANK, "distortion": DISTORTION, "gate": GATE_WIDTH}
    return [encoder, viewer, classifier], CONV_SETTINGS + [
        f"model.deep_jscc.{name}={value}" for name, value in deep_jscc.items()
    ]


def compute_received(bits: Tensor, receiver: nn.Module, receiver_index: int) -> Tensor:
    """The input of a receiver's network in semcast's first step."""
    uniform = ((draws.generate_words(0, [0, 2, receiver_index, 1], 0, len(bits))[0] >> 9) + 0.5) / 2**23
    snr_db = torch.from_numpy(SNRS[0] + (SNRS[1] - SNRS[0]) * uniform)[:, None]
    noise = torch.from_numpy(draws.draw_normal(0, [0, 2, receiver_index, 0, 0], 0, bits.numel())).view_as(bits)
    received = bits + noise * 10 ** (-snr_db / 20)
    return received * receiver.gate(snr_db) if hasattr(receiver, "gate") else received


def write_scheme_fixture(scheme: str, batch: int) -> None:
    (encoder, viewer, classifier), settings = build_networks(scheme)
    networks_by_name = {"encoder": encoder, "receivers.viewer": viewer, "receivers.classifier": classifier}
    for network in networks_by_name.values():
        network.float().double()
    indices = draws.draw_integers(IMAGE_COUNT, 0, [0, 0], 0, batch)
    images, labels = (tensor[indices] for tensor in load_mnist(ROOT / "data/mnist", "train"))
    bits = quantise(encoder(images) if scheme == "jscc" else encoder(images)[1])
    viewer_input, classifier_input = compute_received(bits, viewer, 0), compute_received(bits, classifier, 1)
    losses = [
        F.mse_loss(viewer(viewer_input), images),
        classifier.compute_loss(classifier_input, labels, DISTORTION)
        if scheme == "deep-jscc"
        else F.cross_entropy(classifier(classifier_input), labels),
    ]
    tensors = {"expected.losses": torch.stack(losses)}
    total = sum(weight * loss for weight, loss in zip(WEIGHTS, losses))
    for (prefix, network), loss in zip(networks_by_name.items(), [total, *losses]):
        gradients = torch.autograd.grad(loss, list(network.parameters()), retain_graph=True, materialize_grads=True)
        for (name, parameter), gradient in zip(network.named_parameters(), gradients):
            tensors |= {f"{prefix}.{name}": parameter, f"expected.{prefix}.{name}": gradient}
    settings += [f"train.scheme={scheme}", f"train.batch={batch}", f"link.bits={BITS}", "train.kappa=0"]
    settings += ["train.weighting=fixed", "receivers.viewer.priority=3", "receivers.classifier.priority=1"]
    settings += ["train.sign_slope=identity", *(f"{name}.snr_db={list(SNRS)}" for name in list(networks_by_name)[1:])]
    save_fixture(tensors, f"scheme-{scheme}", {"settings": json.dumps(settings)})


def create_pattern(like: Tensor) -> Tensor:
    """Values from -1 to 1 that the test recomputes, so that the fixture need not store the parameters."""
    indices = np.arange(1, like.numel() + 1, dtype=np.uint32)
    return torch.from_numpy((indices * indices * np.uint32(2654435761) >> 16) / 32768 - 1).view_as(like)


def write_resnet_fixture() -> None:
    network = ResNet20()
    assert sum(parameter.numel() for parameter in network.parameters()) == 269_722
    for name, parameter in network.named_parameters():
        parameter.data = create_pattern(parameter) / 8 + name.endswith("norm.weight")
    images, labels = torch.rand(3, 3, 10, 10).float().double(), torch.tensor([3, 0, 9])
    loss = F.cross_entropy(network(images), labels)
    loss.backward()
    tensors = {"images": images.permute(0, 2, 3, 1), "loss": loss, "evaluated": network.eval()(images)}
    tensors |= {f"classifier.{name}": parameter.grad.flatten()[::97] for name, parameter in network.named_parameters()}
    save_fixture(tensors, "resnet20", {})


def save_fixture(tensors: dict[str, Tensor], name: str, metadata: dict[str, str]) -> None:
    float32_tensors = {key: value.detach().float().contiguous() for key, value in tensors.items()}
    save_file(float32_tensors, ROOT / f"tests/fixtures/{name}.safetensors", metadata or None)


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    write_scheme_fixture("end-to-end", 8)
    write_scheme_fixture("jscc", 8)
    # More rows than the inverse kernel handles at once, so that the blockwise inversion is tested.
    write_scheme_fixture("deep-jscc", 70)
    write_resnet_fixture()
