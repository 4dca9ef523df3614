"""The command's four jobs. The library runs each whole, and this passes its events on."""

import atexit
import json
import math
import os
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import _library as c
from ._arrays import Array
from ._display import Display
from ._errors import Cancelled
from ._settings import Data, Path, Settings

# enum ebb_event_kind
KINDS = (
    *("planned", "start", "step", "checkpoint", "budget", "pause", "resume", "done", "progress"),
    *("note", "info", "summary", "waiting", "result", "text", "output"),
)
LOWEST_PRIORITY = 19


@dataclass(frozen=True)
class Event:
    """`values` has the keys of the command's JSON line for it, which are attributes too."""

    kind: str
    text: str = ""
    values: dict[str, Any] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        try:
            return self.__dict__["values"][name]
        except KeyError:
            raise AttributeError(f"this event has no {name!r}") from None


class Result(SimpleNamespace):
    """The keys of the `done` event, as attributes and as items."""

    def __getitem__(self, key: str) -> Any:  # noqa: ANN401
        return vars(self)[key]

    def __contains__(self, key: str) -> bool:
        return key in vars(self)


Callback = Callable[[Event], bool | None]


class _Job:
    """Runs the library on a thread of its own, so that the caller's hears Ctrl-C at once.

    Events cross to the caller's thread one at a time, and the library waits for each.
    """

    def __init__(self, settings: Settings, callback: Callback | None, display: Display) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback is a function, not {type(callback).__name__}")
        self._settings, self._callback, self._display = settings, callback, display
        self._events: queue.SimpleQueue[tuple[Event, threading.Event] | None] = queue.SimpleQueue()
        self._has_ended = False
        self._thread: threading.Thread | None = None
        self._failure: BaseException | None = None  # the library's
        self._interruption: BaseException | None = None  # Ctrl-C, or what the callback raised
        self._is_planned = self._was_declined = False
        self.yields_priority = False
        self.keeps_outputs: bool | None = False  # None keeps them if there are no results
        self._pieces: list[tuple[int, Array]] = []  # of the output, by their first element
        self._output_shape: tuple[int, tuple[int, ...]] = (0, ())  # its elements, and its axes
        self.results: list[dict[str, Any]] = []
        self.done: dict[str, Any] = {}

    # ---- On the library's thread ----

    def _work(self, model: bytes) -> None:
        try:
            _running.add(self)
            if self.yields_priority:  # the library's threads inherit it, and the caller's do not
                os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), LOWEST_PRIORITY)
            c.run(model, self._settings.handle, c.Callback(self._hear), None)
        except BaseException as failure:
            self._failure = failure
        _running.discard(self)
        self._has_ended = True
        self._events.put(None)

    def _hear(self, _: object, pointer: Any) -> bool:  # noqa: ANN401
        try:
            self._take(pointer.contents)
        except Exception as failure:  # ctypes would print it and go on
            self._interruption = self._interruption or failure
        return self._interruption is None

    def _take(self, raw: c.EventStruct) -> None:
        kind = KINDS[raw.kind] if raw.kind < len(KINDS) else ""
        if kind == "output":
            self._keep_output(raw)
            return
        values = json.loads(raw.json) if raw.json else {}
        if kind == "progress":
            values = {"done": raw.done, "total": raw.total}
            values["seconds"] = None if math.isnan(raw.seconds) else raw.seconds
        elif kind == "waiting":
            values["seconds"] = raw.seconds
        elif kind == "planned":
            self._is_planned = True
        elif kind == "result":
            self.results.append(values)
            if self.keeps_outputs is None:
                self.keeps_outputs, self._pieces = False, []
        elif kind == "done":
            self.done = values
        if kind and (kind != "text" or values) and self._interruption is None:
            is_heard = threading.Event()
            self._events.put((Event(kind, c.decode(raw.text), values), is_heard))
            while not is_heard.wait(0.1) and self._interruption is None:
                pass

    def _keep_output(self, raw: c.EventStruct) -> None:
        if self.keeps_outputs is not False:
            self._output_shape = (raw.total, raw.output.contents.shape())
            piece = np.ctypeslib.as_array(raw.values, (raw.done - raw.first,))
            self._pieces.append((raw.first, piece.copy()))

    # ---- On the caller's ----

    def _listen(self) -> None:
        while not self._has_ended and (posted := self._events.get()):
            event, is_heard = posted
            if self._interruption is None:
                self._display.take(event)
                answer = self._callback(event) if self._callback else None
                if answer is not None and not answer and not self._was_declined:
                    self._was_declined = True
                    c.fit_stop(self._settings.handle)
            is_heard.set()

    def _interrupt(self, cause: BaseException) -> None:
        """The library then saves and stops, and waits for no more events to be heard."""
        self._interruption = self._interruption or cause
        c.fit_stop(self._settings.handle)

    def _wait(self) -> None:
        while not self._has_ended:
            try:
                self._listen()
            except BaseException as interruption:
                # Before the plan there is nothing to save, so a second Ctrl-C need not wait.
                if self._interruption is not None and not self._is_planned:
                    raise
                self._interrupt(interruption)

    def stop_for_exit(self) -> None:
        self._interrupt(SystemExit())  # which ends the calling thread without a word
        if self._thread and self._is_planned:
            self._thread.join()

    def run(self, model: Path) -> Result:
        source = c.encode(model, "model")
        self._thread = threading.Thread(target=self._work, args=(source,), daemon=True)
        try:
            self._thread.start()
            self._wait()
        except BaseException as interruption:  # a job that nobody hears would keep its run folder
            self._interrupt(interruption)
            raise
        self._display.erase()
        was_stopped = isinstance(self._failure, Cancelled)
        if self._failure and not was_stopped:
            raise self._failure from self._interruption
        if self._interruption:
            raise self._interruption
        if self._failure and not self.done:
            raise self._failure
        return Result(**self.done)

    def outputs(self) -> Array | None:
        if not self._pieces:
            return None
        elements, shape = self._output_shape
        whole = np.empty(elements, np.float32)
        while self._pieces:
            first, piece = self._pieces.pop()
            whole[first : first + len(piece)] = piece
        return whole.reshape(shape)


