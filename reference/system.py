"""The MNIST system of docs/method.md in PyTorch: networks, quantiser, channel and metrics."""

import dataclasses
import gzip
import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclasses.dataclass(frozen=True)
class Widths:
    """The defaults are Table IV's."""

    channels: tuple[int, int] = (32, 64)
    features: int = 128
    dequantised: int = 64
    classifier: int = 32
    critic: int = 64


TABLE_IV = Widths()
# Height, width and channels.
ImageShape = tuple[int, int, int]
MNIST_SHAPE = (28, 28, 1)


def compute_grid(shape: ImageShape, stride: int = 4) -> tuple[int, int]:
    """The height and width after convolutions whose strides multiply to `stride`."""
    return math.ceil(shape[0] / stride), math.ceil(shape[1] / stride)


def compute_output_padding(shape: ImageShape, stride: int) -> tuple[int, int]:
    """For the transposed convolution of stride 2 whose result is the grid at `stride`."""
    height, width = compute_grid(shape, stride)
    return 1 - height % 2, 1 - width % 2


def load_mnist(directory: Path, split: str) -> tuple[Tensor, Tensor]:
    """Images in [0, 1] and labels of `split` ("train" or "t10k")."""

    def read_idx(name: str, header_size: int) -> Tensor:
        data = gzip.decompress((directory / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.from_numpy(np.frombuffer(data, np.uint8, offset=header_size).copy())

    return read_idx("images-idx3", 16).view(-1, 1, 28, 28) / 255.0, read_idx("labels-idx1", 8).long()


def compute_psnr(a: Tensor, b: Tensor) -> Tensor:
    """Per image, in dB, for a data range of 1."""
    return -10 * torch.log10(((a - b) ** 2).mean((1, 2, 3)))


def compute_ssim(a: Tensor, b: Tensor) -> Tensor:
    """Per image: 11x11 Gaussian window, sigma 1.5, no padding, data range 1."""

    def build_window(size: int) -> Tensor:
        positions = torch.arange(size, device=a.device)
        offsets = positions - positions[: size - 10, None] - 5
        taps = torch.exp(-(offsets**2) / 4.5) * (offsets.abs() <= 5)
        return (taps / taps.sum(1, keepdim=True)).to(a)

    row_filter, column_filter = build_window(a.shape[-2]), build_window(a.shape[-1])

    def blur(x: Tensor) -> Tensor:
        return row_filter @ x @ column_filter.T

    mean_a, mean_b = blur(a), blur(b)
    variance_a, variance_b, covariance = (
        blur(a * a) - mean_a * mean_a,
        blur(b * b) - mean_b * mean_b,
        blur(a * b) - mean_a * mean_b,
    )
    luminance = (2 * mean_a * mean_b + 1e-4) / (mean_a * mean_a + mean_b * mean_b + 1e-4)
    return (luminance * (2 * covariance + 9e-4) / (variance_a + variance_b + 9e-4)).mean((1, 2, 3))


def quantise(action: Tensor) -> Tensor:
    """+-1 forward, identity backward."""
    return action + (torch.where(action >= 0, 1.0, -1.0) - action).detach()


def draw_awgn_noise(like: Tensor, snr_db: float) -> Tensor:
    """The noise on each +-1 bit under 4-QAM at Es/N0 = snr_db."""
    return torch.randn_like(like) * 10 ** (-snr_db / 20)


class Encoder(nn.Module):
    def __init__(self, bits: int, sigma: float, widths: Widths = TABLE_IV, shape: ImageShape = MNIST_SHAPE) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(shape[2], widths.channels[0], 3, 2, 1)
        self.conv2 = nn.Conv2d(*widths.channels, 3, 2, 1)
        self.dense = nn.Linear(math.prod(compute_grid(shape)) * widths.channels[1], widths.features)
        self.mean = nn.Linear(widths.features, bits)
        self.spread = nn.Linear(widths.features, bits)
        nn.init.zeros_(self.spread.weight)
        nn.init.zeros_(self.spread.bias)
        self.sigma = sigma

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The features, and the policy's mean and standard deviation."""
        features = self.dense(F.relu(self.conv2(F.relu(self.conv1(image)))).flatten(1))
        mean = self.mean(features)
        return features, F.layer_norm(mean, mean.shape[-1:]), self.sigma * self.spread(features).tanh().exp()


class Reconstructor(nn.Module):
    def __init__(self, bits: int, widths: Widths = TABLE_IV, shape: ImageShape = MNIST_SHAPE) -> None:
        super().__init__()
        self.grid = compute_grid(shape)
        self.dequantise = nn.Linear(bits, widths.dequantised)
        self.dense = nn.Linear(widths.dequantised, math.prod(self.grid) * widths.channels[1])
        self.deconv1 = nn.ConvTranspose2d(
            widths.channels[1], widths.channels[0], 3, 2, 1, compute_output_padding(shape, 2)
        )
        self.deconv2 = nn.ConvTranspose2d(widths.channels[0], shape[2], 3, 2, 1, compute_output_padding(shape, 1))

    def forward(self, received: Tensor) -> Tensor:
        grid = self.dense(self.dequantise(received)).view(len(received), -1, *self.grid)
        return self.deconv2(F.relu(self.deconv1(grid))).sigmoid()

    @staticmethod
    def compute_loss(output: Tensor, image: Tensor, label: Tensor) -> Tensor:
        return ((output - image) ** 2).mean((1, 2, 3))

    @staticmethod
    def compute_metric(output: Tensor, image: Tensor, label: Tensor) -> Tensor:
        return compute_ssim(output, image)


class Classifier(nn.Module):
    def __init__(self, bits: int, widths: Widths = TABLE_IV, class_count: int = 10) -> None:
        super().__init__()
        self.dequantise = nn.Linear(bits, widths.dequantised)
        self.dense = nn.Linear(widths.dequantised, widths.classifier)
        self.logits = nn.Linear(widths.classifier, class_count)

    def forward(self, received: Tensor) -> Tensor:
        return self.logits(F.relu(self.dense(self.dequantise(received))))

    @staticmethod
    def compute_loss(output: Tensor, image: Tensor, label: Tensor) -> Tensor:
        return F.cross_entropy(output, label, reduction="none")

    @staticmethod
    def compute_metric(output: Tensor, image: Tensor, label: Tensor) -> Tensor:
        return (output.argmax(1) == label).float()
