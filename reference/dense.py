"""The `dense` networks of docs/method.md in PyTorch, under semcast's tensor names."""

import math
from collections import OrderedDict

import torch.nn.functional as F
from system import ImageShape, compute_grid
from torch import Tensor, nn


def build_hidden_layers(input_width: int, widths: list[int]) -> nn.Sequential:
    def build_layer(inputs: int, outputs: int) -> nn.Sequential:
        modules = OrderedDict(dense=nn.Linear(inputs, outputs), norm=nn.LayerNorm(outputs), gelu=nn.GELU())
        return nn.Sequential(modules)

    return nn.Sequential(*map(build_layer, [input_width, *widths], widths))


class Encoder(nn.Module):
    def __init__(self, bits: int, convolutions: list[int], widths: list[int], shape: ImageShape) -> None:
        super().__init__()
        channels = [shape[2], *convolutions]
        self.convolutions = nn.ModuleList(nn.Conv2d(a, b, 3, 2, 1) for a, b in zip(channels, convolutions))
        pixel_count = math.prod(compute_grid(shape, 2 ** len(convolutions)))
        self.hidden = build_hidden_layers(pixel_count * channels[-1], widths)
        self.mean, self.spread = nn.Linear(widths[-1], bits), nn.Linear(widths[-1], bits)

    def forward(self, grid: Tensor) -> Tensor:
        """The policy's mean."""
        for convolution in self.convolutions:
            grid = convolution(grid).relu()
        mean = self.mean(self.hidden(grid.flatten(1)))
        return F.layer_norm(mean, mean.shape[-1:])


class Viewer(nn.Module):
    def __init__(self, bits: int, widths: list[int], shape: ImageShape) -> None:
        super().__init__()
        self.shape = shape
        self.hidden, self.pixels = build_hidden_layers(bits, widths), nn.Linear(widths[-1], math.prod(shape))

    def forward(self, received: Tensor) -> Tensor:
        height, width, channel_count = self.shape
        return self.pixels(self.hidden(received)).sigmoid().view(-1, channel_count, height, width)


class Classifier(nn.Module):
    def __init__(self, bits: int, widths: list[int], class_count: int) -> None:
        super().__init__()
        self.hidden, self.logits = build_hidden_layers(bits, widths), nn.Linear(widths[-1], class_count)

    def forward(self, received: Tensor) -> Tensor:
        return self.logits(self.hidden(received))
