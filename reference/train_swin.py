"""Trains Table V's networks by the paper's recipe of train.py, and prints metrics for the first test images.

python reference/train_swin.py CIFAR_DIRECTORY [field=value ...]
"""

import sys
from pathlib import Path

import numpy as np
import swin
import torch
import torch.nn.functional as F
from system import Classifier, Reconstructor, compute_psnr
from torch import Tensor, nn
from train import Recipe, Trainer, apply_settings, evaluate

TEST_IMAGE_COUNT = 1000


def load_cifar(files: list[Path]) -> tuple[Tensor, Tensor]:
    records = torch.from_numpy(np.concatenate([np.fromfile(file, np.uint8) for file in files])).view(-1, 3073)
    return records[:, 1:].view(-1, 3, 32, 32) / 255.0, records[:, 0].long()


class Encoder(swin.Encoder):
    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features, mean, spread = super().forward(image)
        return features, mean, Recipe.sigma * spread.tanh().exp()


class Viewer(swin.Viewer):
    compute_loss = staticmethod(Reconstructor.compute_loss)
    compute_metric = staticmethod(Reconstructor.compute_metric)


class DenseClassifier(swin.DenseClassifier):
    compute_loss = staticmethod(Classifier.compute_loss)
    compute_metric = staticmethod(Classifier.compute_metric)


class SwinTrainer(Trainer):
    def build_networks(self) -> tuple[nn.Module, list[nn.Module], int]:
        sizes = swin.Swin(bits=self.recipe.bits)
        return Encoder(sizes), [Viewer(sizes), DenseClassifier(sizes)], sizes.count_values()

    def sample_batch(self) -> tuple[Tensor, Tensor]:
        images, labels = super().sample_batch()
        offsets = torch.randint(9, (len(images), 2)).tolist()
        padded = F.pad(images, (4, 4, 4, 4), "reflect")
        crops = torch.stack([image[:, y : y + 32, x : x + 32] for image, (y, x) in zip(padded, offsets)])
        return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, crops.flip(3), crops), labels


def main() -> None:
    directory, recipe = Path(sys.argv[1]), apply_settings(Recipe(cycles=550, bits=5000, snr_db=5.0), sys.argv[2:])
    torch.manual_seed(recipe.seed)
    torch.set_flush_denormal(True)
    trainer = SwinTrainer(recipe, *load_cifar(sorted(directory.glob("data_batch_*.bin"))))
    trainer.run()
    images, labels = (tensor[:TEST_IMAGE_COUNT] for tensor in load_cifar([directory / "test_batch.bin"]))
    metrics = evaluate(trainer.encoder, trainer.receivers, images, labels, recipe.snr_db)
    print(*sys.argv[2:], metrics, f"mean image: {compute_psnr(trainer.images.mean(0), images).mean():.2f} dB")


if __name__ == "__main__":
    main()
