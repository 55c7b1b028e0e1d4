"""Writes tests/fixtures/gpt.safetensors: a small GPT's initial parameters, and three AdamW steps in f64."""

from pathlib import Path

import gpt
import torch
from safetensors.torch import save_file

ROOT = Path(__file__).parent.parent
# tests/engine/gpt.rs has the same sizes. The context overhangs an attention tile, and a head overhangs a vector.
CONFIG = gpt.Config(batch=4, context=37, width=12, heads=2, layers=2, vocabulary=11)
STEP_COUNT = 3
# Unlike the example's limit, this one is below the gradient's norm here.
MAX_GRADIENT_NORM = 0.1


def main() -> None:
    torch.manual_seed(0)
    model = gpt.Gpt(CONFIG)
    tensors = {f"initial.gpt.{name}": value.clone() for name, value in model.state_dict().items()}
    optimizer = torch.optim.AdamW(model.double().group_parameters(), gpt.LEARNING_RATE)
    for step in range(STEP_COUNT):
        sequences = torch.randint(CONFIG.vocabulary, (CONFIG.batch, CONFIG.context + 1))
        optimizer.zero_grad()
        loss = model.compute_loss(sequences)
        loss.backward()
        tensors |= {f"step{step}.sequences": sequences.int(), f"step{step}.loss": loss.detach().float()}
        tensors |= {f"step{step}.gradient.gpt.{name}": p.grad.float() for name, p in model.named_parameters()}
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM) > MAX_GRADIENT_NORM
        optimizer.step()
    save_file(tensors, ROOT / "tests/fixtures/gpt.safetensors")


if __name__ == "__main__":
    main()
