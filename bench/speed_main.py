"""Times ebbtrain beside PyTorch. They take turns, so that a machine's drift falls on all alike."""

import argparse
import json
import math
import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from compare import LOSS_TOLERANCE, MIB, Contender, print_markdown
from driver import CommandError, Parser, exit_with, output_of, positive, scratch_in
from workloads import BATCHES_OF_DATA, MOMENTUM, SGEMM_TARGET, WORKLOADS, Workload, find_workload

WARMUP_STEPS = 3  # PyTorch's heap grows until then
FALL_TOLERANCE = 0.1  # ResNet-50 magnifies rounding: PyTorch differs from itself by 1% of the fall
PYTORCH_SIDE = [sys.executable, str(Path(__file__).with_name("pytorch_side.py"))]
# Otherwise glibc gives large tensors back to the kernel, and PyTorch faults them in at every step.
KEEP_FREED_MEMORY = ["env", "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={1 << 40}"]
COLUMNS = [
    "Workload",
    "Batch",
    "PyTorch, s",
    "ebbtrain, s",
    "/ PyTorch (range)",
    "/ FLOPs at SGEMM",
    "Peak RSS of each, MiB",
    "Losses",
    "Target",
    "Result",
]


@dataclass(frozen=True)
class Outcome:
    workload: Workload
    profile: dict[str, Any]  # from `ebbtrain profile MODEL --json`
    pytorch: Contender
    ours: list[Contender]  # with all the memory that it wants, and then in each budget
    agrees_without_dropout: bool


def make_contenders(
    pytorch: list[str], train: list[str], roomy: list[str], options: argparse.Namespace
) -> list[Contender]:
    steps = ["--steps", str(WARMUP_STEPS + options.steps)]
    commands = {"PyTorch": KEEP_FREED_MEMORY + pytorch, "": train + roomy}
    for budget in options.budget:
        limits = ["--budget", budget, "--io-limit", options.io_limit, "--max-writes", "unlimited"]
        commands[f" in {budget}"] = train + limits
    return [
        Contender(name, command + steps, warmup_steps=WARMUP_STEPS)
        for name, command in commands.items()
    ]


def measure(name: str, folder: Path, options: argparse.Namespace) -> Outcome:
    workload = find_workload(name, options.small)
    threads = ["--threads", str(options.threads)]
    pytorch = [*PYTORCH_SIDE, name, str(folder), *threads, *(["--small"] if options.small else [])]
    job = [str(folder / "model.onnx"), "--data", str(folder / "data.npz"), "--json", *threads]
    job += ["--batch", str(workload.batch), "--loss", workload.loss]
    job += ["--profile", str(folder / "profile.json"), "--page-dir", str(folder)]
    optimizer = ["--optimizer", "adamw"] if workload.tokens else ["--momentum", str(MOMENTUM)]
    memory = ["--budget", str(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))]
    roomy = [*memory, "--no-paging", "--no-remat"]

    print(f"{name}: exporting and profiling", file=sys.stderr)
    exported = output_of(pytorch)
    profile = json.loads(output_of([options.command, "profile", *job, *optimizer, *roomy]))
    agrees = True
    if workload.has_dropout:
        ours = json.loads(output_of([options.command, "eval", *job, *memory, "--steps", "1"]))
        theirs = json.loads(exported.splitlines()[-1])
        agrees = math.isclose(ours["loss"], theirs["loss"], rel_tol=LOSS_TOLERANCE)

    train = [options.command, "train", *job, *optimizer, "--lr", str(workload.learning_rate)]
    train += ["--no-shuffle", "--out", str(folder / "out.onnx")]
    contenders = make_contenders(pytorch, train, roomy, options)
    for number in range(1, options.rounds + 1):
        print(f"{name}: round {number} of {options.rounds}", file=sys.stderr)
        for contender in contenders:
            contender.run(folder)
    return Outcome(workload, profile, contenders[0], contenders[1:], agrees)


def learn_alike(ours: list[float], theirs: list[float]) -> bool:
    """Compares the first loss, and how far it has fallen when that batch comes again."""
    again = BATCHES_OF_DATA if len(ours) > BATCHES_OF_DATA else 0
    falls = ours[0] - ours[again], theirs[0] - theirs[again]
    return math.isclose(ours[0], theirs[0], rel_tol=LOSS_TOLERANCE) and math.isclose(
        *falls, rel_tol=FALL_TOLERANCE, abs_tol=LOSS_TOLERANCE * theirs[0]
    )


