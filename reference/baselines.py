"""JSCC, Deep JSCC and the classifiers of decoded images in PyTorch, under the names that semcast's files use."""

import itertools
import math

import torch
import torch.nn.functional as F
from system import MNIST_SHAPE, ImageShape, compute_grid, compute_output_padding
from torch import Tensor, nn

STRIDES = (2, 2, 1, 1, 1)


class JsccEncoder(nn.Module):
    def __init__(self, bits: int, channels: list[int], shape: ImageShape = MNIST_SHAPE) -> None:
        super().__init__()
        self.bits, widths = bits, [shape[2], *channels, math.ceil(bits / math.prod(compute_grid(shape)))]
        layers = zip(itertools.pairwise(widths), STRIDES)
        self.convolutions = nn.ModuleList(nn.Conv2d(a, b, 5, stride, 2) for (a, b), stride in layers)
        self.prelus = nn.ModuleList(map(nn.PReLU, widths[1:]))

    def forward(self, grid: Tensor) -> Tensor:
        for convolution, prelu in zip(self.convolutions, self.prelus):
            grid = prelu(convolution(grid))
        return F.layer_norm(grid.flatten(1)[:, : self.bits], [self.bits])


class JsccViewer(nn.Module):
    def __init__(self, bits: int, channels: list[int], shape: ImageShape = MNIST_SHAPE) -> None:
        super().__init__()
        self.grid = compute_grid(shape)
        widths = [math.ceil(bits / math.prod(self.grid)), *reversed(channels), shape[2]]
        paddings = [(0, 0)] * 3 + [compute_output_padding(shape, 2), compute_output_padding(shape, 1)]
        layers = zip(itertools.pairwise(widths), reversed(STRIDES), paddings)
        self.convolutions = nn.ModuleList(nn.ConvTranspose2d(a, b, 5, s, 2, p) for (a, b), s, p in layers)
        self.prelus = nn.ModuleList(map(nn.PReLU, widths[1:-1]))

    def forward(self, received: Tensor) -> Tensor:
        grid = F.pad(received, (0, -received.shape[1] % math.prod(self.grid))).view(len(received), -1, *self.grid)
        for convolution, activation in zip(self.convolutions, [*self.prelus, torch.sigmoid]):
            grid = activation(convolution(grid))
        return grid


class JsccClassifier(nn.Module):
    def __init__(self, bits: int, *widths: int, class_count: int = 10) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(map(nn.Linear, (bits, *widths), widths))
        self.logits = nn.Linear(widths[-1], class_count)

    def forward(self, values: Tensor) -> Tensor:
        for layer in self.hidden:
            values = layer(values).relu()
        return self.logits(values)


class Gate(nn.Module):
    def __init__(self, bits: int, width: int) -> None:
        super().__init__()
        self.hidden, self.mask = nn.Linear(1, width), nn.Linear(width, bits)

    def forward(self, snr_db: Tensor) -> Tensor:
        return self.mask(self.hidden(snr_db / 10).tanh()).sigmoid()


def compute_coding_rate(features: Tensor, distortion: float) -> Tensor:
    """As Yu et al. write it, over the features' covariance. semcast uses the examples' Gram matrix instead."""
    count, width = features.shape
    return torch.logdet(torch.eye(width) + width / (count * distortion) * features.T @ features) / 2


class NearestSubspace(nn.Module):
    def __init__(self, bits: int, rank: int, class_count: int = 10) -> None:
        super().__init__()
        self.class_count = class_count
        self.bases = nn.Parameter(torch.randn(class_count * rank, bits) / (3 * bits) ** 0.5)

    def forward(self, received: Tensor) -> Tensor:
        """Returns the squared distance to each class's subspace."""
        features, bases = F.normalize(received).detach(), self.bases.view(self.class_count, -1, received.shape[1])
        return (features - features @ bases.mT @ bases).square().sum(2).T

    def compute_loss(self, received: Tensor, labels: Tensor, distortion: float) -> Tensor:
        features = F.normalize(received)
        classes = [features[labels == label] for label in labels.unique()]
        within_class_rate = sum(
            len(class_features) / len(labels) * compute_coding_rate(class_features, distortion)
            for class_features in classes
        )
        return self(received).gather(1, labels[:, None]).mean() - (
            compute_coding_rate(features, distortion) - within_class_rate
        )


class NormalisedConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)

    def forward(self, grid: Tensor) -> Tensor:
        return self.norm(self.conv(grid))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.stride, self.added_channels = outputs // inputs, outputs - inputs
        self.first, self.second = NormalisedConv(inputs, outputs, self.stride), NormalisedConv(outputs, outputs, 1)

    def forward(self, grid: Tensor) -> Tensor:
        shortcut = F.pad(grid[..., :: self.stride, :: self.stride], (0, 0, 0, 0, 0, self.added_channels))
        return (self.second(self.first(grid).relu()) + shortcut).relu()


class ResNet20(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = NormalisedConv(3, 16, 1)
        self.blocks = nn.Sequential(*(Block(*pair) for pair in itertools.pairwise([16] * 4 + [32] * 3 + [64] * 3)))
        self.logits = nn.Linear(64, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.logits(self.blocks(self.stem(images - 0.5).relu()).mean((2, 3)))
