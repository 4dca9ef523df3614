"""Fine-tunes pretrained models with ebbtrain and with PyTorch, and checks that they end alike."""

import argparse
import hashlib
import json
import math
import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compare import LOSS_TOLERANCE, MIB, print_markdown
from driver import Parser, exit_with, output_of, scratch_in
from finetune_jobs import (
    JOBS,
    LORA_ALPHA,
    LORA_RANK,
    OPTIMIZER_JOBS,
    RESNET_STAGE,
    SENTENCE_JOBS,
    Job,
)

BUDGET_SHARE = 1 / 5  # of PyTorch's peak RSS
ACCURACY_MARGIN = 0.01
LOSS_MARGIN = 0.02  # relative
OPTIMIZER_MARGIN = 0.01  # of AdamW's held-out loss
PYTORCH_SIDE = [sys.executable, str(Path(__file__).with_name("finetune_pytorch.py"))]

Report = dict[str, Any]


def short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


@dataclass(frozen=True)
class Runner:
    """Runs one job's processes, in that job's folder of the cache."""

    name: str
    job: Job
    folder: Path
    options: argparse.Namespace

    def run(self, command: list[str]) -> list[Report]:
        print(f"{self.name}: {shlex.join(command)}", file=sys.stderr)
        rss_file = self.folder / "peak_rss_kib"
        timed = ["/usr/bin/time", "--format=%M", f"--output={rss_file}", *command]
        printed = output_of(timed, cwd=self.folder)
        # PyTorch's exporter prints its progress among them.
        lines = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
        lines[-1]["process_rss_bytes"] = int(rss_file.read_text()) << 10
        return lines

    def pytorch(self, action: str) -> Report:
        return self.run([*PYTORCH_SIDE, action, self.name, ".", str(self.options.threads)])[-1]

    def cached_pytorch(self, action: str, key: str = "") -> Report:
        path = self.folder / f"{action}{key}.json"
        if not path.exists():
            path.write_text(json.dumps(self.pytorch(action)))
        report: Report = json.loads(path.read_text())
        return report

    def ebbtrain(self, arguments: str) -> list[Report]:
        common = f"--batch {self.job.batch} --threads {self.options.threads} --json"
        return self.run([self.options.command, *arguments.split(), *common.split()])

    def train(self, result: str, flags: str) -> list[Report]:
        """Leaves the weights in the folder `result`."""
        shutil.rmtree(self.folder / result, ignore_errors=True)
        (self.folder / result).mkdir()
        if self.job.lora:
            flags += f" --lora {LORA_RANK} --lora-alpha {LORA_ALPHA}"
        if self.job.task == "images":
            flags += f" --new-head --train {RESNET_STAGE}.*"
        flags += (
            f" {'--adapter-out' if self.job.lora else '--out'} {result}/{self.job.weights_name}"
        )
        return self.ebbtrain(f"train model.onnx --data train --no-shuffle {flags}")

    def draw_start(self) -> str:
        """Saves ebbtrain's fresh head or adapters for PyTorch to start from. Returns their hash."""
        if self.job.task == "topics":
            return ""  # the head is PyTorch's, and came with the export
        self.train("start", "--steps 1 --lr 0 --freeze-norm")
        (weights,) = (self.folder / "start").rglob("*.safetensors")
        return short_hash(weights.read_bytes())


def exported(name: str, job: Job, options: argparse.Namespace) -> Runner:
    folder = options.cache_dir / f"{name}-{short_hash(repr(job).encode())}"
    folder.mkdir(parents=True, exist_ok=True)
    runner = Runner(name, job, folder, options)
    runner.cached_pytorch("export")
    return runner


def compare_with_adamw(name: str, options: argparse.Namespace) -> tuple[dict[str, str], list[str]]:
    """Returns the optimizer's row of its table, and the checks that it failed."""
    job = OPTIMIZER_JOBS[name]
    runner = exported(name, job, options)
    before = runner.ebbtrain("eval model.onnx --data held-out")[-1]["loss"]
    row, losses = {"Job": name, "Held-out loss before": f"{before:.4f}"}, []
    for heading, optimizer in ("AdamW", "adamw"), ("This optimizer", name):
        flags = f"--optimizer {optimizer} --lr {job.learning_rate} --lr-schedule linear"
        done = runner.train("tuned", f"{flags} --run-dir tuned")[-1]
        losses.append(runner.ebbtrain("eval tuned/model.onnx --data held-out")[-1]["loss"])
        row[heading] = f"{losses[-1]:.4f}"
        row[f"{heading}'s RSS, MiB"] = f"{done['process_rss_bytes'] / MIB:.0f}"
    exact, own = losses
    row["Difference"] = f"{own / exact - 1:+.2%}"
    checks = {
        "moves by ten times the margin": before - exact > 10 * OPTIMIZER_MARGIN * exact,
        "ends within the margin of AdamW": abs(own - exact) <= OPTIMIZER_MARGIN * exact,
    }
    return row, [f"{name}: {check}" for check, passed in checks.items() if not passed]


