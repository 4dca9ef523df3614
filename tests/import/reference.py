"""What a source framework leaves in a folder for ebbtrain to be compared with.

model.onnx is the export, data.npz the samples, and reference.npz what training gave.
"""

import argparse
import shutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

STEPS = 3
BATCH = 4
SAMPLES = STEPS * BATCH
LEARNING_RATE = 0.05

Array = Any
Arrays = dict[str, Array]


def normal(*shape: int) -> Array:
    """Samples of this shape."""
    return np.random.default_rng(1).standard_normal((SAMPLES, *shape)).astype(np.float32)


def integers(count: int, *shape: int, seed: int = 2) -> Array:
    """Samples of this shape, from 0 to `count` - 1. The highest is always there."""
    values = np.random.default_rng(seed).integers(count, size=(SAMPLES, *shape))
    values.flat[-1] = count - 1
    return values


def tokens(count: int, length: int) -> Array:
    return integers(count, length, seed=3)


def padded_tokens(count: int, length: int) -> Array:
    """Sequences of several lengths, padded at the end with token 0."""
    lengths = length - np.arange(SAMPLES)[:, None] % 3
    return (tokens(count - 1, length) + 1) * (np.arange(length) < lengths)


def batches(data: Arrays) -> Iterator[Arrays]:
    for start in range(0, SAMPLES, BATCH):
        yield {name: array[start : start + BATCH] for name, array in data.items()}


def inputs_of(data: Arrays) -> Arrays:
    return {name: array for name, array in data.items() if name != "labels"}


@dataclass
class Reference:
    loss: str  # as --loss names it
    losses: list[float]
    before: Arrays  # the weights and buffers, by the framework's names
    after: Arrays
    output: Array  # of the trained model in evaluation, on the first batch

    def save(self, folder: Path) -> None:
        arrays = {f"before:{name}": array for name, array in self.before.items()}
        arrays |= {f"after:{name}": array for name, array in self.after.items()}
        path = folder / "reference.npz"
        np.savez(path, loss=self.loss, losses=self.losses, output=self.output, **arrays)

    @staticmethod
    def load(folder: Path) -> "Reference":
        arrays = dict(np.load(folder / "reference.npz"))
        before, after = (
            {key.removeprefix(start): arrays[key] for key in arrays if key.startswith(start)}
            for start in ("before:", "after:")
        )
        losses = arrays["losses"].tolist()
        return Reference(str(arrays["loss"]), losses, before, after, arrays["output"])


def update_cases(names: Collection[str], make: Callable[[str, Path], Reference]) -> None:
    """The main function of a framework's script: makes the cases that are missing or outdated."""
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", type=Path)
    parser.add_argument("globs", nargs="+")
    options = parser.parse_args()
    framework = next(iter(names)).partition("-")[0]
    sources = [Path(__file__), *Path(__file__).parent.glob(f"{framework}_*.py")]
    edited = max(source.stat().st_mtime for source in sources)
    for folder in options.cases.glob(f"{framework}-*"):
        reference = folder / "reference.npz"
        if not reference.exists() or reference.stat().st_mtime < edited:
            shutil.rmtree(folder)
    for name in names:
        folder = options.cases / name
        if any(map(folder.match, options.globs)) and not folder.exists():
            print(f"Exporting {name}", flush=True)
            folder.mkdir(parents=True)
            make(name, folder).save(folder)
