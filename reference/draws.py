"""semcast's random numbers in NumPy, so that PyTorch can be given the batches and the noise that semcast draws."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

# One step, or a column of them, which gives a row of numbers for each.
Steps: TypeAlias = int | NDArray[np.int64]


def generate_words(
    seed: int, streams: list[int], step: Steps, count: int
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Threefry-2x32 at the first `count` indices of a nested stream, as in shaders/engine/random.wgsl."""
    stream = 0
    for index in streams:
        stream = stream * 65 + index + 1
    keys = np.array([seed, stream, seed ^ stream ^ 0x1BD11BDA], np.uint32)
    a = np.zeros(count, np.uint32) + np.asarray(step, np.uint32) + keys[0]
    b = np.arange(count, dtype=np.uint32) + keys[1]
    for round_index in range(20):
        rotation = (13, 15, 26, 6, 17, 29, 16, 24)[round_index % 8]
        a = a + b
        b = (b << np.uint32(rotation) | b >> np.uint32(32 - rotation)) ^ a
        if round_index % 4 == 3:
            injection = round_index // 4 + 1
            a, b = a + keys[injection % 3], b + keys[(injection + 1) % 3] + np.uint32(injection)
    return a, b


def draw_integers(limit: int, seed: int, streams: list[int], step: int, count: int) -> NDArray[np.int64]:
    return generate_words(seed, streams, step, count)[0].astype(np.int64) % limit


def draw_normal(seed: int, streams: list[int], step: Steps, count: int) -> NDArray[np.float64]:
    first, second = (((word >> 9) + 0.5) / 2**23 for word in generate_words(seed, streams, step, count))
    return np.sqrt(-2 * np.log(first)) * np.cos(2 * np.pi * (second - 0.5))
