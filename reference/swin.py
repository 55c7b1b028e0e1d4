"""The Swin networks of docs/method.md in PyTorch, built from torchvision's blocks, under semcast's tensor names."""

import dataclasses
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.swin_transformer import PatchMerging, SwinTransformerBlock


@dataclasses.dataclass(frozen=True)
class Swin:
    """The `[model.swin]` settings, and what they are built for. The defaults are Table V's."""

    widths: tuple[int, ...] = (128, 256)
    depths: tuple[int, ...] = (2, 4)
    heads: tuple[int, ...] = (4, 8)
    window: int = 2
    mapping: str = "dense"
    token_values: int = 48
    classifier: tuple[int, ...] = (128,)
    bits: int = 5000
    size: tuple[int, int] = (32, 32)
    channel_count: int = 3
    class_count: int = 10

    def compute_grid(self) -> tuple[int, int]:
        height, width = (math.ceil(size / 2 ** len(self.widths) / self.window) * self.window for size in self.size)
        return height, width

    def count_values_per_token(self) -> int:
        return self.token_values if self.mapping == "dense" else math.ceil(self.bits / math.prod(self.compute_grid()))

    def count_values(self) -> int:
        return self.count_values_per_token() * math.prod(self.compute_grid())

    def build_blocks(self, stage: int) -> nn.Sequential:
        window, shifts = (
            [self.window] * 2,
            ([index % 2 * self.window // 2] * 2 for index in range(self.depths[stage])),
        )
        return nn.Sequential(*(SwinTransformerBlock(self.widths[stage], self.heads[stage], window, s) for s in shifts))


class Merging(PatchMerging):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs)
        self.reduction = nn.Linear(4 * inputs, outputs, bias=False)


class Expanding(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm, self.expansion = nn.LayerNorm(inputs), nn.Linear(inputs, 4 * outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        return F.pixel_shuffle(self.expansion(self.norm(tokens)).permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)


class Stage(nn.Module):
    """Runs its named submodules in order."""

    def __init__(self, **modules: nn.Module) -> None:
        super().__init__()
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, tokens: Tensor) -> Tensor:
        for module in self.children():
            tokens = module(tokens)
        return tokens


class Encoder(nn.Module):
    def __init__(self, swin: Swin) -> None:
        super().__init__()
        self.swin, widths = swin, swin.widths
        self.embed = nn.Conv2d(swin.channel_count, widths[0], 2, 2)
        later_stages = (
            Stage(merge=Merging(*widths[n - 1 : n + 1]), blocks=swin.build_blocks(n)) for n in range(1, len(widths))
        )
        self.stages = nn.Sequential(Stage(blocks=swin.build_blocks(0)), *later_stages)
        self.norm, self.head = nn.LayerNorm(widths[-1]), nn.Linear(widths[-1], swin.count_values_per_token())
        self.mean = nn.Linear(swin.count_values(), swin.bits) if swin.mapping == "dense" else None
        self.spread = nn.Parameter(torch.zeros(swin.bits if self.mean else swin.count_values_per_token()))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The features, the policy's mean, and the parameter s of its standard deviation."""
        height, width = (tokens * 2 ** len(self.swin.widths) for tokens in self.swin.compute_grid())
        image = image if self.mean else (image - 0.5) * 4
        padded = F.pad(image, (0, width - image.shape[3], 0, height - image.shape[2]))
        tokens = self.head(self.norm(self.stages(self.embed(padded).permute(0, 2, 3, 1))))
        if self.mean:
            mean, spread = self.mean(tokens.flatten(1)), self.spread.expand(len(image), -1)
        else:
            grids = (tokens, self.spread.expand_as(tokens))
            mean, spread = (grid.permute(0, 3, 1, 2).flatten(1)[:, : self.swin.bits] for grid in grids)
        return tokens.flatten(1), F.layer_norm(mean, mean.shape[-1:]), spread


class Receiver(nn.Module):
    def __init__(self, swin: Swin) -> None:
        super().__init__()
        self.swin = swin
        self.dequantise = nn.Linear(swin.bits, swin.count_values()) if swin.mapping == "dense" else None

    def unpack_tokens(self, received: Tensor) -> Tensor:
        if self.dequantise:
            return self.dequantise(received).view(len(received), *self.swin.compute_grid(), -1)
        padded = F.pad(received, (0, self.swin.count_values() - self.swin.bits))
        return padded.view(len(received), -1, *self.swin.compute_grid()).permute(0, 2, 3, 1)


class Viewer(Receiver):
    def __init__(self, swin: Swin) -> None:
        super().__init__(swin)
        self.head = nn.Linear(swin.count_values_per_token(), swin.widths[-1])
        pairs = enumerate(zip(swin.widths, (swin.channel_count, *swin.widths)))
        self.stages = nn.ModuleList(Stage(blocks=swin.build_blocks(n), expand=Expanding(*pair)) for n, pair in pairs)

    def forward(self, received: Tensor) -> Tensor:
        grid = self.head(self.unpack_tokens(received))
        for stage in reversed(self.stages):
            grid = stage(grid)
        return grid[:, : self.swin.size[0], : self.swin.size[1]].permute(0, 3, 1, 2).sigmoid()


class DenseClassifier(Receiver):
    def __init__(self, swin: Swin) -> None:
        super().__init__(swin)
        self.hidden = nn.ModuleList(map(nn.Linear, (swin.count_values(), *swin.classifier), swin.classifier))
        self.logits = nn.Linear(swin.classifier[-1], swin.class_count)

    def forward(self, received: Tensor) -> Tensor:
        values = self.unpack_tokens(received).flatten(1)
        for layer in self.hidden:
            values = F.relu(layer(values))
        return self.logits(values)


class ChannelsLastConv(nn.Conv2d):
    def forward(self, grid: Tensor) -> Tensor:
        return super().forward(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(width), nn.Linear(width, width)
        self.conv = ChannelsLastConv(width, width, 3, 1, 1)

    def forward(self, grid: Tensor) -> Tensor:
        return grid + self.mix(F.gelu(self.conv(self.norm(grid))))


class ConvClassifier(Receiver):
    def __init__(self, swin: Swin) -> None:
        super().__init__(swin)
        self.stages = nn.Sequential()
        for index, (inputs, width) in enumerate(
            zip((swin.count_values_per_token(), *swin.classifier), swin.classifier)
        ):
            entry = ChannelsLastConv(inputs, width, 3, 2 if index else 1, 1)
            self.stages.append(Stage(entry=entry, blocks=nn.Sequential(Residual(width), Residual(width))))
        self.norm = nn.LayerNorm(swin.classifier[-1])
        self.logits = nn.Linear(swin.classifier[-1], swin.class_count)

    def forward(self, received: Tensor) -> Tensor:
        return self.logits(F.gelu(self.norm(self.stages(self.unpack_tokens(received)))).mean((1, 2)))


def build_system(swin: Swin) -> nn.ModuleDict:
    """The networks of a CIFAR-10 preset. `load_state_dict(..., strict=False)` takes a semcast model file, which
    lacks only torchvision's constant `relative_position_index` buffers."""
    classifier = DenseClassifier(swin) if swin.mapping == "dense" else ConvClassifier(swin)
    receivers = nn.ModuleDict({"viewer": Viewer(swin), "classifier": classifier})
    return nn.ModuleDict({"encoder": Encoder(swin), "receivers": receivers})