def losses_agree(outcome: Outcome, ours: Contender) -> bool:
    """The two sides draw different masks, so a model with dropout is compared without it."""
    if outcome.workload.has_dropout:
        return outcome.agrees_without_dropout
    return all(
        learn_alike(mine.losses, theirs.losses)
        for mine, theirs in zip(ours.rounds, outcome.pytorch.rounds, strict=True)
    )


def describe(name: str, outcome: Outcome, ours: Contender, has_target: bool) -> dict[str, str]:
    workload, pytorch = outcome.workload, outcome.pytorch
    ratios, agree = ours.ratios_to(pytorch), losses_agree(outcome, ours)
    peaks = [max(each.peak_rss_bytes for each in side.rounds) for side in (pytorch, ours)]
    row = {
        "Workload": name + ours.name,
        "Batch": str(workload),
        "PyTorch, s": f"{pytorch.step_seconds:.2f}",
        "ebbtrain, s": f"{ours.step_seconds:.2f}",
        "/ PyTorch (range)": f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})",
        "Peak RSS of each, MiB": ", ".join(f"{peak / MIB:.0f}" for peak in peaks),
        "Losses": "agree" if agree else "DIFFER",
    }
    target, holds = f"{workload.target_ratio}", median(ratios) <= workload.target_ratio
    if workload.tokens:
        flops = sum(operator["flops"] for operator in outcome.profile["operators"])
        rate = outcome.profile["sgemm_flops_per_second"]
        ratio = ours.step_seconds * rate / flops
        row["/ FLOPs at SGEMM"] = f"{ratio:.2f} ({flops / 1e9:.0f} G at {rate / 1e9:.0f} G/s)"
        target, holds = f"{target}, {SGEMM_TARGET}", holds and ratio <= SGEMM_TARGET
    if has_target:
        row |= {"Target": target, "Result": "pass" if holds and agree else "MISS"}
    return row


def name_machine(outcome: Outcome, options: argparse.Namespace) -> str:
    profile, board_file = outcome.profile, Path("/proc/device-tree/model")
    board = board_file.read_text().rstrip("\0") + ", " if board_file.exists() else ""
    return (
        f"{board}{profile['cpu']} ({platform.machine()}, {profile['instruction_set']}), "
        f"{options.threads} threads; {profile['blas']}.\n"
        f"PyTorch {outcome.pytorch.rounds[0].done['version']} with channels-last, fused optimizers "
        "and GELU, SDPA, and a heap that keeps freed memory, which raises its peak RSS. "
        f"Medians of {options.rounds} rounds of {options.steps} steps."
    )


def parse_options() -> argparse.Namespace:
    parser = Parser("run", __doc__)
    parser.add_names("workload", WORKLOADS)
    parser.add_argument("--budget", action="append", default=[], help="adds a row; may be repeated")
    parser.add_argument("--io-limit", default="1500M", help="with a budget (default: %(default)s)")
    parser.add_argument("--rounds", type=positive, default=2)
    parser.add_argument("--steps", type=positive, default=2, help="timed in each round")
    parser.add_threads()
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the set-up")
    parser.add_work_dir()
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    rows, machine = [], ""
    for name in options.workloads or WORKLOADS:
        try:
            with scratch_in(options.work_dir) as folder:
                outcome = measure(name, Path(folder), options)
        except CommandError as error:  # a board may have too little memory for one workload
            print(error, file=sys.stderr)
            rows.append({"Workload": name, "Result": "FAILED"})
            continue
        machine = name_machine(outcome, options)
        for ours in outcome.ours:
            rows.append(describe(name, outcome, ours, not options.small and not ours.name))
            print(*rows[-1].values(), sep=" | ", file=sys.stderr)
    print(f"\n{machine}\n")
    print_markdown([{column: row.get(column, "") for column in COLUMNS} for row in rows])
    return int(any({"MISS", "DIFFER", "FAILED"} & set(row.values()) for row in rows))


if __name__ == "__main__":
    exit_with(main)
