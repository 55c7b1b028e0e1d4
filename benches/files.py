"""Times reading, encoding and decoding through the command line, at a usual size and at ten times that.

python benches/files.py SEMCAST [RUN]        with numpy and Pillow, on Linux or macOS

RUN is the model for photographs. Each measurement is of a complete process, run once after a warm-up.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CREATE_INPUTS_SCRIPT = """
import gzip, pathlib, sys, numpy as np
from PIL import Image
digits = np.frombuffer(gzip.open(sys.argv[1]).read()[16:], np.uint8).reshape(-1, 28, 28)
def create_photograph(width, height):
    noise = np.random.default_rng(0).integers(0, 256, (height // 20, width // 20, 3), np.uint8)
    return Image.fromarray(noise).resize((width, height), Image.BICUBIC)
for count in (6_000, 60_000):
    np.savez_compressed(f"{count}.npz", x=digits[:count], y=np.arange(count) % 10)
    for i in range(count):
        (directory := pathlib.Path(f"{count}-png/{i % 10}")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits[i]).save(directory / f"{i}.png", compress_level=1)
create_photograph(1264, 948).save("1.2MP.jpg")
create_photograph(4000, 3000).save("12MP.jpg")
for count in (40, 400):
    for i in range(count):
        (directory := pathlib.Path(f"{count}-jpeg/{i % 2}")).mkdir(parents=True, exist_ok=True)
        (directory / f"{i}.jpg").hardlink_to("1.2MP.jpg")
"""


def measure_command(command: list[str]) -> str:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    mebibytes = usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    return f"{time.perf_counter() - start:.2f} s, {mebibytes} MiB"


def main() -> None:
    program = shutil.which(sys.argv[1]) or sys.argv[1]
    semcast, *runs = (str(Path(argument).resolve()) for argument in (program, *sys.argv[2:]))
    mnist = Path(__file__).resolve().parent.parent / "data/mnist/train-images-idx3-ubyte.gz"
    digits, photographs = ("6000", "60000"), ("1.2MP", "12MP")
    cases = [
        ("data show {}-png", digits),
        ("data show {}.npz", digits),
        ("data show {}-jpeg", ("40", "400")),
        ("encode mnist {}-png --out {}-sent", digits),
        ("channel {}-sent --snr 0 --out {}-noisy", digits),
        ("decode mnist {}-noisy --out {}-decoded", digits),
        ("encode RUN {}.jpg --out {}-sent", photographs),
        ("channel {}-sent --snr 5 --channel rayleigh --out {}-noisy", photographs),
        ("decode RUN {}-noisy --out {}-decoded", photographs),
    ]
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        # In a separate process, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, "-c", CREATE_INPUTS_SCRIPT, mnist], check=True)
        print("| Command | N | Usual | Ten times |\n|---|---|---|---|")
        for line, sizes in cases:
            arguments = [(runs or ["mnist"])[0] if argument == "RUN" else argument for argument in line.split()]
            commands = [
                [semcast, *(argument.replace("{}", size) for argument in arguments)] for size in (sizes[0], *sizes)
            ]
            _, base_result, large_result = map(measure_command, commands)
            label = line.replace("{}", "N").split(" --out")[0]
            print(f"| `{label}` | {', '.join(sizes)} | {base_result} | {large_result} |", flush=True)


if __name__ == "__main__":
    main()
