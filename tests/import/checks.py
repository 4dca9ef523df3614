"""Trains an exported model with ebbtrain, and compares what it saves with the reference."""

import json
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from exceptions import INVALID_EXPORTS
from reference import (
    BATCH,
    LEARNING_RATE,
    STEPS,
    Array,
    Arrays,
    Reference,
    batches,
    inputs_of,
    integers,
)

Faults = Iterator[str]
OTHER_CLASSES = 11
onnxruntime.set_default_logger_severity(3)  # errors only


class CommandError(Exception):
    def __init__(self, arguments: list[str], status: int, messages: str) -> None:
        self.status = status
        self.message = messages.strip().rpartition("\n")[2]
        super().__init__(f"{shlex.join(arguments)} gave {status}: {self.message}")


@dataclass
class Run:
    """Runs the command on one case, in a fresh folder inside the case's own."""

    command: Path
    case: Path
    name: str

    def __post_init__(self) -> None:
        self.folder = self.case / self.name
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()

    def ebbtrain(self, line: str) -> list[dict[str, Any]]:
        arguments = [*line.split(), "--threads", "1", "--json"]
        result = subprocess.run(
            [self.command, *arguments], cwd=self.folder, capture_output=True, text=True, check=False
        )
        with (self.folder / "log").open("a") as log:
            print("$ ebbtrain", shlex.join(arguments), result.stderr, sep="\n", file=log)
        if result.returncode:
            raise CommandError(arguments, result.returncode, result.stderr)
        return [json.loads(row) for row in result.stdout.splitlines()]

    def train(self, flags: str, steps: int = STEPS, rate: float = LEARNING_RATE) -> list[float]:
        events = self.ebbtrain(
            f"train ../model.onnx --data ../data.npz --batch {BATCH} --no-shuffle --steps {steps} "
            f"--optimizer sgd --lr {rate} {flags}"
        )
        return [event["loss"] for event in events if event["event"] == "step"]


def loss_flag(reference: Reference) -> str:
    """The data settles every other loss."""
    return "--loss bce" if reference.loss == "bce" else ""


def compare(what: str, got: Array, want: Array, tolerance: float = 1e-4) -> Faults:
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape:
        yield f"{what}: the shape is {got.shape}, and should be {want.shape}"
    elif not (error := np.abs(got - want).max()) <= tolerance * max(np.abs(want).max(), 0.1):
        values = f": {got} for {want}" if got.size <= STEPS else ""
        yield f"{what}: off by {error:.2g}{values}"


def weight_tolerance(reference: Reference, name: str) -> float:
    """A small share of the tensor's movement, and float32's rounding."""
    before, after = reference.before[name], reference.after[name]
    return float(2e-3 * np.abs(after - before).max() + 1e-6 * max(np.abs(after).max(), 1))


def moved(reference: Reference, name: str) -> bool:
    movement = np.abs(reference.after[name] - reference.before[name]).max()
    return bool(reference.after[name].dtype.kind == "f" and movement > 2e-6)


def float_tensors(path: Path) -> Arrays:
    graphs = [onnx.load(path).graph]
    tensors: Arrays = {}
    for graph in graphs:
        tensors |= {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            graphs += [field.g for field in node.attribute if field.HasField("g")]
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                tensors[node.output[0]] = node.attribute[0].t
    arrays = {name: onnx.numpy_helper.to_array(tensor) for name, tensor in tensors.items()}
    return {name: array for name, array in arrays.items() if array.dtype.kind == "f"}


def same_values(a: Array, b: Array, tolerance: float) -> bool:
    """In any order, since exporters transpose weights and reorder gates."""
    if a.size != b.size:
        return False
    return bool(np.allclose(np.sort(a, None), np.sort(b, None), 0, tolerance, equal_nan=True))


def holds(tensor: Array, weight: Array, tolerance: float) -> bool:
    """A recurrent layer's tensors stack the weights of its directions."""
    parts = tensor.reshape(-1, weight.size) if tensor.size % weight.size == 0 else []
    return any(same_values(part, weight, tolerance) for part in parts)


def check_weights_by_value(run: Run, reference: Reference) -> Faults:
    """For exporters that keep no names. The outputs show that each value is in its place."""
    original = float_tensors(run.case / "model.onnx").values()
    saved = float_tensors(run.folder / "run/model.onnx")
    known = {name for name in saved if any(same_values(saved[name], t, 0) for t in original)}
    for name, want in reference.after.items():
        tolerance = weight_tolerance(reference, name)
        matches = {key for key, got in saved.items() if holds(got, want, tolerance)}
        if moved(reference, name) and not matches:
            yield f"no saved tensor has the trained values of {name}"
        known |= matches
    for name in sorted(saved.keys() - known):
        yield f"{name} is neither as it was, nor any trained weight"


def onnx_runtime_output(run: Run, path: str) -> Array:
    onnx.checker.check_model(run.folder / path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(run.folder / path, options)
    return session.run(None, inputs_of(next(batches(dict(np.load(run.case / "data.npz"))))))[0]


def check_onnx(run: Run, path: str, output: Array) -> Faults:
    """The saved model is valid, and gives this output in ONNX Runtime and in ebbtrain."""
    if run.case.name not in INVALID_EXPORTS:
        yield from compare(f"{path} in ONNX Runtime", onnx_runtime_output(run, path), output)
    run.ebbtrain(f"predict {path} --data ../data.npz --batch {BATCH} --steps 1 --out output.npy")
    yield from compare(f"{path} in ebbtrain", np.load(run.folder / "output.npy"), output)


def check_checkpoint(run: Run, saved: str) -> Faults:
    exported = f"exported{Path(saved).suffix}"
    run.ebbtrain(f"export run --out {exported}")
    if (run.folder / exported).read_bytes() != (run.folder / saved).read_bytes():
        yield f"the checkpoint does not give {saved} again"


def check_training(run: Run, reference: Reference, flags: str = "") -> Faults:
    losses = run.train(f"{flags} {loss_flag(reference)} --run-dir run")
    yield from compare("losses", losses, reference.losses)
    yield from check_onnx(run, "run/model.onnx", reference.output)
    yield from check_checkpoint(run, "run/model.onnx")


def check_other_classes(run: Run, reference: Reference) -> Faults:
    """A head for other classes is scored by the cross-entropy of ONNX Runtime's output."""
    data = dict(np.load(run.case / "data.npz"))
    data["labels"] = integers(OTHER_CLASSES, *data["labels"].shape[1:])
    np.savez(run.folder / "other.npz", **data)
    run.train("--data other.npz --new-head --out tuned.onnx")
    output = onnx_runtime_output(run, "tuned.onnx")
    (axis,) = np.flatnonzero(np.array(output.shape) != reference.output.shape)
    scores = np.moveaxis(output, axis, -1).reshape(-1, OTHER_CLASSES)
    if not (reference.output.min() >= 0 and np.allclose(reference.output.sum(axis), 1)):
        scores = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    chances = scores[np.arange(len(scores)), data["labels"][:BATCH].ravel()]
    (scored,) = run.ebbtrain(f"eval tuned.onnx --data other.npz --batch {BATCH} --steps 1")
    yield from compare("the loss", scored["loss"], -np.log(chances).mean())
