"""Steps in small budgets against the unconstrained step, and the joint search against staged."""

import argparse
import json
import math
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compare import LOSS_TOLERANCE, MIB, Contender, print_markdown
from driver import Parser, exit_with, output_of, scratch_in

SEARCH = "--search-time 14"


@dataclass(frozen=True)
class Limit:
    budget_mib: int
    target_ratio: float
    io_limit: str = "1500M"

    def __str__(self) -> str:
        return f"--budget {self.budget_mib}M --io-limit {self.io_limit} --max-writes unlimited"


@dataclass(frozen=True)
class Workload:
    flags: str
    limits: list[Limit]
    steps: int = 4  # the first is not timed


WORKLOADS = {
    "resnet18": Workload(
        "zoo:resnet18 --batch 32 --momentum 0.9",
        [Limit(256, 1.1), Limit(64, 1.5), Limit(256, 1.6, "300M")],
    ),
    "mobilenet-v2": Workload("zoo:mobilenet-v2 --batch 32 --momentum 0.9", [Limit(128, 4)]),
    "vgg16": Workload("zoo:vgg16 --batch 8 --momentum 0.9", [Limit(128, 1.8)]),
    "bert": Workload("zoo:bert-base --batch 8", [Limit(128, 1.4)], steps=3),
    "gpt2": Workload("zoo:gpt2 --batch 4", [Limit(128, 1.5)], steps=3),
    "gpt2-lora": Workload("zoo:gpt2 --batch 4 --lora 8", [Limit(256, 1.8, "300M")], steps=3),
    "unet": Workload("zoo:unet,size=1024 --batch 1 --momentum 0.9", [Limit(128, 2)], steps=2),
    "llama": Workload("zoo:llama-1b --batch 1", [Limit(256, 5)], steps=2),
    "llama-lora": Workload("zoo:llama-1b,length=1024 --batch 1 --lora 8", [Limit(256, 1.4)], 2),
}
LARGE = ("llama", "llama-lora")  # these need 20 GB of RAM to run unconstrained, and 16 GB of disk


def plan(words: list[str]) -> tuple[dict[str, Any], float]:
    """The forecast, and the seconds that the command took."""
    start = time.monotonic()
    return json.loads(output_of(words)), time.monotonic() - start


def words_for(verb: str, flags: str, folder: Path, options: argparse.Namespace) -> list[str]:
    return [options.command, verb, "--json", "--page-dir", str(folder), *flags.split()]


def time_budgets(name: str, folder: Path, options: argparse.Namespace) -> list[dict[str, str]]:
    workload = WORKLOADS[name]
    run = f"{workload.flags} --data synthetic --steps {workload.steps}"
    unconstrained = f"{run} --budget 64G --no-paging --no-remat"
    roomy = Contender(name, words_for("train", unconstrained, folder, options), warmup_steps=1)
    tight, starts = [], []
    for limit in workload.limits:
        flags = f"{run} {limit} {SEARCH}"
        starts.append([plan(words_for("plan", flags, folder, options))[1] for _ in range(2)])
        tight.append(Contender(name, words_for("train", flags, folder, options), warmup_steps=1))
    for _ in range(options.rounds):
        for contender in [roomy, *tight]:
            contender.run(folder)

    rows, roomy_mib = [], roomy.rounds[-1].peak_rss_bytes / MIB
    for limit, contender, (first, second) in zip(workload.limits, tight, starts, strict=True):
        ratio, last = contender.ratio_to(roomy), contender.rounds[-1]
        peak_bytes = max(each.peak_rss_bytes for each in contender.rounds)
        holds = ratio <= limit.target_ratio and peak_bytes <= limit.budget_mib * MIB
        holds &= math.isclose(last.first_loss, roomy.rounds[-1].first_loss, rel_tol=LOSS_TOLERANCE)
        rows.append(
            {
                "Workload": f"`{workload.flags}`",
                "Budget, I/O limit": f"{limit.budget_mib}M, {limit.io_limit}",
                "Peak RSS, MiB": f"{peak_bytes / MIB:.0f} of {roomy_mib:.0f}",
                "Step, s": f"{last.step_seconds:.2f}",
                "Predicted, s": f"{last.done['predicted_step_seconds']:.2f}",
                "/ unconstrained": f"{ratio:.2f}",
                "Last loss": f"{last.last_loss:.4f}, {roomy.rounds[-1].last_loss:.4f}",
                "Target": f"{limit.target_ratio}" + ("" if holds else " MISSED"),
                "First, second start, s": f"{first:.1f}, {second:.2f}",
            }
        )
        print(rows[-1], file=sys.stderr)
    return rows


def compare_searches(name: str, folder: Path, options: argparse.Namespace) -> list[dict[str, str]]:
    """All from one profile, so the three see the same prices."""
    workload, rows = WORKLOADS[name], []
    for limit in workload.limits:
        seconds = {}
        for search in ("off", "staged", "joint"):
            flags = f"{workload.flags} {limit} {SEARCH} --search {search}"
            forecast, _ = plan(words_for("plan", flags, folder, options))
            seconds[search] = forecast["predicted_step_seconds"]
        rows.append(
            {"Workload": f"`{workload.flags}`"}
            | {"Budget, I/O limit": f"{limit.budget_mib}M, {limit.io_limit}"}
            | {f"{search}, s": f"{value:.2f}" for search, value in seconds.items()}
            | {"joint / staged": f"{seconds['joint'] / seconds['staged']:.3f}"}
            | {"Bottleneck": forecast["bottleneck"]}
        )
    return rows


def main() -> int:
    parser = Parser("budgets", __doc__)
    parser.add_names("workload", WORKLOADS, default=f"all but {', '.join(LARGE)}")
    parser.add_argument("--searches", action="store_true", help="compare searches; run nothing")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_work_dir()
    options = parser.parse_args()
    rows = []
    for name in options.workloads or [name for name in WORKLOADS if name not in LARGE]:
        with scratch_in(options.work_dir) as folder:
            os.environ["XDG_CACHE_HOME"] = str(Path(folder).resolve())
            rows += (compare_searches if options.searches else time_budgets)(
                name, Path(folder), options
            )
    print_markdown(rows)
    return int(any("MISSED" in row.get("Target", "") for row in rows))


if __name__ == "__main__":
    exit_with(main)
