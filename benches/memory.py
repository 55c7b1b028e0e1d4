"""Samples a training process's memory over 100,000 receiver steps of a tiny model.

python benches/memory.py SEMCAST        on Linux or macOS

On a software adapter, the device's memory is part of the process's.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

KAPPA, CYCLES = 10, 10_000
SETTINGS = [
    "link.bits=16",
    "model.dense={encoder=[8], viewer=[8], classifier=[8]}",
    f"train={{batch=2, kappa={KAPPA}, cycles={CYCLES}, checkpoint_seconds=2}}",
]


def read_resident_mebibytes(pid: int) -> float:
    return int(subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True).stdout or 0) / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        recipe, log = Path(directory, "tiny.toml"), Path(directory, "run/metrics.jsonl")
        recipe.write_text("\n".join(["base='mnist'", *SETTINGS]))
        command = [sys.argv[1], "train", str(recipe), "--out", str(log.parent)]
        training = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        # The last sample precedes the final evaluation, which allocates additional memory.
        sample_cycles = [CYCLES * percent // 100 for percent in (10, 25, 50, 75, 99)]
        print("| Steps | Resident MiB |\n|---|---|")
        while sample_cycles and training.poll() is None:
            time.sleep(0.1)
            if log.exists() and log.read_bytes().count(b"\n") >= sample_cycles[0]:
                print(f"| {sample_cycles.pop(0) * KAPPA:,} | {read_resident_mebibytes(training.pid):.1f} |", flush=True)
        sys.exit(training.wait())


if __name__ == "__main__":
    main()
