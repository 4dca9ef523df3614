"""Trains an adapter on chats, and counts the unseen chats that it answers exactly right.

Exits with 1 if either program gets under 90% right, or a run passes its budget.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

TARGET = 0.9
BUDGET_MIB = 192
END_MARK = "[end of text]"

Json = dict[str, Any]


def run_json(words: list[Any]) -> list[Json]:
    limits = ["--budget", f"{BUDGET_MIB}M", "--json"]
    result = subprocess.run([*map(str, words), *limits], stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in result.stdout.splitlines()]


def turns_of(row: Json) -> dict[str, str]:
    """The content of each role's only turn."""
    if "messages" not in row:
        return {"user": row["prompt"], "assistant": row["completion"]}
    turns = {message["role"]: message["content"] for message in row["messages"]}
    if len(turns) != len(row["messages"]):
        sys.exit("llama.cpp is asked one question at a time, so each chat must have one")
    return turns


def llama_is_right(options: argparse.Namespace, adapter: Path, turns: dict[str, str]) -> bool:
    words = [str(options.llama_bin / "llama-completion"), "-m", options.model, "--lora", adapter]
    words += ["--jinja", "--single-turn", "--temp", "0", "-n", "128", "-c", "512", "-ngl", "0"]
    words += ["--no-display-prompt", "--no-warmup", "--no-escape", "-p", turns["user"]]
    words += ["-sys", turns["system"]] if "system" in turns else []
    text = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, check=True, encoding="utf-8"
    ).stdout.strip()
    answer = text.removesuffix(END_MARK).strip()
    is_right = text.endswith(END_MARK) and answer == turns["assistant"].strip()
    if not is_right:
        print(f"llama.cpp: {turns['user']!r} gave {answer!r}", file=sys.stderr)
    return is_right


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/chat", description=__doc__)
    parser.add_argument(
        "model", type=Path, help="a GGUF file, such as SmolLM2-135M-Instruct's Q8_0"
    )
    parser.add_argument("chats", type=Path, help="JSON Lines to train on")
    parser.add_argument(
        "unseen", type=Path, help="JSON Lines of messages, or prompt and completion"
    )
    parser.add_argument("--llama-bin", type=Path, default=Path(), help="default: on the PATH")
    parser.add_argument("--train-flags", default="", help="such as '--steps 2' for a trial")
    parser.add_argument("--command", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--work-dir", type=Path, required=True, help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> bool:
    options = parse_options()
    shutil.rmtree(options.work_dir, ignore_errors=True)
    options.work_dir.mkdir(parents=True)
    adapter = options.work_dir / "adapter.gguf"
    train = [options.command, "train", options.model, "--data", options.chats]
    train += ["--max-writes", "8G", "--adapter-out", adapter, *options.train_flags.split()]
    trained = run_json(train)[-1]
    generate = [options.command, "generate", options.model, "--adapter", adapter]
    *answers, scored = run_json([*generate, "--data", options.unseen, "--max-tokens", 128])
    for answer in answers:
        if not answer["exact"]:
            print(f"ebbtrain: line {answer['line']} gave {answer['text']!r}", file=sys.stderr)
    rows = [json.loads(line) for line in options.unseen.read_text().splitlines() if line.strip()]
    theirs = sum(llama_is_right(options, adapter, turns_of(row)) for row in rows)

    peaks = [event["peak_rss_bytes"] / 2**20 for event in (trained, scored)]
    print(
        "| Steps | Training, s | Written, MiB | Peak RSS, MiB | Right in generate | In llama.cpp |"
    )
    print("|---|---|---|---|---|---|")
    print(
        f"| {trained['steps']} | {trained['total_seconds']:.0f} "
        f"| {trained['written_bytes'] / 2**20:.0f} | {peaks[0]:.0f}, then {peaks[1]:.0f} "
        f"| {scored['exact']} of {scored['scored']} | {theirs} of {len(rows)} |"
    )
    return min(float(scored["accuracy"]), theirs / len(rows)) >= TARGET and max(peaks) <= BUDGET_MIB


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