def compare(name: str, options: argparse.Namespace) -> tuple[dict[str, str], list[str]]:
    """Returns the job's row of the table, and the checks that it failed."""
    job = JOBS[name]
    runner = exported(name, job, options)
    theirs = runner.cached_pytorch("train", f"-{options.threads}-{runner.draw_start()}")

    budget_mib = int(theirs["peak_rss_bytes"] * BUDGET_SHARE) // MIB
    budget = f"--budget {budget_mib}M"
    flags = f"{budget} --lr {job.learning_rate} --lr-schedule linear --run-dir tuned"
    first, *_, ours = runner.train("tuned", flags)
    after = runner.ebbtrain(f"eval tuned/model.onnx --data held-out {budget}")[-1][job.metric]
    back = runner.pytorch("load-back")

    if job.metric == "loss":
        style, margin, rounding = ".4f", LOSS_MARGIN * theirs["after"], LOSS_TOLERANCE * after
    else:
        style, margin, rounding = ".2%", ACCURACY_MARGIN, 1.5 / job.held_out  # one near tie
    checks = {
        "stays in its budget": ours["process_rss_bytes"] <= budget_mib * MIB,
        "has PyTorch's first loss": math.isclose(
            first["loss"], theirs["first_loss"], rel_tol=LOSS_TOLERANCE
        ),
        "moves by more than the margin": abs(after - theirs["before"]) > margin,
        "ends within the margin of PyTorch": abs(after - theirs["after"]) <= margin,
        "scores the same loaded back into PyTorch": abs(after - back["score"]) <= rounding,
        "gives the same logits in ONNX Runtime": back["onnx_error"] <= LOSS_TOLERANCE,
    }
    row = {
        "Job": name,
        "PyTorch RSS, MiB": f"{theirs['peak_rss_bytes'] / MIB:.0f}",
        "ebbtrain RSS (budget)": f"{ours['process_rss_bytes'] / MIB:.0f} ({budget_mib})",
        "PyTorch step, s": f"{theirs['step_seconds']:.2f}",
        "ebbtrain step": f"{ours['step_seconds']:.2f}",
        "Held out": job.metric,
        "Before": format(theirs["before"], style),
        "PyTorch": format(theirs["after"], style),
        "ebbtrain": format(after, style),
        "Loaded back": format(back["score"], style),
        "ONNX Runtime error": f"{back['onnx_error']:.0e}",
    }
    return row, [f"{name}: {check}" for check, passed in checks.items() if not passed]


def compare_from_csv(name: str, options: argparse.Namespace) -> tuple[dict[str, str], list[str]]:
    """Returns the job's row of its table, and the checks that it failed."""
    from finetune_sentences import accuracies  # late, since it reads where the downloads go

    with scratch_in(options.cache_dir) as folder:
        theirs, ours = accuracies(
            SENTENCE_JOBS[name], options.command, options.threads, Path(folder)
        )
    row = {"Job, by one command": name, "PyTorch": f"{theirs:.2%}", "ebbtrain": f"{ours:.2%}"}
    is_close = ours >= theirs - ACCURACY_MARGIN
    return row, [] if is_close else [f"{name}: ends within the margin of PyTorch"]


def parse_options() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ebbtrain-finetune"
    parser = Parser("finetune", __doc__)
    parser.add_names("job", JOBS | OPTIMIZER_JOBS | SENTENCE_JOBS)
    parser.add_threads()
    parser.add_argument(
        "--cache-dir",
        type=lambda path: Path(path).resolve(),
        default=cache,
        help="keeps downloads, exports and PyTorch's results (default: %(default)s)",
    )
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    os.environ["HF_HUB_CACHE"] = str(options.cache_dir / "downloads")
    names = options.jobs or [*JOBS, *OPTIMIZER_JOBS, *SENTENCE_JOBS]
    tables = [
        [compare(name, options) for name in names if name in JOBS],
        [compare_with_adamw(name, options) for name in names if name in OPTIMIZER_JOBS],
        [compare_from_csv(name, options) for name in names if name in SENTENCE_JOBS],
    ]
    print("\nBut for jobs from CSV, both sides have the same start and batches, and no dropout.")
    for results in filter(None, tables):
        print()
        print_markdown([row for row, _ in results])
    failures = [
        f"FAILED {check}" for results in tables for _, failed in results for check in failed
    ]
    print("", *failures or ["Every check passed."], sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    exit_with(main)
