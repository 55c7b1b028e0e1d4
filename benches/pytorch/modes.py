"""The ways to run PyTorch: eager or compiled, with or without CUDA graphs, in f32, TF32 or bf16."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import torch

Work = Callable[[], object]


@dataclasses.dataclass(frozen=True)
class Mode:
    VARIANTS: ClassVar = ["eager", "eager+graphs", "compiled", "compiled+graphs"]
    PRECISIONS: ClassVar = ["f32", "tf32", "bf16"]

    device: str
    variant: str
    precision: str

    @property
    def has_graphs(self) -> bool:
        return "graphs" in self.variant

    def activate(self) -> None:
        torch.compiler.reset()
        torch.manual_seed(0)
        torch.set_flush_denormal(True)
        torch.backends.cudnn.benchmark = True
        # Convolutions keep cuDNN's default, which is TF32 even in the f32 mode.
        torch.backends.cuda.matmul.allow_tf32 = self.precision != "f32"

    def wrap_forward(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Applies this mode's compilation and autocast to a forward pass, and thereby to its backward pass."""
        if "compiled" in self.variant:
            function = torch.compile(function, dynamic=False)
        if self.precision == "bf16":
            function = torch.autocast(self.device, torch.bfloat16, cache_enabled=not self.has_graphs)(function)
        return function

    def build_adam(self, parameters: list[torch.Tensor], learning_rate: float) -> torch.optim.Adam:
        return torch.optim.Adam(parameters, learning_rate, fused=True, capturable=self.has_graphs)

    def capture_graph(self, work: Work, call_count: int = 1) -> Work:
        """Captures `call_count` calls of `work` as one CUDA graph. Without graphs, returns `work`."""
        if not self.has_graphs:
            return work
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                work()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph):
            for _ in range(call_count):
                work()

        # The default argument keeps alive the tensors that the graph's kernels point to.
        def replay(_owner: Work = work) -> None:
            graph.replay()

        return replay
