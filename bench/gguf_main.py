"""LoRA of rank 8 on Q4_K_M files, sustained in a small budget, against the unconstrained step."""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE

from compare import LOSS_TOLERANCE, MIB, Contender, print_markdown
from driver import CommandError, Parser, exit_with, positive, scratch_in
from gguf_files import Shape, write_model, write_tokens

LIMITS = "--max-writes 8G --io-limit 300M --sustained"
FLOAT_TARGET = 1.15
START_TARGETS = (20, 2)


@dataclass(frozen=True)
class Workload:
    shape: Shape
    tokens: int
    budget_mib: int
    target_ratio: float
    is_small: bool = False  # so that float32 and the start are timed too


WORKLOADS = {
    "qwen2.5-0.5b": Workload(
        Shape("qwen2", 24, 896, 4864, 14, 2, 151936, True), 256, 128, 1.7, True
    ),
    "llama-3b": Workload(Shape("llama", 28, 3072, 8192, 24, 8, 128256, True), 2048, 1024, 1.8),
    "llama-8b": Workload(Shape("llama", 32, 4096, 14336, 32, 8, 128256, False), 256, 512, 2),
    "tiny": Workload(Shape("llama", 4, 256, 768, 4, 2, 4096, False), 64, 24, 3, True),
}


def model_file(name: str, is_quantized: bool, options: argparse.Namespace) -> Path:
    path: Path = options.work_dir / f"{name}-{'Q4_K_M' if is_quantized else 'F32'}.gguf"
    if not path.exists():
        options.work_dir.mkdir(parents=True, exist_ok=True)
        write_model(path, WORKLOADS[name].shape, is_quantized)
    return path


def seconds_to_first_step(words: list[str]) -> float:
    """From the command's start until its first step begins."""
    start, seconds = time.monotonic(), math.inf
    words = [*words, "--steps", "1"]
    with subprocess.Popen(words, stdout=PIPE, stderr=PIPE, text=True) as process:
        for event in map(json.loads, process.stdout or []):
            if event["event"] == "step":
                seconds = time.monotonic() - start - event["seconds"]
        messages = process.communicate()[1]
    if process.returncode:
        raise CommandError(words, process.returncode, messages)
    return seconds


def judged(text: str, target: object, holds: bool) -> str:
    return f"{text} (at most {target}{'' if holds else ': MISSED'})"


def measure(name: str, folder: Path, options: argparse.Namespace) -> dict[str, str]:
    workload = WORKLOADS[name]
    data = folder / "input_ids.npy"
    write_tokens(data, options.steps, workload.tokens, workload.shape.vocabulary)

    def words(limits: str, is_quantized: bool = True) -> list[str]:
        model = model_file(name, is_quantized, options)
        files = [str(model), "--data", str(data), "--adapter-out", str(folder / "adapter.gguf")]
        flags = f"--lora 8 --batch 1 --epochs 1 --threads {options.threads} --json {limits}"
        return [options.command, "train", *files, "--page-dir", str(folder), *flags.split()]

    limits = f"--budget {workload.budget_mib}M {LIMITS}"
    starts = [seconds_to_first_step(words(limits)) for _ in START_TARGETS if workload.is_small]
    roomy_limits = f"--budget {options.roomy_budget} --max-writes unlimited --no-paging"
    tight, roomy = Contender(name, words(limits)), Contender(name, words(roomy_limits))
    floats = [Contender(name, words(roomy_limits, False))] if workload.is_small else []
    for _ in range(options.rounds):
        for contender in [roomy, tight, *floats]:
            contender.run(folder)

    ratio, last = tight.ratio_to(roomy), tight.rounds[-1]
    peak_mib = max(each.peak_rss_bytes for each in tight.rounds) / MIB
    agrees = math.isclose(last.last_loss, roomy.rounds[-1].last_loss, rel_tol=LOSS_TOLERANCE)
    row = {
        "Shape": name,
        "Tokens": str(workload.tokens),
        "Peak RSS, MiB": judged(
            f"{peak_mib:.0f}", workload.budget_mib, peak_mib <= workload.budget_mib
        ),
        "Step, s": f"{last.step_seconds:.2f}",
        "/ unconstrained": judged(
            f"{ratio:.2f}", workload.target_ratio, ratio <= workload.target_ratio
        ),
        "Unconstrained RSS, MiB": f"{roomy.rounds[-1].peak_rss_bytes / MIB:.0f}",
        "Read, written a step, MiB": f"{last.done['paged_in_bytes'] / MIB:.0f}, "
        f"{last.done['paged_out_bytes'] / MIB:.0f}",
        "Written in all, MiB": f"{last.done['written_bytes'] / MIB:.0f}",
        "Waited, s": f"{last.done['total_paced_seconds']:.0f}",
        "Last loss": f"{last.last_loss:.4f}" + ("" if agrees else " MISSED"),
    }
    if workload.is_small:
        holds = all(seconds <= most for seconds, most in zip(starts, START_TARGETS, strict=True))
        row["First, second start, s"] = judged(f"{starts[0]:.1f}, {starts[1]:.2f}", "20, 2", holds)
        ratio = roomy.ratio_to(floats[0])
        row["/ float32"] = judged(f"{ratio:.2f}", FLOAT_TARGET, ratio <= FLOAT_TARGET)
    return row


def main() -> int:
    parser = Parser("gguf", __doc__)
    parser.add_names("shape", WORKLOADS, default="qwen2.5-0.5b")
    parser.add_argument("--steps", type=positive, default=4, help="the first is not timed")
    parser.add_argument("--rounds", type=positive, default=1)
    parser.add_argument("--roomy-budget", default="64G", help="of the unconstrained run")
    parser.add_argument("--files", action="store_true", help="write the files; run nothing")
    parser.add_threads()
    parser.add_work_dir()
    options = parser.parse_args()
    if options.steps < 2:
        parser.error("--steps must be at least 2")
    rows = []
    for name in options.shapes or ["qwen2.5-0.5b"]:
        print(model_file(name, True, options), file=sys.stderr)
        if options.files:
            continue
        with scratch_in(options.work_dir) as folder:
            os.environ["XDG_CACHE_HOME"] = os.environ["XDG_STATE_HOME"] = str(
                Path(folder).resolve()
            )
            rows.append(measure(name, Path(folder), options))
    if rows:
        print_markdown(sorted(rows, key=len))
    return int(any("MISSED" in text for row in rows for text in row.values()))


if __name__ == "__main__":
    exit_with(main)
