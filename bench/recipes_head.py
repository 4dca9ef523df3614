"""Thirty epochs of a head beside one. Each starts with decoded photos, and no cached features."""

import json
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from driver import output_of

MOST_RATIO = 1.5


def time_head(options: Namespace, model: str, folder: Path) -> tuple[dict[str, str], bool]:
    def train(*length: str) -> dict[str, Any]:
        for features in folder.glob("cache/front*"):
            features.unlink()
        command = [
            options.command, "train", f"hf:{model}", "--data", "train", "--new-head",
            "--train-last", "1", "--freeze-norm", "--lr", "0.005", "--val", "0.15", *length,
            "--image-size", str(options.size or 224), "--budget", "256M", "--max-writes", "8G",
            "--threads", str(options.threads), "--cache-dir", "cache", "--out", "head.onnx",
            "--json",
        ]  # fmt: skip
        places = {"XDG_STATE_HOME": str(folder / "state")}
        return dict(json.loads(output_of(command, folder, os.environ | places).splitlines()[-1]))

    train("--steps", "1")
    one, thirty = train("--epochs", "1"), train("--epochs", "30")
    ratio = thirty["total_seconds"] / one["total_seconds"]
    row = {
        "Model": model,
        "One epoch": f"{one['total_seconds']:.2f} s",
        "Thirty": f"{thirty['total_seconds']:.2f} s",
        "Ratio": f"{ratio:.2f}",
        "Runs of the front": f"{one['front_samples']} and {thirty['front_samples']}",
    }
    return row, ratio <= MOST_RATIO