_running: set[_Job] = set()
os.register_at_fork(after_in_child=_running.clear)  # their threads stay with the parent


@atexit.register
def _stop_running_jobs() -> None:
    """A job that a daemon thread waits for saves its work, before the process is taken apart."""
    for job in _running.copy():
        job.stop_for_exit()


def train(
    model: Path,
    data: Data,
    *,
    callback: Callback | None = None,
    progress: bool | None = None,
    **flags: object,
) -> Result:
    """Trains as `ebbtrain train` does, and resumes if the same call was stopped before.

    `data` is a path, a pair (samples, labels), or a mapping of arrays named as in an .npz.
    `callback` hears each Event, and returning False saves and stops. So does Ctrl-C, which then
    raises KeyboardInterrupt. `progress` shows lines and a bar, by default if there is a terminal.
    """
    settings = Settings(c.FOR_FIT, flags)
    settings.set_data(data)
    job = _Job(settings, callback, Display(progress))
    job.yields_priority = bool(flags.get("background"))
    return job.run(model)


def evaluate(
    model: Path,
    data: Data,
    *,
    callback: Callback | None = None,
    progress: bool | None = None,
    **flags: object,
) -> Result:
    """Scores as `ebbtrain eval` does. The result has `loss`, and perhaps `accuracy` or `map`."""
    settings = Settings(c.FOR_EVAL, flags)
    settings.set_data(data)
    return _Job(settings, callback, Display(progress, repeats_notes=False)).run(model)


def predict(
    model: Path,
    data: Data | None = None,
    *,
    outputs: bool | None = None,
    callback: Callback | None = None,
    progress: bool | None = None,
    **flags: object,
) -> Result:
    """Predicts as `ebbtrain predict` does.

    The result's `predictions` has a dictionary for each sample whose class or boxes can be told.
    Its `outputs` is the model's first output for all samples, which lies outside the budget. By
    default it is kept for arrays, and wherever there are no predictions; never with `out`.
    """
    settings = Settings(c.FOR_PREDICT, flags)
    is_arrays = data is not None and settings.set_data(data)
    job = _Job(settings, callback, Display(progress, repeats_notes=False))
    job.keeps_outputs = True if outputs is None and is_arrays else outputs
    result = job.run(model)
    result.predictions, result.outputs = job.results, job.outputs()
    return result


def generate(
    model: Path,
    prompt: str | None = None,
    *,
    callback: Callback | None = None,
    progress: bool | None = None,
    **flags: object,
) -> Result:
    """Answers as `ebbtrain generate` does. The result has `text`, which events also stream.

    With `data`, a file of prompts, the result's `answers` has a dictionary for each.
    """
    settings = Settings(c.FOR_GENERATE, {"prompt": prompt, **flags})
    job = _Job(settings, callback, Display(progress))
    result = job.run(model)
    result.answers = job.results
    return result
