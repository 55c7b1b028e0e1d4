"""Tabulates the RDNA 3 machine code of each shader's main loops: table.py COMPILER < SHADERS

SHADERS is the output of `semcast bench --emit wgsl`, and COMPILER is this directory's binary. See ../isa.sh.

The counts are static, for one iteration. A main loop has matrix instructions or at least four FMAs of its own. Where
such loops nest, each has a row, inner first, and an outer one's excludes its inner ones. A shader with none is counted
in full. Scalar instructions issue separately, and are not counted.
"""

import re
import subprocess
import sys
from collections import Counter

# The first pattern that matches an opcode gives its category.
OPCODE_PATTERNS = {
    "matrix": re.compile("v_wmma"),
    "fma": re.compile("v_(dual_|pk_)?(fma|mac|mad_f|dot)"),
    # The disassembler does not know some 16-bit moves, and prints them as "(invalid instruction)".
    "vector": re.compile(r"v_|\(invalid"),
    "workgroup": re.compile("ds_"),
    "memory": re.compile("(buffer|global|scratch)_(load|store|atomic)"),
}
MIN_LOOP_FMA_COUNT = 4
HEADER = ["shader", "registers", "spills", "loop", "FMA", "matrix", "other vector", "workgroup", "memory", "ratio"]


def compile_shader(compiler: str, name: str, wgsl: str) -> tuple[dict[str, str], str]:
    """Returns the driver's statistics and the machine code."""
    process = subprocess.run([compiler], input=wgsl, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"error: cannot compile {name} (exit status {process.returncode}):\n{process.stderr}")
    statistics, assembly = process.stdout.split("\n\n", 1)
    return dict(line.split("=") for line in statistics.splitlines()), assembly


def count_instructions(instructions: list[list[str]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for opcode, *_ in instructions:
        if category := next((name for name, pattern in OPCODE_PATTERNS.items() if pattern.match(opcode)), None):
            counts[category] += 1
    return counts


def count_main_loops(assembly: str) -> dict[str, Counter[str]]:
    """Returns the instruction counts of each main loop, by its label in the table."""
    lines = [words for line in assembly.splitlines() if (words := line.split(";")[0].split())]
    labels = {words[0][:-1]: index for index, words in enumerate(lines) if words[0].endswith(":")}
    # A loop ends at the last backward branch to its label.
    loop_ends = {
        labels[words[-1]]: index
        for index, words in enumerate(lines)
        if "branch" in words[0] and labels.get(words[-1], index) < index
    }
    loops: dict[str, Counter[str]] = {}
    counted_indices: set[int] = set()
    for start, end in sorted(loop_ends.items(), key=lambda span: span[1] - span[0]):
        indices = set(range(start, end + 1))
        counts = count_instructions([lines[index] for index in indices - counted_indices])
        is_outer = bool(indices & counted_indices)
        if is_outer or counts["matrix"] or counts["fma"] >= MIN_LOOP_FMA_COUNT:
            loops[f"{len(loops) + 1}{', outer' if is_outer else ''}"] = counts
            counted_indices |= indices
    return loops or {"none": count_instructions(lines)}


def format_ratio(counts: Counter[str]) -> str:
    if counts["matrix"]:
        return f"{counts.total() / counts['matrix'] - 1:.1f} per matrix"
    return f"{counts['fma'] / counts.total():.0%} FMA" if counts["fma"] else "-"


def format_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    sections = re.split(r"^// ==== (.*)\n", sys.stdin.read(), flags=re.MULTILINE)[1:]
    if not sections:
        sys.exit("error: standard input has no shader")
    # Dispatches that share a shader get one entry, under the first one's name.
    names: dict[str, str] = {}
    for title, wgsl in zip(sections[::2], sections[1::2], strict=True):
        names.setdefault(wgsl.strip(), title.split(": ", 1)[-1])

    print(format_row(HEADER))
    print(format_row(["---"] + ["--:"] * (len(HEADER) - 1)))
    for wgsl, name in names.items():
        statistics, assembly = compile_shader(sys.argv[1], name, wgsl)
        spills = str(int(statistics["Spilled VGPRs"]) + int(statistics["Spilled SGPRs"]))
        # An array that is indexed at run time goes to scratch memory without counting as a spill.
        if scratch_bytes := int(statistics["Scratch size"]):
            spills += f" ({scratch_bytes} B scratch)"
        for label, counts in count_main_loops(assembly).items():
            cells = [str(counts[category]) for category in ("fma", "matrix", "vector", "workgroup", "memory")]
            print(format_row([name, statistics["VGPRs"], spills, label, *cells, format_ratio(counts)]), flush=True)


if __name__ == "__main__":
    main()
