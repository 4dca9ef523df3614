"""The planner on real models: against baselines, against measurement, for energy, and for wear."""

import argparse
import math
import subprocess
import sys
from pathlib import Path
from statistics import mean

import planning_solvers
from compare import print_markdown
from driver import Parser, exit_with, output_of, scratch_in
from planning_bench import EXECUTED, MIB, NVME, PLANNED, SD, Answer, Bench, Model, priced

PARTS = ("solvers", "executed", "energy", "wear", "irregular")
EXECUTED_STEPS = 3
DEADLINES = 6


def execute(bench: Bench, names: list[str]) -> bool:
    """Fails if bytes written differ or RAM is underestimated. Times depend on the machine."""
    rows, errors = [], []
    exact = within = 0
    for name in names:
        model = Model(bench, name, EXECUTED[name])
        for share, limit in [(0.25, "300M"), (0.25, "1500M"), (0.5, "300M"), (0.5, "1500M")]:
            flags = f"--budget {model.budget(share)} --io-limit {limit}"
            done = model.require("train", f"--data synthetic --steps {EXECUTED_STEPS} {flags}")
            errors.append(done["predicted_step_seconds"] / done["step_seconds"] - 1)
            exact += done["paged_out_bytes"] == done["predicted_paged_out_bytes"]
            within += done["peak_rss_bytes"] <= done["predicted_ram_bytes"]
            rows.append(
                {
                    "Model": str(model),
                    "Budget": model.budget(share),
                    "--io-limit": limit,
                    "Predicted, s": f"{done['predicted_step_seconds']:.2f}",
                    "Measured, s": f"{done['step_seconds']:.2f}",
                    "Error": f"{errors[-1]:+.0%}",
                    "Predicted writes, B": str(done["predicted_paged_out_bytes"]),
                    "Written, B": str(done["paged_out_bytes"]),
                    "Predicted RAM, MiB": f"{done['predicted_ram_bytes'] / MIB:.1f}",
                    "Peak RSS, MiB": f"{done['peak_rss_bytes'] / MIB:.1f}",
                }
            )
    print(f"\nPredicted against measured; medians of {EXECUTED_STEPS} steps.\n")
    print_markdown(rows)
    print(
        f"\nThe time is off by {mean(map(abs, errors)):.1%} on average. Of {len(rows)} plans, "
        f"{exact} wrote exactly what was predicted, and {within} kept within the predicted RAM."
    )
    return exact == within == len(rows)


def describe(plan: Answer) -> dict[str, str]:
    return {
        "Step, s": f"{plan['predicted_step_seconds']:.3f}",
        "Energy, J": f"{plan['joules']:.2f}",
        "Stalled, s": f"{plan['stall_seconds']:.3f}",
        "Replays": str(plan["recomputed_tasks"]),
        "Written, MiB": f"{plan['paged_out_bytes'] / MIB:.1f}",
    }


def sweep_deadline(bench: Bench, name: str) -> bool:
    model = Model(bench, name, PLANNED[name])
    model.add_storage(SD)
    budget = f"--budget {model.budget(0.1)}"
    fastest = model.require("plan", budget, SD)
    thriftiest = model.require("plan", f"{budget} --objective energy", SD)
    low, high = (plan["predicted_step_seconds"] for plan in (fastest, thriftiest))

    rows = [{"Objective": "time", "Deadline, s": "none"} | describe(fastest)]
    joules = []
    for index in range(DEADLINES):
        deadline = f"{low + abs(high - low) * index / DEADLINES + 0.001:.3f}"
        plan = model.attempt("plan", f"{budget} --objective energy --step-deadline {deadline}", SD)
        row = {"Objective": "energy", "Deadline, s": deadline}
        rows.append(row | (describe(plan) if plan else {"Step, s": "no plan"}))
        joules.append(priced(plan, "joules") if plan else math.inf)
    rows.append({"Objective": "energy", "Deadline, s": "none"} | describe(thriftiest))

    print(f"\n{model} with {budget}, SD-like storage and --power {SD.watts}; all modelled.\n")
    print_markdown(rows)
    saving = 1 - thriftiest["joules"] / fastest["joules"]
    print(f"\nThe least energy is {saving:.1%} below the fastest's, in {high / low:.2f}x the time.")
    return bool(saving > 0) and joules == sorted(joules, reverse=True)


def sweep_allowance(bench: Bench, name: str) -> bool:
    model = Model(bench, name, PLANNED[name])
    model.add_storage(NVME)
    rows, plans = [], []
    cases = [(0.5, size, "") for size in ("unlimited", "16T", "4T", "1T", "8G")]
    for share, size, steps in [*cases, (0.5, "8G", "10"), (0.1, "1T", "")]:
        flags = f"--budget {model.budget(share)} --max-writes {size}"
        plans.append(model.require("plan", flags + (f" --steps {steps}" if steps else ""), NVME))
        rows.append(
            {"Budget": model.budget(share), "--max-writes": size, "Steps": steps or "endless"}
            | describe(plans[-1])
            | {
                "A day, GiB": f"{plans[-1]['written_bytes_per_day'] / 1024 / MIB:.0f}",
                "Paced, s": f"{plans[-1]['paced_seconds']:.2f}",
            }
        )
    print(f"\n{model} on NVMe-like storage; predicted.\n")
    print_markdown(rows)
    free, tightest = plans[0], plans[len(cases) - 1]
    return bool(
        tightest["paged_out_bytes"] < free["paged_out_bytes"]
        and tightest["recomputed_tasks"] > free["recomputed_tasks"]
    )


def plan_irregular_graphs(work_dir: Path) -> bool:
    """The planner's own benchmark has the graphs, and the reference solver's results."""
    build = work_dir / "planner"
    output_of(["cmake", "-S", str(Path(__file__).parent / "planner"), "-B", str(build)])
    output_of(["cmake", "--build", str(build), "--target", "bench_planner"])
    print("\nLayered graphs in 80% of their peak, without storage, at effort 20.\n", flush=True)
    return subprocess.run([build / "bench_planner", "irregular"], check=False).returncode == 0


def run_part(part: str, bench: Bench, options: argparse.Namespace) -> bool:
    names = options.model or list(PLANNED)
    if part == "solvers":
        plot_path = options.plot or options.work_dir / "planning.svg"
        return planning_solvers.run(bench, names, plot_path)
    if part == "executed":
        return execute(bench, names)
    if part == "irregular":
        return plan_irregular_graphs(options.work_dir)
    if part == "energy":
        return sweep_deadline(bench, names[0] if options.model else "unet")
    return sweep_allowance(bench, names[0])


def parse_options() -> argparse.Namespace:
    parser = Parser("planning", __doc__)
    parser.add_names("part", PARTS)
    parser.add_argument(
        "--model",
        action="append",
        choices=PLANNED,
        help="may be repeated (default: all); energy (unet) and wear (resnet18) take one",
    )
    parser.add_argument("--plot", type=Path, help="of solvers (default: build/bench/planning.svg)")
    parser.add_threads()
    parser.add_work_dir()
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    holds = True
    for part in options.parts or PARTS:
        with scratch_in(options.work_dir) as folder:
            holds &= run_part(part, Bench(options.command, Path(folder), options.threads), options)
        sys.stdout.flush()
    return 0 if holds else 1


if __name__ == "__main__":
    exit_with(main)
