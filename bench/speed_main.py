"""Times ebbtrain beside other trainers, a step of each in turn, so noise falls on all alike."""

import argparse
import hashlib
import json
import math
import os
import platform
import shutil
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from compare import LOSS_TOLERANCE, MIB, print_markdown
from driver import CommandError, Parser, exit_with, output_of, positive, scratch_in
from turns import Trainer, progress_event
from workloads import (
    BATCHES_OF_DATA,
    LORA_RANK,
    MOMENTUM,
    USUAL_WORKLOADS,
    WORKLOADS,
    Workload,
    find_workload,
)

WARMUP_STEPS = 2  # PyTorch's heap has grown by then, and its optimizer has its state
FALL_TOLERANCE = 0.1  # ResNet-50 magnifies rounding: PyTorch differs from itself by 1% of the fall
INT8_TOLERANCE = 0.02
# Otherwise glibc gives large tensors back to the kernel, and PyTorch faults them in at every step.
KEEP_FREED_MEMORY = ["env", "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={1 << 40}"]
ALL_MEMORY = ["--budget", str(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))]
ROOMY = [*ALL_MEMORY, "--no-paging", "--no-remat"]
COLUMNS = [
    "Workload",
    "Batch",
    "Against",
    "Theirs, s",
    "Ours, s",
    "Ratio (range)",
    "/ FLOPs at SGEMM",
    "Peak RSS of each, MiB",
    "Losses",
    "Target",
    "Result",
]


@dataclass(frozen=True)
class Job:
    name: str
    workload: Workload
    options: argparse.Namespace
    scratch: Path

    @property
    def steps(self) -> int:
        workload = self.workload
        return math.ceil(workload.chats / workload.batch) or WARMUP_STEPS + self.options.rounds

    @property
    def files(self) -> Path:
        """Named by all that they depend on. The language model's rows share theirs."""
        workload = self.workload
        facts = [workload.architecture, self.options.small]
        if workload.is_exported:
            facts += [workload.batch, workload.pixels, workload.tokens, workload.settings]
        key = hashlib.sha256(repr(facts).encode()).hexdigest()[:8]
        return Path(self.options.cache_dir) / f"{Path(workload.architecture).name}-{key}"

    def python(self, folder: Path) -> list[str]:
        script = "pytorch_side.py" if self.workload.is_exported else "peft_side.py"
        words = [sys.executable, str(Path(__file__).with_name(script)), self.name, str(folder)]
        return words + ["--threads", str(self.options.threads)] + ["--small"] * self.options.small


def prepare(job: Job) -> None:
    if job.files.exists():
        return
    print(f"{job.name}: writing {job.files}", file=sys.stderr)
    partial = job.files.with_name(job.files.name + ".partial")
    partial.mkdir(parents=True, exist_ok=True)
    (partial / "printed.json").write_text(output_of(job.python(partial)))
    partial.rename(job.files)


# ---- Commands ----


def our_inputs(job: Job) -> list[str]:
    workload = job.workload
    model, data, more = "model", "chats.jsonl" if workload.chats else "data.npz", []
    if workload.is_exported:
        model = "model.onnx"
    elif workload.against == "float32":
        model = "q4_0.gguf"
    elif workload.against == "llama-finetune":
        model, data, more = "f32.gguf", "text.txt", ["--seq-len", str(workload.tokens)]
    words = [str(job.files / model), "--data", str(job.files / data), *more, "--json"]
    words += ["--batch", str(workload.batch), "--loss", workload.loss]
    words += ["--threads", str(job.options.threads), "--page-dir", str(job.scratch)]
    return [*words, "--profile", str(job.scratch / "profile.json")]


def our_settings(workload: Workload) -> list[str]:
    if workload.is_exported:
        return ["--optimizer", "adamw"] if workload.tokens else ["--momentum", str(MOMENTUM)]
    trained = ["--train", "*"] if workload.against == "llama-finetune" else []
    return ["--optimizer", "adamw", *(trained or ["--lora", str(LORA_RANK)])]


def our_trainer(job: Job, name: str, more: list[str]) -> Trainer:
    """It has a step to spare, and is ended before it saves anything."""
    words = [job.options.command, "train", *our_inputs(job), *our_settings(job.workload), *more]
    words += ["--lr", str(job.workload.learning_rate), "--steps", str(job.steps + 1)]
    words += ["--no-shuffle", "--checkpoint-every", "1000000", "--max-writes", "unlimited"]
    folder = job.scratch / f"{job.name}{name}"
    return Trainer(name, [*words, "--run-dir", str(folder), "--cache-dir", str(job.scratch)])


