"""What people see of a job: its lines and a bar in a terminal, and else records in the log."""

import logging
import shutil
import sys
import time
from collections import deque
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._jobs import Event

LOG = logging.getLogger("ebbtrain")
BAR_WIDTH = 20
SECONDS_BETWEEN_BARS = 0.1

_recent_notes: deque[str] = deque(maxlen=100)


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


class Display:
    def __init__(self, shows: bool | None, *, repeats_notes: bool = True) -> None:
        self._repeats_notes = repeats_notes
        self._shows = sys.stderr is not None and (sys.stderr.isatty() if shows is None else shows)
        self._starts: dict[str, tuple[float, int]] = {}  # by kind of work: when, and how far on
        self._done: dict[str, int] = {}  # work starts anew when its count does not rise
        self._drawn_at = 0.0
        self._drawn_width = 0
        self._loss = ""

    def take(self, event: "Event") -> None:
        if event.kind in ("note", "info", "summary"):
            self._line(event)
        elif event.kind == "step" and event.values.get("loss") is not None:
            self._loss = f"  loss {event.values['loss']:.4f}"
        elif event.kind == "progress" and self._shows:
            self._bar(event.text, **event.values)
        elif event.kind == "waiting" and self._shows:
            self._draw(f"waiting {_duration(event.values['seconds'])} for the write allowance")

    def _line(self, event: "Event") -> None:
        is_note = event.kind == "note"
        if is_note and not self._repeats_notes:
            if event.text in _recent_notes:
                return
            _recent_notes.append(event.text)
        if self._shows:
            self.erase()
            print(f"note: {event.text}" if is_note else event.text, file=sys.stderr)
        else:
            LOG.log(logging.WARNING if is_note else logging.INFO, "%s", event.text)

    def _bar(self, work: str, done: int, total: int, seconds: float | None) -> None:
        now = time.monotonic()
        if done <= self._done.get(work, done):
            self._starts[work] = now, done
        self._done[work] = done
        if not total or (done < total and now - self._drawn_at < SECONDS_BETWEEN_BARS):
            return
        began, first = self._starts[work]
        filled = BAR_WIDTH * min(done, total) // total
        text = f"{work} [{'#' * filled:<{BAR_WIDTH}}] {done}/{total}"
        text += self._loss if work == "step" else ""
        if first < done < total:
            if seconds is None:
                seconds = (now - began) / (done - first) * (total - done)
            text += f"  {_duration(seconds)} left"
        self._draw(text)

    def _draw(self, text: str) -> None:
        text = text[: shutil.get_terminal_size().columns - 1]
        print(f"\r{text:<{self._drawn_width}}", end="", file=sys.stderr, flush=True)
        self._drawn_at, self._drawn_width = time.monotonic(), len(text)

    def erase(self) -> None:
        if self._drawn_width:
            print(f"\r{'':<{self._drawn_width}}\r", end="", file=sys.stderr, flush=True)
        self._drawn_width = 0
