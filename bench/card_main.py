"""Steps in small budgets on a card whose allowance for the day is spent, against unconstrained."""

import argparse
import json
import math
import os
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compare import LOSS_TOLERANCE, MIB, Contender, print_markdown
from driver import Parser, exit_with, output_of, positive, scratch_in

CARD = "--max-writes 8G --io-limit 300M --sustained --search-time 14"
UNCONSTRAINED = "--budget 64G --no-paging --no-remat --max-writes unlimited"

# A plan that is forecast to miss its target by this factor is reported, and not run.
HOPELESS = 5


@dataclass(frozen=True)
class Row:
    model: str  # of the zoo, and for --onnx of workloads.py
    flags: str
    budget_mib: int
    target_ratio: float


SGD = "--batch 32 --momentum 0.9"
ROWS = {
    "resnet18": Row("resnet18", SGD, 192, 2.5),
    "resnet18-tight": Row("resnet18", SGD, 128, 10),
    "mobilenet-v2": Row("mobilenet-v2", SGD, 128, 4),
    "gpt2-adafactor": Row("gpt2", "--batch 4 --optimizer adafactor", 768, 1.5),
    "gpt2-adamw8bit": Row("gpt2", "--batch 4 --optimizer adamw8bit", 1024, 1.5),
    "gpt2-lora": Row("gpt2", "--batch 4 --lora 8", 128, 1.8),
}


def source_of(row: Row, options: argparse.Namespace) -> list[str]:
    """The model and its data. An export is made once, and kept."""
    if not options.onnx:
        return [f"zoo:{row.model}", "--data", "synthetic"]
    export = (options.exports or options.work_dir / "exports") / row.model
    if not export.exists():
        unfinished = export.with_name(f"{row.model}.unfinished")
        unfinished.mkdir(parents=True, exist_ok=True)
        script = str(Path(__file__).with_name("pytorch_side.py"))
        python = os.environ.get("EBB_PYTHON", sys.executable)
        output_of([python, script, row.model, str(unfinished), "--threads", str(options.threads)])
        unfinished.rename(export)
    loss = ["--loss", "causal-lm"] if row.model == "gpt2" else []
    return [str(export / "model.onnx"), "--data", str(export / "data.npz"), *loss]


def forecast_of(command: str, job: list[str]) -> tuple[dict[str, Any], float]:
    """Also fills the caches, so that a run writes only what its steps do."""
    start = time.monotonic()
    return json.loads(output_of([command, "plan", *job])), time.monotonic() - start


def measure(row: Row, folder: Path, options: argparse.Namespace) -> dict[str, str]:
    job = [*source_of(row, options), *row.flags.split(), "--json"]
    job += ["--page-dir", str(folder), "--threads", str(options.threads)]
    job += ["--steps", str(options.steps), *(["--tile", options.tile] if options.tile else [])]
    if options.onnx:
        job += ["--run-dir", str(folder / "run"), "--write-ledger", str(folder / "ledger")]
    tight_job = [*job, "--budget", f"{row.budget_mib}M", *CARD.split()]
    forecast, start_seconds = forecast_of(options.command, tight_job)
    roomy_forecast, _ = forecast_of(options.command, job + UNCONSTRAINED.split())
    predicted = forecast["predicted_step_seconds"] / roomy_forecast["predicted_step_seconds"]
    result = {
        "Workload": f"`{row.model} {row.flags}`",
        "Budget": f"{row.budget_mib}M",
        "First start, s": f"{start_seconds:.0f}",
        "Predicted / unconstrained": f"{predicted:.2f}",
    }
    if options.plan_only or predicted > HOPELESS * row.target_ratio:
        missed = " MISSED" if predicted > row.target_ratio else ""
        return result | {"Target": f"{row.target_ratio}{missed}, not run"}

    roomy = Contender("roomy", [options.command, "train", *job, *UNCONSTRAINED.split()])
    tight = Contender("tight", [options.command, "train", *tight_job, "--wait-for-writes"])
    for _ in range(options.rounds):
        for contender in (roomy, tight):
            contender.run(folder)
            # A model from a file is saved. The next run must neither resume nor wait for that.
            shutil.rmtree(folder / "run", ignore_errors=True)
            (folder / "ledger").unlink(missing_ok=True)
    ours, theirs = tight.rounds[-1], roomy.rounds[-1]
    peak_bytes = max(each.peak_rss_bytes for each in tight.rounds)
    ratio = tight.ratio_to(roomy)
    agrees = math.isclose(ours.first_loss, theirs.first_loss, rel_tol=LOSS_TOLERANCE)
    if options.tile:
        agrees = ours.losses == theirs.losses
    holds = agrees and ratio <= row.target_ratio and peak_bytes <= row.budget_mib * MIB
    return result | {
        "Peak RSS, MiB": f"{peak_bytes / MIB:.0f} of {theirs.peak_rss_bytes / MIB:.0f}",
        "Paged out a step, KiB": f"{ours.done['paged_out_bytes'] >> 10}",
        "Written with any saves, KiB": f"{ours.written_bytes >> 10}",
        "Step, s": f"{tight.step_seconds:.2f}",
        "/ unconstrained": f"{ratio:.2f}",
        "Losses": ("equal" if options.tile else "agree") if agrees else "DIFFER",
        "Target": f"{row.target_ratio}" + ("" if holds else " MISSED"),
    }


def main() -> int:
    parser = Parser("card", __doc__)
    parser.add_names("row", ROWS)
    parser.add_argument("--onnx", action="store_true", help="PyTorch's exports, and not the zoo")
    parser.add_argument("--exports", type=Path, help="keep them here, and not in build/bench")
    parser.add_argument("--tile", help="fix the tile size, and require the very same losses")
    parser.add_argument("--plan-only", action="store_true", help="forecast, and run nothing")
    parser.add_argument("--steps", type=positive, default=3, help="the first is not timed")
    parser.add_argument("--rounds", type=positive, default=1)
    parser.add_threads()
    parser.add_work_dir()
    options = parser.parse_args()
    if options.steps < 2:
        parser.error("--steps must be at least 2")
    results = []
    with scratch_in(options.work_dir) as folder:
        # The runs keep their profile and their account of writes apart from the user's.
        os.environ["XDG_CACHE_HOME"] = os.environ["XDG_STATE_HOME"] = str(Path(folder).resolve())
        for name in options.rows or ROWS:
            results.append(measure(ROWS[name], Path(folder), options))
            print(results[-1], file=sys.stderr)
    columns = max(results, key=len)
    print_markdown([{key: result.get(key, "") for key in columns} for result in results])
    return int(any("MISSED" in result["Target"] for result in results))


if __name__ == "__main__":
    exit_with(main)
