"""Times ebbtrain beside PyTorch. They take turns, so that a machine's drift falls on all alike."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from workloads import LEARNING_RATE, MOMENTUM, WORKLOADS

WARMUP_STEPS = 2
LOSS_TOLERANCE = 1e-4
MIB = 1 << 20
PYTORCH_SIDE = [sys.executable, str(Path(__file__).with_name("pytorch_side.py"))]


@dataclass(frozen=True)
class Round:
    step_seconds: float
    first_loss: float
    last_loss: float
    peak_rss_bytes: int
    done: dict[str, Any]  # the last JSON line


@dataclass
class Contender:
    name: str
    command: list[str]
    rounds: list[Round] = field(default_factory=list)
    warmup_steps: int = WARMUP_STEPS

    def run(self, folder: Path) -> None:
        rss_file = folder / "peak_rss_kib"
        timed = ["/usr/bin/time", "--format=%M", f"--output={rss_file}", *self.command]
        result = subprocess.run(timed, capture_output=True, text=True, check=False)
        if result.returncode:
            sys.exit(f"{self.name} failed:\n{result.stderr}")
        *steps, done = map(json.loads, result.stdout.splitlines())
        seconds = median(step["seconds"] for step in steps[self.warmup_steps :])
        peak_rss_bytes = int(rss_file.read_text()) << 10
        self.rounds.append(
            Round(seconds, steps[0]["loss"], steps[-1]["loss"], peak_rss_bytes, done)
        )

    def ratio_to(self, other: "Contender") -> float:
        pairs = zip(self.rounds, other.rounds, strict=True)
        return median(ours.step_seconds / theirs.step_seconds for ours, theirs in pairs)


def make_contenders(name: str, folder: Path, options: argparse.Namespace) -> list[Contender]:
    """PyTorch, then ebbtrain with all the memory that it wants, then ebbtrain in each budget."""
    workload = WORKLOADS[name]
    steps, threads = str(WARMUP_STEPS + options.steps), str(options.threads)
    ours = [options.command, "train", str(folder / "model.onnx"), "--json", "--no-shuffle"]
    ours += ["--data", str(folder / "data.npz"), "--out", str(folder / "out.onnx")]
    ours += ["--batch", str(workload.batch), "--steps", steps, "--threads", threads]
    ours += ["--lr", str(LEARNING_RATE), "--momentum", str(MOMENTUM)]
    ours += ["--profile", str(folder / "profile.json"), "--page-dir", str(folder)]
    contenders = [
        Contender("PyTorch", [*PYTORCH_SIDE, "train", name, str(folder), steps, threads]),
        Contender("ebbtrain", [*ours, "--no-paging", "--no-remat"]),
    ]
    for budget in options.budget or [workload.budget]:
        limits = ["--budget", budget, "--io-limit", options.io_limit]
        contenders.append(Contender(f"ebbtrain {' '.join(limits)}", ours + limits))
    return contenders


def describe(contender: Contender, pytorch: Contender, unconstrained: Contender) -> dict[str, str]:
    rounds = contender.rounds
    seconds = [each.step_seconds for each in rounds]
    row = {
        "Trainer": contender.name,
        "Step (range), s": f"{median(seconds):.3f} ({min(seconds):.3f}-{max(seconds):.3f})",
        "Peak RSS, MiB": f"{max(each.peak_rss_bytes for each in rounds) / MIB:.0f}",
        "First, last loss": f"{rounds[0].first_loss:.5f}, {rounds[0].last_loss:.5f}",
    }
    if contender is pytorch:
        return row
    predicted = median(each.done["predicted_step_seconds"] for each in rounds)
    done = rounds[-1].done
    return row | {
        "/ PyTorch": f"{contender.ratio_to(pytorch):.2f}",
        "/ unconstrained": f"{contender.ratio_to(unconstrained):.2f}",
        "Predicted, s": f"{predicted:.3f} ({predicted / median(seconds) - 1:+.0%})",
        "Paged, MiB": f"{(done['paged_out_bytes'] + done['paged_in_bytes']) / MIB:.0f}",
        "Recomputed": str(done["recomputed_tasks"]),
    }


def print_markdown(rows: list[dict[str, str]]) -> None:
    widths = {key: max(len(key), *(len(row.get(key, "")) for row in rows)) for key in rows[-1]}
    rule = {key: "-" * width for key, width in widths.items()}
    for row in [{key: key for key in widths}, rule, *rows]:
        print("|", " | ".join(row.get(key, "").ljust(widths[key]) for key in widths), "|")


def compare(name: str, folder: Path, options: argparse.Namespace) -> bool:
    """Prints one workload's table. Returns whether all the first losses agree."""
    subprocess.run([*PYTORCH_SIDE, "export", name, str(folder)], stdout=sys.stderr, check=True)
    contenders = make_contenders(name, folder, options)
    for number in range(1, options.rounds + 1):
        print(f"{name}: round {number} of {options.rounds}", file=sys.stderr)
        for contender in contenders:
            contender.run(folder)

    pytorch, unconstrained, *_ = contenders
    workload = WORKLOADS[name]
    print(
        f"\n{name}, batch {workload.batch}, {workload.pixels} px, {options.threads} threads; "
        f"PyTorch {pytorch.rounds[0].done['version']} in channels-last; "
        f"medians of {options.rounds} rounds of {options.steps} steps\n"
    )
    print_markdown([describe(each, pytorch, unconstrained) for each in contenders])
    agree = all(
        math.isclose(each.first_loss, pytorch.rounds[0].first_loss, rel_tol=LOSS_TOLERANCE)
        for contender in contenders
        for each in contender.rounds
    )
    print(f"\nThe first losses {'agree' if agree else 'DIFFER'} at {LOSS_TOLERANCE}.", flush=True)
    return agree


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"{', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--budget", action="append", help="may be repeated (default: by workload)")
    parser.add_argument("--io-limit", default="1500M", help="with a budget (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=4, help="timed in each round")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--command", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--work-dir", required=True, type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {name}")
    if min(options.rounds, options.steps, options.threads) < 1:
        parser.error("--rounds, --steps and --threads must be at least 1")
    return options


def main() -> int:
    options = parse_options()
    options.work_dir.mkdir(parents=True, exist_ok=True)
    agree = True
    for name in options.workloads or WORKLOADS:
        with tempfile.TemporaryDirectory(dir=options.work_dir) as folder:
            agree &= compare(name, Path(folder), options)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
