"""Prints the speed goals of docs/performance.md beside what peers.sh has measured.

python benches/goals.py DIRECTORY
"""

import json
import sys
from pathlib import Path
from typing import Any

Rows = list[dict[str, Any]]

SWIN_SHAPES = ["16384x384x128", "16384x512x128", "16384x128x512", "4096x768x256", "4096x1024x256", "4096x256x1024"]
SWIN = [f"linear {shape}" for shape in SWIN_SHAPES]
MODELS = [f"linear {shape}" for shape in ["64x128x3136", "64x3136x64", "64x512x784", "4096x512x128", "1024x256x1024"]]
ATTENTION = [f"attention+backward {shape}" for shape in ["64x16x16x128x4x2", "64x8x8x256x8x2", "64x16x16x128x4x8"]]
STREAMING = ["gelu 33554432", "layer-norm 131072x256", "adam 33554432"]


def load_results(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() and path.stat().st_size else {"device": "", "results": []}


def filter_rows(rows: Rows, **expected: str) -> Rows:
    return [row for row in rows if expected.items() <= row.items()]


def find_best_time(rows: Rows, case: str) -> float | None:
    return min((row["median_ms"] for row in filter_rows(rows, case=case)), default=None)


def compute_ratio(slower: float | None, faster: float | None) -> float | None:
    return slower / faster if slower and faster else None


def compute_speed_ups(semcast_rows: Rows, peer_rows: Rows, cases: list[str]) -> list[float | None]:
    return [compute_ratio(find_best_time(peer_rows, case), find_best_time(semcast_rows, case)) for case in cases]


def get_roofline_shares(semcast_rows: Rows, cases: list[str]) -> list[float | None]:
    return [next((row["share"] for row in filter_rows(semcast_rows, case=case)), None) for case in cases]


def main() -> None:
    semcast, pytorch, burn = (
        load_results(Path(sys.argv[1]) / f"{name}.json") for name in ("semcast", "pytorch", "burn")
    )
    semcast_rows = filter_rows(semcast["results"], variant="auto")
    f32, f16 = filter_rows(semcast_rows, precision="f32"), filter_rows(semcast_rows, precision="f16")
    torch = pytorch["results"]
    eager = filter_rows(torch, variant="eager", precision="f32")
    # The faster of these is cuBLAS alone, without Python's time.
    cublas = eager + filter_rows(torch, variant="eager+graphs", precision="f32")
    mnist, cifar, large = ["mnist-paper cycle"], ["cifar10-paper cycle"], ["matmul 4096x4096x4096"]
    six_receiver_ratio = compute_ratio(
        find_best_time(f32, "mnist-paper cycle receivers=6"), find_best_time(f32, mnist[0])
    )
    goals = [
        ("MNIST receiver step, over Burn", "4", compute_speed_ups(f32, burn["results"], ["mnist-paper receiver-step"])),
        ("f32 matmul, over Burn", "2", compute_speed_ups(f32, burn["results"], ["matmul 512x512x512", *MODELS])),
        (
            "Start, in seconds",
            "under 1",
            [compute_ratio(find_best_time(f32, f"{name} start"), 1e3) for name in ("mnist", "mnist-paper")],
        ),
        ("mnist-paper cycle, over PyTorch eager", "15", compute_speed_ups(f32, eager, mnist)),
        ("mnist-paper cycle, over PyTorch's best", "2", compute_speed_ups(f32, torch, mnist)),
        ("cifar10-paper cycle in f16, over PyTorch eager f32", "2", compute_speed_ups(f16, eager, cifar)),
        ("cifar10-paper cycle in f32, over PyTorch eager f32", "", compute_speed_ups(f32, eager, cifar)),
        ("cifar10-paper cycle in f16, over PyTorch's best", "toward 1", compute_speed_ups(f16, torch, cifar)),
        ("f32 matmul, over cuBLAS f32", "0.7", compute_speed_ups(f32, cublas, large + SWIN)),
        ("f16 matmul at 4096^3, over cuBLAS f32", "3", compute_speed_ups(f16, cublas, large)),
        ("f16 matmul on Swin's shapes, share of the roofline", "0.6", get_roofline_shares(f16, SWIN)),
        ("Window attention, over PyTorch's best", "2", compute_speed_ups(f32, torch, ATTENTION)),
        ("GELU, LayerNorm and Adam, share of copy bandwidth", "0.8", get_roofline_shares(f32, STREAMING)),
        ("LDPC decoding, over Sionna's best", "2", compute_speed_ups(f32, torch, ["ldpc 2048x3072x4608"])),
        ("Time for six receivers, over that for two", "under 2", [six_receiver_ratio]),
    ]
    print(f"semcast on {semcast['device']}; PyTorch on {pytorch['device'] or 'nothing'}\n")
    print("| Work | Goal | Measured |\n|---|---|---|")
    for work, goal, values in goals:
        formatted = ", ".join("-" if value is None else f"{value:.2f}" for value in values)
        print(f"| {work} | {goal} | {formatted if any(values) else 'not measured'} |")


if __name__ == "__main__":
    main()
