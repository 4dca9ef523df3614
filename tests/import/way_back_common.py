"""What the checks of scripts/test-way-back share."""

import subprocess
import sys
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

TOLERANCE = 1e-4

Array: TypeAlias = np.ndarray[Any, Any]
Differences = dict[str, tuple[float, float]]  # each with its limit


def output_of(folder: Path, *arguments: object) -> str:
    words = [str(argument) for argument in arguments]
    result = subprocess.run(
        words, cwd=folder, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode:
        raise RuntimeError(f"{' '.join(words)}: {result.stderr.strip()[-600:]}")
    return result.stdout + result.stderr


def ebbtrain(folder: Path, *arguments: object) -> str:
    limits = ["--threads", 1, *(["--search", "off"] if arguments[0] != "export" else [])]
    return output_of(folder, sys.argv[1], *arguments, *limits)


def predicted(folder: Path, model: object, *flags: object, data: str = "data.npz") -> Array:
    ebbtrain(folder, "predict", model, "--data", data, "--batch", 2, "--out", "y.npy", *flags)
    return np.asarray(np.load(folder / "y.npy"))


def difference(got: Array, wanted: Array) -> tuple[float, float]:
    """The largest, over the largest wanted magnitude or 1."""
    if got.shape != wanted.shape or not np.isfinite(got).all():
        return np.inf, TOLERANCE
    return float(np.abs(got - wanted).max() / max(1, np.abs(wanted).max())), TOLERANCE
