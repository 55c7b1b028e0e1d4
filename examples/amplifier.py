"""A black-box channel: OFDM through an overdriven amplifier, with a drifting oscillator and white noise.

    semcast train --channel command --channel-command 'python3 examples/amplifier.py'

It needs NumPy. To make your own, change `impair`. docs/black-box.md describes the format.
"""

import struct
import sys

import numpy as np
from numpy.typing import NDArray

HEADER = struct.Struct("<8s5I")

MAX_AMPLITUDE = 1.0  # the amplifier's largest amplitude; the signal's RMS is 1
MAX_PHASE_SHIFT = np.radians(30)  # the phase that it adds at that amplitude
PHASE_NOISE = np.radians(2)  # the oscillator's random walk, for each sample


def impair(symbols: NDArray[np.complex64], snr_db: NDArray[np.float32], seed: int) -> NDArray[np.complex64]:
    """`symbols` is [images, versions, length]. An image's versions share their noise, which speeds up learning."""
    rng, noise_shape = np.random.default_rng(seed), (len(symbols), 1, symbols.shape[2])
    waveform = np.fft.ifft(symbols, norm="ortho")
    amplitude = np.minimum(np.abs(waveform), MAX_AMPLITUDE)
    phase = (
        np.angle(waveform)
        + MAX_PHASE_SHIFT * (amplitude / MAX_AMPLITUDE) ** 2
        + rng.normal(0, PHASE_NOISE, noise_shape).cumsum(2)
    )
    noise = (rng.normal(size=noise_shape) + 1j * rng.normal(size=noise_shape)) / np.sqrt(2)
    received = amplitude * np.exp(1j * phase) + noise * 10 ** (-snr_db[:, None, None] / 20)
    return np.fft.fft(received, norm="ortho").astype("<c8")


def main() -> None:
    source, sink = sys.stdin.buffer, sys.stdout.buffer
    while header := source.read(HEADER.size):
        magic, _receiver, image_count, version_count, length, seed = HEADER.unpack(header)
        assert magic == b"semcast1", f"expected the magic bytes semcast1, got {magic!r}"
        snr_db = np.frombuffer(source.read(4 * image_count), "<f4")
        symbols = np.frombuffer(source.read(8 * image_count * version_count * length), "<c8").reshape(
            image_count, version_count, length
        )
        sink.write(header + snr_db.tobytes() + impair(symbols, snr_db, seed).tobytes())
        sink.flush()


if __name__ == "__main__":
    main()
