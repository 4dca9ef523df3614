"""Trainers that take single steps in turn. Each is stopped while another runs."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from driver import CommandError

Event = dict[str, Any]


def json_event(line: str) -> Event | None:
    return dict(json.loads(line)) if line.startswith('{"event"') else None


def progress_event(line: str) -> Event | None:
    """llama-finetune draws its progress bar again after each step."""
    return {"event": "step"} if line.startswith("train: [") else None


class Trainer:
    """A process that starts at its first turn. Use it in a `with`, which ends it."""

    def __init__(
        self, name: str, command: list[str], parse: Callable[[str], Event | None] = json_event
    ) -> None:
        self.name, self.command, self.parse = name, command, parse
        self.seconds: list[float] = []
        self.steps: list[Event] = []
        self.peak_rss_bytes = 0
        self._process: subprocess.Popen[bytes] | None = None
        self._unread = b""
        self._messages = b""

    def __enter__(self) -> "Trainer":
        self._errors = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            with self._process:
                self._process.kill()
        self._errors.close()

    def _resume(self) -> subprocess.Popen[bytes]:
        if self._process:
            self._process.send_signal(signal.SIGCONT)
        else:
            errors = self._errors if self.parse is json_event else subprocess.STDOUT
            self._process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
            )
        return self._process

    def _next_line(self, process: subprocess.Popen[bytes]) -> str:
        assert process.stdout
        while not re.search(b"[\r\n]", self._unread):
            more = os.read(process.stdout.fileno(), 1 << 16)
            if not more:
                self._errors.seek(0)
                messages = (self._messages + self._errors.read()).decode(errors="replace")
                raise CommandError(self.command, process.wait(), messages)
            self._unread += more
            self._messages = (self._messages + more)[-2000:]
        line, self._unread = re.split(b"[\r\n]", self._unread, maxsplit=1)
        return line.decode(errors="replace")

    def run_until(self, kind: str) -> Event:
        process = self._resume()
        while not (event := self.parse(self._next_line(process))) or event["event"] != kind:
            pass
        process.send_signal(signal.SIGSTOP)
        if process.poll() is None:
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            self.peak_rss_bytes = int(peak[1]) << 10 if peak else self.peak_rss_bytes
        return event

    def step(self) -> None:
        """Timed from outside, so that all that it does between two steps counts too."""
        start = time.perf_counter()
        self.steps.append(self.run_until("step"))
        self.seconds.append(time.perf_counter() - start)

    @property
    def losses(self) -> list[float]:
        return [step["loss"] for step in self.steps]