def their_trainer(job: Job) -> Trainer:
    workload, options = job.workload, job.options
    if workload.against == "float32":
        return our_trainer(job, " in float32", ROOMY)
    if workload.against != "llama-finetune":
        return Trainer("", [*KEEP_FREED_MEMORY, *job.python(job.files), "--steps", str(job.steps)])
    words = [options.finetune, "-m", str(job.files / "f32.gguf"), "-f", str(job.files / "text.txt")]
    words += [word for flag in ("-c", "-b", "-ub") for word in (flag, str(workload.tokens))]
    # The builds that work have no flags for the optimizer, which is AdamW.
    return Trainer("", [*words, "-t", str(options.threads), "-ngl", "0"], progress_event)


def our_trainers(job: Job) -> list[Trainer]:
    """With all the memory that it wants, and then in each budget."""
    precision = ["--precision", "int8"] if job.workload.against == "float32" else []
    limits = {"": ROOMY} | {
        f" in {budget}": ["--budget", budget, "--io-limit", job.options.io_limit]
        for budget in job.options.budget
    }
    return [our_trainer(job, name, precision + flags) for name, flags in limits.items()]


# ---- Measuring ----


@dataclass
class Outcome:
    theirs: Trainer
    ours: list[Trainer]
    ready: dict[str, Any]  # what PyTorch says before its first step
    flops: float = 0
    sgemm_rate: float = 0  # the higher of ours and PyTorch's
    agrees_without_dropout: bool = False


def measure(job: Job) -> Outcome:
    workload, command = job.workload, job.options.command
    print(f"{job.name}: {job.steps} steps of each", file=sys.stderr)
    outcome = Outcome(their_trainer(job), our_trainers(job), {})
    if workload.has_dropout:
        ours = json.loads(
            output_of([command, "eval", *our_inputs(job), *ALL_MEMORY, "--steps", "1"])
        )
        theirs = json.loads((job.files / "printed.json").read_text().splitlines()[-1])
        outcome.agrees_without_dropout = math.isclose(
            ours["loss"], theirs["loss"], rel_tol=LOSS_TOLERANCE
        )
    if workload.sgemm_target:
        profile = json.loads(
            output_of([command, "profile", *our_inputs(job), *our_settings(workload), *ROOMY])
        )
        outcome.flops = sum(operator["flops"] for operator in profile["operators"])
        outcome.sgemm_rate = profile["sgemm_flops_per_second"]
    with ExitStack() as stack:
        trainers = [stack.enter_context(each) for each in (outcome.theirs, *outcome.ours)]
        if workload.against in {"PyTorch", "PEFT"}:
            outcome.ready = outcome.theirs.run_until("ready")
            outcome.sgemm_rate = max(outcome.sgemm_rate, outcome.ready["sgemm_flops_per_second"])
        for _ in range(job.steps):
            for trainer in trainers:
                trainer.step()
    return outcome


# ---- Reporting ----


def losses_agree(workload: Workload, outcome: Outcome, ours: list[float]) -> bool:
    """By the first loss, and by how far it has fallen when that batch comes again."""
    if workload.has_dropout:  # the two sides draw different masks
        return outcome.agrees_without_dropout
    theirs = outcome.theirs.losses
    tolerance = INT8_TOLERANCE if workload.against == "float32" else LOSS_TOLERANCE
    again = BATCHES_OF_DATA if workload.is_exported else 0  # adapters start from other numbers
    falls = ours[0] - ours[again], theirs[0] - theirs[again]
    return math.isclose(ours[0], theirs[0], rel_tol=tolerance) and math.isclose(
        *falls, rel_tol=FALL_TOLERANCE, abs_tol=LOSS_TOLERANCE * theirs[0]
    )


def target_of(workload: Workload) -> float | None:
    is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    return (is_amd and workload.amd_target_ratio) or workload.target_ratio


