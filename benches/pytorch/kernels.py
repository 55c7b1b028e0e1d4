"""The kernels of `semcast bench`, each as the equivalent PyTorch call."""

import math
from collections.abc import Callable

import ldpc
import torch
import torch.nn.functional as F
from modes import Mode, Work
from system import compute_ssim
from torch import Tensor


def attend_in_windows(qkv: Tensor, bias: Tensor, window_size: int, head_count: int, fused: bool) -> Tensor:
    """Shifted windows over a [batch, height, width, 3 * channels] grid. `bias` already holds the mask."""
    batch, height, width, _ = qkv.shape
    grid = qkv.roll((-window_size // 2, -window_size // 2), (1, 2)).view(
        batch, height // window_size, window_size, width // window_size, window_size, 3, head_count, -1
    )
    query, key, value = grid.permute(5, 0, 1, 3, 6, 2, 4, 7).reshape(3, batch, len(bias), window_size * window_size, -1)
    if fused:
        attended = F.scaled_dot_product_attention(query, key, value, bias)
    else:
        attended = (query @ key.mT * query.shape[-1] ** -0.5 + bias).softmax(-1) @ value
    attended = attended.view(
        batch, height // window_size, width // window_size, head_count, window_size, window_size, -1
    ).permute(0, 1, 4, 2, 5, 3, 6)
    return attended.reshape(batch, height, width, -1).roll((window_size // 2, window_size // 2), (1, 2))


def get_operation(
    name: str, sizes: list[int], fused: bool, device: str
) -> tuple[Callable[..., Tensor], list[list[int]]] | None:
    """The function and the shapes of its inputs, or None if PyTorch has no such case."""
    match name, sizes:
        case "matmul", [m, n, k]:
            return torch.matmul, [[m, k], [k, n]]
        case "linear", [m, n, k]:
            return F.linear, [[m, k], [n, k], [n]]
        case "conv", [batch, height, width, channels, out_channels, kernel_size, stride]:
            shapes = [[batch, channels, height, width], [out_channels, channels, kernel_size, kernel_size]]
            return lambda x, w: F.conv2d(x, w, None, stride, (kernel_size - 1) // 2), shapes
        case "conv-transposed", [batch, height, width, channels, out_channels, kernel_size, stride]:
            shapes = [
                [batch, out_channels, math.ceil(height / stride), math.ceil(width / stride)],
                [out_channels, channels, kernel_size, kernel_size],
            ]
            paddings = (kernel_size - 1) // 2, (height - 1) % stride
            return lambda x, w: F.conv_transpose2d(x, w, None, stride, *paddings), shapes
        case "attention", [batch, height, width, channels, head_count, window_size]:
            shapes = [
                [batch, height, width, 3 * channels],
                [height * width // window_size**2 * head_count, window_size**2, window_size**2],
            ]
            return lambda qkv, bias: attend_in_windows(qkv, bias, window_size, head_count, fused), shapes
        case "causal-attention", _:
            return lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), [sizes] * 3
        case "embedding", [token_count, vocabulary_size, width]:
            indices = torch.randint(vocabulary_size, [token_count], device=device)
            return lambda weight: F.embedding(indices, weight), [[vocabulary_size, width]]
        case "dropout", _:
            return lambda x: F.dropout(x, 0.3), [sizes]
        case "layer-norm", [_, length]:
            return lambda x: F.layer_norm(x, [length]), [sizes]
        case "sum", _:
            return lambda x: x.sum(1), [sizes]
        case "gelu", _:
            return F.gelu, [sizes]
        case "ssim", [batch, height, width, channels]:
            return lambda a, b: compute_ssim(a, a + b), [[batch, channels, height, width]] * 2
    return None


def build_works(case: str, mode: Mode) -> list[Work]:
    """Each implementation of `case`. Fused attention is tuned for long sequences, so windows also run unfused."""
    name, shape = case.split()[:2]
    if not shape[0].isdigit():
        return []
    sizes = [int(size) for size in shape.split("x")]
    if name.startswith("ldpc"):
        return ldpc.build_works(sizes[0], sizes[1], sizes[2], mode)
    if name == "adam":
        parameter = torch.rand(sizes, device=mode.device)
        parameter.grad = torch.rand_like(parameter)
        return [mode.build_adam([parameter], 1e-3).step]
    forward_name = name.removesuffix("+backward")
    operations = [
        get_operation(forward_name, sizes, fused, mode.device) for fused in {True, forward_name != "attention"}
    ]
    return [bind_inputs(name, *operation, mode) for operation in operations if operation]


def bind_inputs(name: str, function: Callable[..., Tensor], shapes: list[list[int]], mode: Mode) -> Work:
    # With bf16 the inputs are bf16 already, so that no cast is timed.
    dtype = torch.bfloat16 if mode.precision == "bf16" else torch.float32
    inputs = [torch.rand(shape, device=mode.device, dtype=dtype) for shape in shapes]
    if name.startswith("conv"):
        inputs = [tensor.to(memory_format=torch.channels_last) for tensor in inputs]
    forward = mode.wrap_forward(function)
    if not name.endswith("+backward"):
        return lambda: forward(*inputs)
    gradient = torch.rand_like(forward(*(tensor.requires_grad_() for tensor in inputs)))
    return lambda: torch.autograd.grad(forward(*inputs), inputs, gradient)
