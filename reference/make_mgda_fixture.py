"""Writes tests/fixtures/mgda.safetensors: sets of gradients, and the weights that TorchJD's MGDA gives them."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torchjd.aggregation import MGDAWeighting

ROOT = Path(__file__).parent.parent


def main() -> None:
    torch.manual_seed(0)
    # The default epsilon and max_iters give only about two significant digits.
    weighting = MGDAWeighting(epsilon=1e-12, max_iters=50_000)
    tensors: dict[str, torch.Tensor] = {}
    shared = torch.randn(80)
    sets = {
        "unequal": torch.randn(2, 80) * torch.tensor([[1e-4], [2e-3]]),
        "one-shortest": torch.stack([shared, 3 * shared + 0.1 * torch.randn(80), 2 * shared + torch.randn(80)]),
        "six": torch.randn(6, 80) + torch.rand(6, 1) * shared,
        "sixty-four": torch.randn(64, 80) + 0.3 * shared,
    }
    for name, gradients in sets.items():
        weights = weighting(gradients.double() @ gradients.double().T)
        tensors |= {f"{name}.gradients": gradients, f"{name}.weights": weights.float()}
    save_file(tensors, ROOT / "tests/fixtures/mgda.safetensors")


if __name__ == "__main__":
    main()