def describe(job: Job, outcome: Outcome, ours: Trainer) -> dict[str, str]:
    workload, sides = job.workload, (outcome.theirs, ours)
    timed = [
        [sum(side.seconds)] if workload.chats else side.seconds[WARMUP_STEPS:] for side in sides
    ]
    ratios = [mine / other for other, mine in zip(*timed, strict=True)]
    spread = f" ({min(ratios):.2f}-{max(ratios):.2f})" if len(ratios) > 1 else ""
    row = {
        "Workload": job.name + ours.name,
        "Batch": str(workload),
        "Against": workload.against,
        "Theirs, s": f"{median(timed[0]):.2f}",
        "Ours, s": f"{median(timed[1]):.2f}",
        "Ratio (range)": f"{median(ratios):.2f}{spread}",
        "Peak RSS of each, MiB": ", ".join(f"{side.peak_rss_bytes / MIB:.0f}" for side in sides),
    }
    if workload.against != "llama-finetune":
        row["Losses"] = "agree" if losses_agree(workload, outcome, ours.losses) else "DIFFER"
    checks = [(median(ratios), target_of(workload))]
    if workload.sgemm_target:
        flops, rate = outcome.flops, outcome.sgemm_rate
        checks.append((median(timed[1]) * rate / flops, workload.sgemm_target))
        row["/ FLOPs at SGEMM"] = (
            f"{checks[1][0]:.2f} ({flops / 1e9:.0f} G at {rate / 1e9:.0f} G/s)"
        )
    if workload.target_ratio and not job.options.small and not ours.name:
        row["Target"] = ", ".join(str(target) for _, target in checks)
        row["Result"] = ", ".join("pass" if got <= (most or 0) else "MISS" for got, most in checks)
    return row


def name_machine(options: argparse.Namespace, scratch: Path, version: str) -> str:
    words = [options.command, "profile", "--json", "--threads", str(options.threads)]
    words += ["--profile", str(scratch / "profile.json"), "--page-dir", str(scratch)]
    profile, board_file = json.loads(output_of(words)), Path("/proc/device-tree/model")
    board = board_file.read_text().rstrip("\0") + ", " if board_file.exists() else ""
    return (
        f"{board}{profile['cpu']} ({platform.machine()}, {profile['instruction_set']}), "
        f"{options.threads} threads{version}. Medians of {options.rounds} steps, taken in turn."
    )


def parse_options() -> argparse.Namespace:
    parser = Parser("run", __doc__)
    parser.add_names("workload", WORKLOADS, "all but vgg16")
    parser.add_argument("--rounds", type=positive, default=3, help="timed steps (default: 3)")
    parser.add_argument("--budget", action="append", default=[], help="adds a row; may be repeated")
    parser.add_argument("--io-limit", default="1500M", help="with a budget (default: %(default)s)")
    parser.add_threads()
    parser.add_argument(
        "--llama-bin",
        help="the folder of llama-finetune, such as build 5649's (default: on the PATH)",
    )
    parser.add_argument("--cache-dir", help="keeps the models and data (default: in the build)")
    parser.add_argument("--prepare", action="store_true", help="only fill that folder")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the set-up")
    parser.add_work_dir()
    options = parser.parse_args()
    options.cache_dir = Path(options.cache_dir or options.work_dir / "speed").resolve()
    options.finetune = shutil.which("llama-finetune", path=options.llama_bin)
    return options


def rows_of(job: Job) -> tuple[list[dict[str, str]], dict[str, Any]]:
    if job.workload.against == "llama-finetune" and not job.options.finetune:
        return [{"Workload": job.name, "Result": "skipped: give --llama-bin"}], {}
    try:
        prepare(job)
        if job.options.prepare:
            return [], {}
        outcome = measure(job)
    except CommandError as error:  # a board may have too little memory for one workload
        print(error, file=sys.stderr)
        return [{"Workload": job.name, "Result": "FAILED"}], {}
    return [describe(job, outcome, ours) for ours in outcome.ours], outcome.ready


def main() -> int:
    options = parse_options()
    rows, version = [], ""
    with scratch_in(options.work_dir) as scratch:
        for name in options.workloads or USUAL_WORKLOADS:
            more, ready = rows_of(
                Job(name, find_workload(name, options.small), options, Path(scratch))
            )
            version = f", PyTorch {ready['version']}" if ready else version
            rows += more
            for row in more:
                print(*row.values(), sep=" | ", file=sys.stderr)
        if rows and not options.prepare:
            print(f"\n{name_machine(options, Path(scratch), version)}\n")
            print_markdown([{column: row.get(column, "") for column in COLUMNS} for row in rows])
    cells = " ".join(cell for row in rows for cell in row.values())
    return int(any(word in cells for word in ("MISS", "DIFFER", "FAILED")))


if __name__ == "__main__":
    exit_with(main)
