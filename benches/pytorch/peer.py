"""Runs the cases of a saved `semcast bench --json` in PyTorch, in each mode, and prints results in the same form.

python benches/pytorch/peer.py semcast.json > pytorch.json
"""

import argparse
import itertools
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[2] / "reference"))

import cycle
import gpt_step
import kernels
from modes import Mode

ROUND_COUNT = 7
ROUND_SECONDS = 0.1


def measure_milliseconds(work: Callable[[], object], device: str) -> list[float]:
    """The sorted times of a call, over rounds that keep the device's queue full."""

    def time_round(call_count: int) -> float:
        start = time.perf_counter()
        for _ in range(call_count):
            work()
        if device != "cpu":
            torch.accelerator.synchronize()
        return (time.perf_counter() - start) / call_count

    time_round(3)
    call_count = math.ceil(ROUND_SECONDS / time_round(1))
    return sorted(time_round(call_count) * 1e3 for _ in range(ROUND_COUNT))


def measure_case(case: str, mode: Mode) -> list[dict[str, object]]:
    """The result row of `case`, or no row if PyTorch has no such case."""
    mode.activate()
    if training := cycle.build_work(case, mode) or gpt_step.build_work(case, mode):
        times = measure_milliseconds(training, mode.device)
    else:
        # A graph of one small kernel would measure only the launch overhead.
        call_count = 20 if mode.has_graphs else 1
        works = [mode.capture_graph(work, call_count) for work in kernels.build_works(case, mode)]
        timings = [measure_milliseconds(work, mode.device) for work in works]
        if not timings:
            return []
        times = [time / call_count for time in min(timings, key=lambda timing: timing[ROUND_COUNT // 2])]
    print(f"{case}, {mode.variant} {mode.precision}: {times[ROUND_COUNT // 2]:.3f} ms", file=sys.stderr)
    row: dict[str, object] = {"case": case, "variant": mode.variant, "precision": mode.precision}
    return [row | {"median_ms": times[ROUND_COUNT // 2], "least_ms": times[0], "most_ms": times[-1]}]


def main() -> None:
    default_device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="what `semcast bench --json` printed")
    parser.add_argument("filter", nargs="?", default="", help="only the cases whose names contain this")
    parser.add_argument("--device", choices=["cuda", "mps", "cpu"], default=default_device)
    parser.add_argument("--variant", nargs="+", choices=Mode.VARIANTS, help="default: all that the device has")
    parser.add_argument("--precision", nargs="+", choices=Mode.PRECISIONS, help="default: all that the device has")
    arguments = parser.parse_args()
    is_cuda = arguments.device == "cuda"
    variants = arguments.variant or [name for name in Mode.VARIANTS if is_cuda or "graphs" not in name]
    precisions = arguments.precision or [name for name in Mode.PRECISIONS if is_cuda or name != "tf32"]

    cases = dict.fromkeys(row["case"] for row in json.loads(arguments.results.read_text())["results"])
    results, failures = [], []
    for case, variant, precision in itertools.product(cases, variants, precisions):
        try:
            if arguments.filter in case:
                results += measure_case(case, Mode(arguments.device, variant, precision))
        except Exception as error:
            # The other modes are still timed. The failure is reported, since this mode might have been the fastest.
            failures.append({"case": case, "variant": variant, "precision": precision, "error": str(error)})
    device = torch.cuda.get_device_name() if is_cuda else arguments.device
    engine = f"PyTorch {torch.__version__}"
    print(json.dumps({"engine": engine, "device": device, "results": results, "failures": failures}, indent=2))
    messages = ["{case}, {variant} {precision}: {error}".format(**failure) for failure in failures]
    sys.exit("\n".join(["These modes failed:", *messages]) if failures else 0)


if __name__ == "__main__":
    main()
