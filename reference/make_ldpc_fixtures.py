"""Writes Sionna's test vectors to tests/fixtures/ldpc-sionna.safetensors, and its error rates to ldpc-waterfall.json.

python reference/make_ldpc_fixtures.py [answers] [waterfall]        with sionna-no-rt 2.2.0
"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from sionna.phy import config
from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder
from sionna.phy.mapping import Demapper, Mapper
from torch import Tensor

FIXTURES = Path(__file__).parent.parent / "tests/fixtures"
LIFTING_SIZES = sorted(z for a in (2, 3, 5, 7, 9, 11, 13, 15) for j in range(8) if (z := a << j) <= 384)
BLOCK_COUNT, BATCH_SIZE = 1000, 50
WATERFALLS = {
    (4, "awgn"): [2.7, 2.9, 3.1],
    (16, "awgn"): [8.3, 8.55, 8.8],
    (4, "rayleigh"): [5.5, 5.85, 6.2],
    (16, "rayleigh"): [10.8, 11.15, 11.5],
}


def create_message(length: int) -> Tensor:
    """Pseudo-random bits that the test recomputes."""
    return (torch.arange(1, length + 1) ** 2 * 2654435761 >> 19 & 1).float()[None]


def write_test_vectors() -> None:
    """A codeword for each lifting size that Sionna reaches in each base graph, and exact soft values."""
    tensors, covered = {}, set()
    for graph, columns, max_k in (("bg1", [22], 8448), ("bg2", [6, 8, 9, 10], 3840)):
        for k in sorted(
            k for z in LIFTING_SIZES for column_count in columns if 12 <= (k := column_count * z - z // 3) <= max_k
        ):
            bits_per_symbol = (2, 4, 6)[k % 3]
            n = 12 * -(-k * (3 + k % 3) // 24)
            encoder = LDPC5GEncoder(k, n, bits_per_symbol, bg=graph)
            if (graph, encoder.z) not in covered:
                covered.add((graph, encoder.z))
                bits = encoder(create_message(k))[0].to(torch.uint8)
                packed = torch.nn.functional.pad(bits, (0, -n % 8)).view(-1, 8) << torch.arange(7, -1, -1)
                tensors[f"codeword.{graph[2]}.{k}.{n}.{bits_per_symbol}.{encoder.z}"] = packed.sum(1).to(torch.uint8)
    for bits_per_symbol in (2, 4, 6):
        bits = create_message(96 * bits_per_symbol)
        sent = Mapper("qam", bits_per_symbol)(bits)
        h, noise = torch.randn(2, *sent.shape, dtype=torch.complex64)
        received = h * sent + 0.1**0.5 * noise
        # Sionna's log-likelihood ratios are log(P(1) / P(0)), the negative of semcast's.
        ratios = -Demapper("app", "qam", bits_per_symbol)(received / h, 0.1 / h.abs() ** 2)
        matched = torch.view_as_real(received * h.conj())
        named = {"bits": bits, "sent": torch.view_as_real(sent), "matched": matched, "power": h.abs() ** 2}
        tensors |= {f"qam{1 << bits_per_symbol}.{name}": value for name, value in (named | {"ratios": ratios}).items()}
    save_file({name: value.contiguous() for name, value in tensors.items()}, FIXTURES / "ldpc-sionna.safetensors")
    print(len(covered), "codes")


def write_waterfall() -> None:
    """The (3072, 4608) code under 20 layered iterations, with a fading gain for each symbol."""
    rows = []
    for (order, channel), snrs in WATERFALLS.items():
        bits_per_symbol = order.bit_length() - 1
        encoder = LDPC5GEncoder(3072, 4608, bits_per_symbol)
        decoder = LDPC5GDecoder(encoder, cn_schedule="layered", num_iter=20)
        mapper, demapper = Mapper("qam", bits_per_symbol), Demapper("app", "qam", bits_per_symbol)
        for snr_db in snrs:
            n0, failed_count = 10 ** (-snr_db / 10), 0
            for _ in range(BLOCK_COUNT // BATCH_SIZE):
                bits = torch.randint(2, (BATCH_SIZE, 3072)).float()
                sent = mapper(encoder(bits))
                h = torch.randn_like(sent) if channel == "rayleigh" else torch.ones_like(sent)
                received = h * sent + n0**0.5 * torch.randn_like(sent)
                failed_count += int((decoder(demapper(received / h, n0 / h.abs() ** 2)) != bits).any(1).sum())
            rows.append(
                {
                    "qam": order,
                    "channel": channel,
                    "snr_db": snr_db,
                    "blocks": BLOCK_COUNT,
                    "bler": failed_count / BLOCK_COUNT,
                }
            )
            print(rows[-1], flush=True)
    (FIXTURES / "ldpc-waterfall.json").write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


if __name__ == "__main__":
    for name, write_fixture in {"answers": write_test_vectors, "waterfall": write_waterfall}.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            config.seed = 0
            torch.manual_seed(0)
            with torch.no_grad():
                write_fixture()
