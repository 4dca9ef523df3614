"""Finds the inner loops in the compiler's assembly, and has llvm-mca time them. See arm-model."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ITERATIONS = 200

# A core's model, and its float32 multiply-adds a cycle. The N1 is a Cortex-A76 for servers.
PI_5 = ("neoverse-n1", 8)
PI_4 = ("cortex-a72", 4)

# The multiply-adds of one instruction.
PRODUCTS = {"fmla": 4, "sdot": 16, "sadalp": 16}


@dataclass
class Kernel:
    title: str
    file: str
    function: str
    instruction: str
    cores: tuple[tuple[str, int], ...]
    # For an integer kernel: the loop's trips for each time that the sums are scaled.
    trips: int = 0


KERNELS = [
    Kernel("float32", "neon", "tile_full", "fmla", (PI_5, PI_4)),
    Kernel("float32, A transposed", "neon", "tile_full_transposed", "fmla", (PI_5, PI_4)),
    Kernel("float32, 8 columns", "neon", "tile_narrow", "fmla", (PI_5, PI_4)),
    Kernel("int8 with SDOT", "integer_sdot", "tile_coded", "sdot", (PI_5,), 128 // 16),
    Kernel("int8 without", "integer_neon", "tile_coded", "sadalp", (PI_4,), 128 // 16),
]


def function_lines(assembly: str, name: str) -> list[str]:
    """Its labels and instructions."""
    found = re.search(rf"^{name}(\.\w+\.\d+)?:$(.*?)^\s*\.size", assembly, re.M | re.S)
    if not found:
        sys.exit(f"the assembly has no function {name}")
    lines = [line.strip() for line in found[2].splitlines()]
    return [line for line in lines if re.match(r"[a-z]|\.L\d+:", line)]


def count(lines: list[str], instruction: str) -> int:
    return sum(line.split()[0] == instruction for line in lines)


def straight_runs(lines: list[str]) -> list[list[str]]:
    """The stretches between labels, each up to its first branch."""
    runs: list[list[str]] = [[]]
    for line in lines:
        if not line.endswith(":"):
            runs[-1].append(line)
        if line.endswith(":") or re.search(r"\.L\d+$", line):
            runs.append([])
    return runs


def cycles(mca: str, cpu: str, lines: list[str]) -> float:
    """Of one pass through the lines, among many."""
    text = "top:\n" + "\n".join(re.sub(r"\.L\d+$", "top", line) for line in lines if line != "ret")
    flags = ["-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    report = subprocess.run([mca, *flags], input=text, capture_output=True, text=True, check=True)
    total = re.search(r"Total Cycles:\s+(\d+)", report.stdout)
    assert total, report.stdout
    return int(total[1]) / ITERATIONS


def main() -> None:
    mca, folder = sys.argv[1], Path(sys.argv[2])
    print(
        "| Inner loop | Modelled core | Multiply-adds a cycle | Of the float32 peak "
        "| Against the float32 loop |\n|---|---|---|---|---|"
    )
    float_rates: dict[str, float] = {}
    for kernel in KERNELS:
        assembly = (folder / f"{kernel.file}.s").read_text()
        runs = straight_runs(function_lines(assembly, kernel.function))
        lines = max(runs, key=lambda run: count(run, kernel.instruction))
        if kernel.trips:
            lines = lines * kernel.trips + max(runs, key=lambda run: count(run, "scvtf"))
        products = count(lines, kernel.instruction) * PRODUCTS[kernel.instruction]
        for cpu, peak in kernel.cores:
            rate = products / cycles(mca, cpu, lines)
            against = rate / float_rates.setdefault(cpu, rate)
            print(f"| {kernel.title} | {cpu} | {rate:.1f} | {rate / peak:.0%} | {against:.2f} |")


if __name__ == "__main__":
    main()
