"""A run's model as a PyTorch module, for every built-in architecture."""

import dataclasses
import json
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import baselines
import dense
import system
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

Settings = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Architecture:
    encoder: nn.Module
    build_viewer: Callable[[], nn.Module]
    # From the number of classes.
    build_classifier: Callable[[int], nn.Module]


def build_architecture(model: Settings, bits: int, shape: system.ImageShape) -> Architecture:
    """The networks of a config's `[model]` table."""
    widths = model.get(model["networks"], {})
    match model["networks"]:
        case "dense":
            return Architecture(
                dense.Encoder(bits, widths.get("convolutions", []), widths["encoder"], shape),
                lambda: dense.Viewer(bits, widths["viewer"], shape),
                lambda count: dense.Classifier(bits, widths["classifier"], count),
            )
        case "conv":
            return Architecture(
                system.Encoder(bits, 1.0, system.Widths(**widths), shape),
                lambda: system.Reconstructor(bits, system.Widths(**widths), shape),
                lambda count: system.Classifier(bits, system.Widths(**widths), count),
            )
        case "jscc":
            return Architecture(
                baselines.JsccEncoder(bits, widths["channels"], shape),
                lambda: baselines.JsccViewer(bits, widths["channels"], shape),
                lambda count: baselines.JsccClassifier(bits, *widths["classifier"], class_count=count),
            )
        case "swin":
            import swin  # Only these networks need torchvision.

            sizes = swin.Swin(**widths, bits=bits, size=shape[:2], channel_count=shape[2])
            classifier = swin.DenseClassifier if sizes.mapping == "dense" else swin.ConvClassifier
            return Architecture(
                swin.Encoder(sizes),
                lambda: swin.Viewer(sizes),
                lambda count: classifier(dataclasses.replace(sizes, class_count=count)),
            )
    raise ValueError(f"model.networks is {model['networks']!r}, which is not a built-in architecture")


def read_metadata(run: Path) -> Settings:
    """The model's metadata, or the checkpoint's if another program saved the model."""
    for path in (run / "model.safetensors", run / "checkpoint.safetensors"):
        if path.exists():
            with safe_open(path, "pt") as file:
                if text := (file.metadata() or {}).get("semcast"):
                    return json.loads(text)
    raise ValueError(f"{run} has no model or checkpoint with `semcast` metadata")


class StoredModel(nn.Module):
    """The encoder and the receivers of a run. Its `state_dict` has the names of model.safetensors."""

    def __init__(self, run: Path) -> None:
        super().__init__()
        self.config = tomllib.loads((run / "config.toml").read_text("utf-8-sig"))
        self.metadata = read_metadata(run)
        height, width, channel_count = self.metadata["data"]["image"]
        self.image_shape = height, width, channel_count
        architecture = build_architecture(self.config["model"], self.config["link"]["bits"], self.image_shape)
        self.encoder = architecture.encoder
        self.receivers = nn.ModuleDict()
        for name in self.config["receivers"]:
            self.receivers[name] = self.build_receiver(name, architecture)

        tensors = load_file(run / "model.safetensors")
        for name, tensor in tensors.items():
            if not tensor.isfinite().all():
                raise ValueError(f"{name} is not finite")
        # torchvision's attention has a constant buffer, which semcast does not store.
        constants = {name: buffer for name, buffer in self.named_buffers() if name.endswith("relative_position_index")}
        self.load_state_dict(tensors | constants)
        self.eval()

    def build_receiver(self, name: str, architecture: Architecture) -> nn.Module:
        settings, bits = self.config["receivers"][name], self.config["link"]["bits"]
        deep_jscc = self.config["model"].get("deep_jscc")
        class_count = len(settings.get("groups", {})) or self.metadata["data"]["classes"]
        match settings["task"]:
            case "reconstruct":
                receiver = architecture.build_viewer()
            case "classify" if deep_jscc:
                receiver = baselines.NearestSubspace(bits, deep_jscc["rank"], class_count)
            case "classify":
                receiver = architecture.build_classifier(class_count)
            case task:
                raise ValueError(f"receivers.{name}.task is {task!r}, which is not a built-in task")
        if deep_jscc:
            receiver.gate = baselines.Gate(bits, deep_jscc["gate"])
        return receiver

    def encode(self, images: Tensor) -> Tensor:
        """From `[count, channels, height, width]` values between 0 and 1 to `[count, bits]` values of +-1."""
        output = self.encoder(images)
        return system.quantise(output[1] if isinstance(output, tuple) else output)

    def decode(self, name: str, received: Tensor, snr_db: float) -> Tensor:
        """A viewer's images, or a classifier's scores, whose argmax is the prediction."""
        receiver = self.receivers[name]
        if hasattr(receiver, "gate"):
            received = received * receiver.gate(received.new_tensor([snr_db]))
        return -receiver(received) if isinstance(receiver, baselines.NearestSubspace) else receiver(received)
