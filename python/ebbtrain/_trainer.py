"""A model and its optimizer, for a training loop of the caller's own."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from ctypes import byref, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _library as c
from ._arrays import Array, exactly, numbers
from ._display import LOG
from ._errors import Error, InvalidInput
from ._settings import Path, Settings, options

Arrays = ArrayLike | Mapping[str, ArrayLike]
Loss = Callable[[Array], tuple[float, ArrayLike]]

FLOAT = 0  # enum ebb_type
ROLES = ("input", "output", "trained", "frozen", "statistic", "constant")


@dataclass(frozen=True)
class Report:
    """`loss` is a mean over `labels`, of which `correct` had the top score."""

    loss: float
    labels: int
    correct: int
    seconds: float


def _listed(describe: Any, handle: c_void_p) -> list[c.TensorInfo]:  # noqa: ANN401
    infos: list[c.TensorInfo] = []
    while describe(handle, len(infos), byref(info := c.TensorInfo())):
        infos.append(info)
    return infos


def _in_order(given: Arrays, infos: Sequence[c.TensorInfo], what: str) -> list[ArrayLike]:
    names = [c.decode(info.name) for info in infos]
    if not isinstance(given, Mapping):
        if len(names) == 1:
            return [given]
    elif set(given) == set(names):
        return [given[name] for name in names]
    raise ValueError(f"{what} must be a dictionary with the keys {', '.join(names)}")


class _Batch:
    """An `ebb_batch`, with the arrays that it points into."""

    def __init__(self, inputs: Arrays, infos: Sequence[c.TensorInfo]) -> None:
        arrays = [numbers(array, "an input") for array in _in_order(inputs, infos, "inputs")]
        self.samples = next((len(array) for array in arrays if array.ndim), 0)
        if not self.samples:
            raise ValueError("the batch has no samples. An input's first axis counts them")
        self._kept: list[Array] = []
        self.struct = c.Batch(samples=self.samples, inputs=self.point(arrays, infos, "the input"))

    def point(self, arrays: Sequence[ArrayLike], infos: Sequence[c.TensorInfo], what: str) -> Any:  # noqa: ANN401
        checked = [
            exactly(
                array,
                f"{what} {c.decode(info.name)}",
                info.type,
                (self.samples, *info.shape()[1:]) if info.rank else (),
            )
            for array, info in zip(arrays, infos, strict=True)
        ]
        self._kept += checked
        return (c_void_p * len(checked))(*(array.ctypes.data for array in checked))


class Trainer:
    """Takes steps on arrays, inside a budget.

    `flags` are the keywords that describe a step, such as `budget`, `batch`, `lr` and `lora`.
    `classes` gives the model a new head. `targets` has a loss for each output to train.
    Sizes that the model leaves open come from the first batch, or from `shapes`, which has one
    sample's shape by the input's name. Arrays reach the model as they are, with no preprocessing.
    """

    def __init__(
        self,
        model: Path,
        *,
        classes: int | None = None,
        targets: Mapping[str, str] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        **flags: object,
    ) -> None:
        self._pid, self._turns = os.getpid(), threading.RLock()
        self._model, self._trainer = c_void_p(), c_void_p()
        self._output_shape: tuple[int, ...] | None = None  # of a forward() that awaits backward()
        self._settings = Settings(c.FOR_TRAINER, flags)
        if classes is not None and not 0 < classes < 1 << 31:
            raise ValueError(f"classes is {classes}, and must be a positive count")
        source = c.encode(model, "model")
        c.settings_open_model(self._settings.handle, source, classes or 0, byref(self._model))
        index = 0
        while note := c.model_note(self._model, index):
            LOG.warning("%s", c.decode(note))
            index += 1
        losses = options()["loss"].choices  # in the order of enum ebb_loss
        for name, loss in dict(targets or {}).items():
            if loss not in losses:
                raise ValueError(f"the loss of {name} is {loss!r}, not one of {', '.join(losses)}")
            c.model_add_target(self._model, c.encode(name, "a target"), losses.index(loss))
        for name, shape in (shapes or {}).items():
            self._set_shape(c.encode(name, "an input's name"), shape)
        self._weights = {
            c.decode(info.torch_name): info
            for info in _listed(c.model_weight, self._model)
            if ROLES[info.role] != "constant"
        }
        if not any(-1 in info.shape()[1:] for info in _listed(c.model_input, self._model)):
            self._plan()

    @property
    def _lock(self) -> AbstractContextManager[bool]:
        """After a fork, the library's threads and its page file stay the parent's."""
        if os.getpid() != self._pid:
            raise Error("a Trainer cannot be used after a fork. Make another in this process")
        return self._turns

    def _set_shape(self, name: bytes, shape: Sequence[int]) -> None:
        c.model_set_input_shape(self._model, name, len(shape), (c_int64 * len(shape))(*shape))

    def _plan(self) -> None:
        c.settings_create_trainer(self._settings.handle, self._model, byref(self._trainer))

    @contextmanager
    def _using(self, inputs: Arrays | None = None) -> Iterator[c_void_p]:
        """The library's trainer, for one thread at a time."""
        with self._lock:
            if not self._model:
                raise ValueError("this Trainer is closed")
            if not self._trainer:
                infos = _listed(c.model_input, self._model)
                arrays = [] if inputs is None else _in_order(inputs, infos, "inputs")
                for info, array in zip(infos, arrays, strict=False):
                    if -1 in info.shape()[1:]:
                        self._set_shape(info.name, numbers(array, "an input").shape[1:])
                self._plan()
            yield self._trainer

    def close(self) -> None:
        """Gives the memory back. What was not saved is lost."""
        if os.getpid() != self._pid:
            return
        with self._lock:
            trainer, model = self._trainer, self._model
            self._trainer, self._model = c_void_p(), c_void_p()
            c.trainer_destroy(trainer)
            c.model_close(model)

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_model") and c is not None and os is not None:
            self.close()

    def __reduce__(self) -> Any:  # noqa: ANN401
        raise TypeError("a Trainer cannot be copied or pickled. Use save_checkpoint()")

    # ---- Steps ----

    def _run(self, function: c.Fallible, inputs: Arrays, labels: Arrays | None) -> Report:
        with self._using(inputs) as trainer:
            batch = _Batch(inputs, _listed(c.trainer_input, trainer))
            infos: list[c.TensorInfo] = []
            while True:
                c.trainer_target(trainer, len(infos), byref(info := c.TensorInfo()))
                if not info.name:
                    break
                infos.append(info)
            if (labels is None) == bool(infos):
                raise ValueError(
                    "labels are missing"
                    if infos
                    else "the model computes its own loss, so its labels are among its inputs"
                )
            if labels is not None:
                arrays = _in_order(labels, infos, "labels")
                try:
                    batch.struct.targets = batch.point(arrays, infos, "the array of labels for")
                except TypeError as problem:
                    raise TypeError(f'{problem}. A regression needs loss="mse"') from None
            function(trainer, byref(batch.struct), byref(report := c.ReportStruct()))
            return Report(report.loss, report.labels, report.correct, report.seconds)

    def _output(self, function: c.Fallible, inputs: Arrays) -> Array:
        with self._using(inputs) as trainer:
            batch = _Batch(inputs, _listed(c.trainer_input, trainer))
            c.trainer_output(trainer, byref(info := c.TensorInfo()))
            output = np.empty((batch.samples, *info.shape()[1:]), np.float32)
            function(trainer, byref(batch.struct), output.ctypes.data)
            return output

    def step(
        self, inputs: Arrays, labels: Arrays | None = None, *, loss: Loss | None = None
    ) -> Report:
        """Trains on one batch. Several inputs, or labels for several outputs, come by their names.

        In place of labels, `loss` may take the model's output and return the loss and its gradient.
        """
        if loss is None:
            return self._run(c.step, inputs, labels)
        if labels is not None:
            raise ValueError("a step takes labels or a loss, and not both")
        with self._lock:
            output = self.forward(inputs)
            value, gradient = loss(output)
            return Report(float(value), len(output), 0, self.backward(gradient))

    def forward(self, inputs: Arrays) -> Array:
        """The first half of a step: the model's first output, in training mode."""
        with self._lock:
            self._output_shape = None
            output = self._output(c.forward, inputs)
            self._output_shape = output.shape
            return output

    def backward(self, gradient: ArrayLike) -> float:
        """Updates, by the gradient of a loss with respect to that output. Returns its seconds."""
        with self._using() as trainer:
            if self._output_shape is None:
                raise InvalidInput("backward() must directly follow a forward()")
            checked = exactly(gradient, "the gradient", FLOAT, self._output_shape)
            if not np.isfinite(checked).all():
                raise ValueError("the gradient is not finite")
            self._output_shape = None
            c.backward(trainer, checked.ctypes.data, byref(report := c.ReportStruct()))
            return float(report.seconds)

    def evaluate(self, inputs: Arrays, labels: Arrays | None = None) -> Report:
        """Scores any number of samples, and trains nothing."""
        return self._run(c.evaluate, inputs, labels)

    def predict(self, inputs: Arrays) -> Array:
        """The model's first output, for any number of samples."""
        return self._output(c.predict, inputs)

    def set_learning_rate(self, rate: float) -> None:
        with self._using() as trainer:
            c.set_learning_rate(trainer, float(rate))

    # ---- Weights ----

    @property
    def weights(self) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter and running statistic, by its name."""
        return {name: info.shape() for name, info in self._weights.items()}

    def _weight(self, name: str) -> c.TensorInfo:
        if name not in self._weights:
            raise KeyError(f"the model has no weight {name!r}; Trainer.weights lists them")
        return self._weights[name]

    def get_weight(self, name: str) -> Array:
        with self._using() as trainer:
            info = self._weight(name)
            values = np.empty(info.shape(), np.float32)
            c.get_weight(trainer, info.name, 0, values.size, values.ctypes.data)
            return values

    def set_weight(self, name: str, values: ArrayLike) -> None:
        with self._using() as trainer:
            info = self._weight(name)
            checked = exactly(values, f"the weight {name}", FLOAT, info.shape())
            c.set_weight(trainer, info.name, 0, checked.size, checked.ctypes.data)

    def save(self, path: Path) -> None:
        """Writes the model, as `out` does."""
        with self._using() as trainer:
            c.save(trainer, c.encode(path, "path"))

    def save_adapter(self, path: Path) -> None:
        """Writes the LoRA adapters, as `adapter_out` does."""
        with self._using() as trainer:
            c.save_adapter(trainer, c.encode(path, "path"))

    def save_checkpoint(self, path: Path) -> None:
        """Writes all that training has changed, the optimizer's state included."""
        with self._using() as trainer:
            c.checkpoint_save(trainer, c.encode(path, "path"), None)

    def restore_checkpoint(self, path: Path) -> None:
        with self._using() as trainer:
            c.checkpoint_open(c.encode(path, "path"), byref(checkpoint := c_void_p()))
            try:
                c.checkpoint_restore(trainer, checkpoint)
            finally:
                c.checkpoint_close(checkpoint)
