"""Writes tests/fixtures/pooled-resnet.safetensors: the loss and every gradient of a small ResNet over three Adam steps.

python reference/make_pooled_resnet_fixture.py

Everything is computed in f64 from f32 values. tests/engine/pooled_resnet.rs builds the same network.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

FIXTURE_PATH = Path(__file__).parent.parent / "tests/fixtures/pooled-resnet.safetensors"
STEP_COUNT = 3
LEARNING_RATE = 0.01
BATCH_SIZE = 4
CLASS_COUNT = 5


class PooledResNet(nn.Module):
    """A stem with max pooling, a grouped residual block, and a depthwise separable block that halves the size."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 12, 3, padding=1, bias=False)
        self.stem_norm = nn.BatchNorm2d(12)
        self.grouped = nn.Conv2d(12, 12, 3, padding=1, groups=3, bias=False)
        self.grouped_norm = nn.BatchNorm2d(12)
        self.depthwise = nn.Conv2d(12, 24, 3, stride=2, padding=1, groups=12)
        self.pointwise = nn.Conv2d(24, 12, 1, bias=False)
        self.pointwise_norm = nn.BatchNorm2d(12)
        self.head = nn.Linear(12 * 2 * 2, CLASS_COUNT)

    def forward(self, images: Tensor) -> Tensor:
        x = functional.max_pool2d(self.stem_norm(self.stem(images)).relu(), 3, 2, 1)
        x = (x + self.grouped_norm(self.grouped(x))).relu()
        residual = self.pointwise_norm(self.pointwise(self.depthwise(x).relu()))
        x = (functional.avg_pool2d(x, 3, 2, 1) + residual).relu()
        return self.head(functional.avg_pool2d(x, 2, 2, 1).flatten(1))


def main() -> None:
    torch.manual_seed(0)
    network = PooledResNet()
    # The default scale of 1 and shift of 0 would hide errors in BatchNorm's gradients.
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    network.double()
    tensors = {f"resnet.{name}": parameter.detach().float() for name, parameter in network.named_parameters()}
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    for step in range(STEP_COUNT):
        images = torch.randn(BATCH_SIZE, 11, 9, 3)
        labels = torch.randint(CLASS_COUNT, (BATCH_SIZE,))
        loss = functional.cross_entropy(network(images.double().permute(0, 3, 1, 2)), labels)
        optimizer.zero_grad()
        loss.backward()
        results = {"images": images, "labels": labels, "loss": loss}
        results |= {f"resnet.{name}.gradient": parameter.grad for name, parameter in network.named_parameters()}
        tensors |= {f"{step}.{name}": value.detach().float().contiguous() for name, value in results.items()}
        optimizer.step()
    save_file(tensors, FIXTURE_PATH)


if __name__ == "__main__":
    main()
