"""The GPT of examples/gpt.rs, with the same parameter names, and its optimiser."""

import dataclasses
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEARNING_RATE = 6e-3
WEIGHT_DECAY = 0.1
MAX_GRADIENT_NORM = 1.0


@dataclasses.dataclass(frozen=True)
class Config:
    """The fields and defaults are the options of `semcast bench 'gpt step'`."""

    batch: int = 16
    context: int = 32
    width: int = 64
    heads: int = 4
    layers: int = 2
    vocabulary: int = 128


class Block(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp_input = nn.Linear(width, 4 * width)
        self.mlp_output = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(2, (3, self.head_count, -1))
        query, key, value = (section.transpose(1, 2) for section in heads.unbind(2))
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp_output(F.gelu(self.mlp_input(self.mlp_norm(x))))


class Gpt(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(config.vocabulary, config.width)
        self.position_embedding = nn.Embedding(config.context, config.width)
        self.blocks = nn.Sequential(*(Block(config.width, config.heads) for _ in range(config.layers)))
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, config.vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.token_embedding(tokens) + self.position_embedding(torch.arange(tokens.shape[1], device=tokens.device))
        return self.head(self.norm(self.blocks(x))).flatten(0, 1)

    def compute_loss(self, sequences: Tensor) -> Tensor:
        """The mean cross-entropy of predicting each token of [batch, length + 1] sequences from those before it."""
        return F.cross_entropy(self(sequences[:, :-1]), sequences[:, 1:].flatten())

    def group_parameters(self) -> list[dict[str, Any]]:
        """AdamW's parameter groups. As in semcast, only matrices decay."""
        return [
            {"params": [p for p in self.parameters() if p.dim() > 1], "weight_decay": WEIGHT_DECAY},
            {"params": [p for p in self.parameters() if p.dim() == 1], "weight_decay": 0.0},
        ]
