"""The training step of examples/gpt.rs. The tokens stay on the device, so a whole step can be a CUDA graph."""

import gpt
import torch
from modes import Mode, Work

TOKEN_COUNT = 1 << 16


def build_work(case: str, mode: Mode) -> Work | None:
    """`case` is `gpt step` and its options, such as `gpt step context=256 width=384`. Any other gives None."""
    words = case.split()
    if words[:2] != ["gpt", "step"]:
        return None
    config = gpt.Config(**{key: int(value) for key, value in (word.split("=") for word in words[2:])})
    model = gpt.Gpt(config).to(mode.device)
    optimizer = torch.optim.AdamW(model.group_parameters(), gpt.LEARNING_RATE, fused=True, capturable=mode.has_graphs)
    tokens = torch.randint(config.vocabulary, (TOKEN_COUNT + config.context,), device=mode.device)
    offsets = torch.arange(config.context + 1, device=mode.device)
    compute_loss = mode.wrap_forward(model.compute_loss)

    def run_step() -> None:
        optimizer.zero_grad()
        starts = torch.randint(TOKEN_COUNT, (config.batch, 1), device=mode.device)
        compute_loss(tokens[starts + offsets]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), gpt.MAX_GRADIENT_NORM)
        optimizer.step()

    return mode.capture_graph(run_step)
