"""Writes tests/fixtures/swin-*.safetensors: outputs and gradients of torchvision's layers and of whole small networks.

python reference/make_swin_fixtures.py

Everything is computed in f64 from f32 values. The loss is the dot product of each output with a random `probe`.
"""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path

import swin
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torchvision.models.swin_transformer import PatchMerging, SwinTransformerBlock

FIXTURES = Path(__file__).parent.parent / "tests/fixtures"
SMALL = swin.Swin(widths=(6, 8), depths=(2, 2), heads=(1, 2), token_values=3, classifier=(5, 4), bits=50, size=(16, 16))
SYSTEMS = {"dense": SMALL, "tokens": dataclasses.replace(SMALL, mapping="tokens", window=4, bits=70, size=(13, 27))}


def record_pass(
    name: str, network: nn.Module, shape: tuple[int, ...], forward: Callable[[Tensor], Tensor]
) -> dict[str, Tensor]:
    # Perturb the parameters: at their initial values, a norm's scale and a bias table would hide errors.
    for parameter in network.parameters():
        parameter.data = (parameter.data + 0.2 * torch.randn_like(parameter)).double()
    inputs = torch.rand(shape).double().requires_grad_()
    output = forward(inputs)
    probe = torch.randn(output.shape).double()
    (output * probe).sum().backward()
    tensors = {"input": inputs, "output": output, "probe": probe, "input.gradient": inputs.grad}
    for key, parameter in network.named_parameters():
        tensors |= {key: parameter, f"{key}.gradient": parameter.grad}
    return {f"{name}.{key}": value.detach().float().contiguous() for key, value in tensors.items()}


def record_layers() -> dict[str, Tensor]:
    merging = PatchMerging(5)
    tensors = record_pass("merging.layer", merging, (2, 4, 6, 5), merging)
    for window in (2, 4, 8):
        for shift in (0, window // 2):
            block = SwinTransformerBlock(6, 2, [window] * 2, [shift] * 2)
            tensors |= record_pass(f"block-{window}-{shift}.layer", block, (1, 2 * window, 3 * window, 6), block)
    return tensors


def record_networks(settings: swin.Swin) -> dict[str, Tensor]:
    """Images are channels-last, and the encoder's output is its mean and spread side by side."""
    system = swin.build_system(settings)
    encoder, viewer, classifier = system["encoder"], system["receivers"]["viewer"], system["receivers"]["classifier"]
    return (
        record_pass(
            "encoder", encoder, (2, *settings.size, 3), lambda x: torch.cat(encoder(x.permute(0, 3, 1, 2))[1:], 1)
        )
        | record_pass("receivers.viewer", viewer, (2, settings.bits), lambda x: viewer(x).permute(0, 2, 3, 1))
        | record_pass("receivers.classifier", classifier, (2, settings.bits), classifier)
    )


def main() -> None:
    torch.manual_seed(0)
    save_file(record_layers(), FIXTURES / "swin-layers.safetensors")
    for name, settings in SYSTEMS.items():
        fields = dataclasses.asdict(settings)
        del fields["size"]
        keys = {"link.bits": fields.pop("bits")} | {f"model.swin.{key}": value for key, value in fields.items()}
        arguments = json.dumps([f"{key}={json.dumps(value)}" for key, value in keys.items()])
        save_file(record_networks(settings), FIXTURES / f"swin-{name}.safetensors", {"settings": arguments})


if __name__ == "__main__":
    main()
