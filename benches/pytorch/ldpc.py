"""The LDPC cases of `semcast bench` in Sionna, whose decoder is written in PyTorch."""

import importlib.util

import torch
from modes import Mode, Work


def build_works(block_count: int, k: int, n: int, mode: Mode) -> list[Work]:
    """Twenty iterations of each schedule. Flooding is faster, but needs twice the iterations for an equal result."""
    if mode.precision != "f32" or not importlib.util.find_spec("sionna"):
        return []
    from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder

    device = "cuda:0" if mode.device == "cuda" else mode.device
    encoder = LDPC5GEncoder(k, n, device=device)
    # Sionna never stops early, so its time does not depend on the input.
    llrs = torch.randn(block_count, n, device=device)

    def build_work(schedule: str) -> Work:
        decoder = LDPC5GDecoder(encoder, cn_schedule=schedule, num_iter=20, hard_out=False, device=device)
        decode = torch.no_grad(mode.wrap_forward(decoder))
        return lambda: decode(llrs)

    return [build_work("flooding"), build_work("layered")]
