"""Trains one adapter in each precision, and scores both in float32 on held-out text.

Exits with 1 if the loss after int8 is over 2% above that after float32. It also times a step of
2 x 256 tokens in each; the target for Q4_0 is 0.75 of float32's.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

from driver import Parser, exit_with, output_of

PRECISIONS = ("float32", "int8")
MOST_LOSS_RATIO = 1.02


def last_event(options: argparse.Namespace, subcommand: str, *flags: object) -> dict[str, Any]:
    words = [options.command, subcommand, options.model, *flags, "--threads", options.threads]
    event: dict[str, Any] = json.loads(output_of([*map(str, words), "--json"]).splitlines()[-1])
    return event


def held_out_loss(options: argparse.Namespace, *flags: object) -> float:
    return float(last_event(options, "eval", "--data", options.unseen, *flags)["loss"])


def trained_loss(options: argparse.Namespace, precision: str) -> float:
    adapter = options.work_dir / f"{precision}.gguf"
    flags = f"--lora 8 --lr 1e-3 --lr-schedule cosine --batch 4 --epochs {options.epochs}".split()
    files = ["--data", options.train, "--adapter-out", adapter]
    last_event(options, "train", *flags, *files, "--precision", precision)
    return held_out_loss(options, "--adapter", adapter)


def step_seconds(options: argparse.Namespace, precision: str) -> float:
    flags = f"--precision {precision} --lora 8 --data synthetic --batch 2 --seq-len 256 --steps 4"
    return float(last_event(options, "train", *flags.split(), "--search", "off")["step_seconds"])


def print_row(title: str, figures: list[float]) -> float:
    ratio = figures[1] / figures[0]
    print(f"| {title} | {figures[0]:.4f} | {figures[1]:.4f} | {ratio:.3f} |", flush=True)
    return ratio


def parse_options() -> argparse.Namespace:
    parser = Parser("precision", __doc__)
    parser.add_argument("model", type=Path, help="a GGUF file, such as SmolLM2-135M's Q4_0")
    parser.add_argument("train", type=Path, help="text or chats to train on")
    parser.add_argument("unseen", type=Path, help="more of the same, to score on")
    parser.add_argument("--epochs", type=int, default=1, help="0 trains no adapter")
    parser.add_argument("--rounds", type=int, default=3, help="of timing a step")
    parser.add_threads()
    parser.add_work_dir()
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    shutil.rmtree(options.work_dir, ignore_errors=True)
    options.work_dir.mkdir(parents=True)
    print("| | float32 | int8 | Ratio |\n|---|---|---|---|")
    for _ in range(options.rounds):
        print_row("A step, s", [step_seconds(options, name) for name in PRECISIONS])
    if options.epochs == 0:
        return 0
    before = [held_out_loss(options, "--precision", name) for name in PRECISIONS]
    print_row("Held-out loss before, scored in each", before)
    after = [trained_loss(options, name) for name in PRECISIONS]
    return int(print_row("After training in each, scored in float32", after) > MOST_LOSS_RATIO)


if __name__ == "__main__":
    exit_with(main)
