"""How fast a crowded ebbtraind answers `status`, and what an idle one costs."""

import argparse
import json
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from driver import Parser, exit_with, scratch_in

TARGET_SECONDS = 0.05
TARGET_RSS_KIB = 5 * 1024
ENDLESS_JOB = ["zoo:resnet18", "--data=synthetic", "--steps=1000000000", "--batch=2", "--threads=1"]


def send(path: Path, **request: object) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    connection.sendall(json.dumps({"version": 1, **request}).encode() + b"\n")
    return connection


def receive(connection: socket.socket) -> dict[str, Any]:
    with connection.makefile("rb") as lines:
        reply: dict[str, Any] = json.loads(lines.readline())
    if not reply["ok"]:
        sys.exit(f"The daemon refused: {reply['error']}")
    return reply


def ask(path: Path, **request: object) -> dict[str, Any]:
    with send(path, **request) as connection:
        return receive(connection)


def submit(path: Path, name: str) -> None:
    with send(path, op="submit", name=name, args=ENDLESS_JOB) as connection:
        receive(connection)
        connection.sendall(b'{"end":true}\n')
        receive(connection)


def time_burst(path: Path, requests: list[dict[str, Any]]) -> list[float]:
    """All clients ask at once. A time runs from before the connection to after the answer."""
    seconds = []
    with selectors.DefaultSelector() as selector:
        for request in requests:
            start = time.perf_counter()
            connection = send(path, **request)
            selector.register(connection, selectors.EVENT_READ, (connection, start))
        while selector.get_map():
            for key, _ in selector.select():
                connection, start = key.data
                receive(connection)
                seconds.append(time.perf_counter() - start)
                selector.unregister(connection)
                connection.close()
    return seconds


def process_figure(pid: int, key: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key + ":"))


def report_idle(title: str, pid: int, seconds: float) -> bool:
    time.sleep(1)
    before = process_figure(pid, "voluntary_ctxt_switches")
    time.sleep(seconds)
    wakeups = process_figure(pid, "voluntary_ctxt_switches") - before
    rss = process_figure(pid, "VmRSS")
    print(f"Idle, {title}: {rss / 1024:.1f} MiB, {wakeups} wake-ups in {seconds:g} s")
    return rss < TARGET_RSS_KIB and wakeups == 0


def report_status(path: Path, options: argparse.Namespace) -> bool:
    met = True
    counts = ask(path, op="status")["daemon"]["counts"]
    print(f"{counts['running']} job running, {counts['queued']} queued")
    for title, with_id in (("the daemon", False), ("a job", True)):
        requests = [
            {"op": "status", **({"id": 1 + i * options.jobs // options.clients} if with_id else {})}
            for i in range(options.clients)
        ]
        seconds = [each for _ in range(options.rounds) for each in time_burst(path, requests)]
        print(
            f"status of {title}, {options.clients} clients at once: "
            f"median {statistics.median(seconds) * 1e3:.1f} ms, worst {max(seconds) * 1e3:.1f} ms"
        )
        met &= max(seconds) <= TARGET_SECONDS
    return met


def measure(path: Path, pid: int, options: argparse.Namespace) -> bool:
    met = report_idle("no jobs", pid, options.idle_seconds)
    for number in range(options.jobs + 1):
        submit(path, f"job {number}")
    met &= report_status(path, options)
    for number in range(options.jobs + 1, 0, -1):
        ask(path, op="pause", id=number)
    return report_idle(f"{options.jobs + 1} paused jobs", pid, options.idle_seconds) and met


def main() -> int:
    parser = Parser("daemon", __doc__, program="--daemon")
    parser.add_work_dir()
    parser.add_argument("--clients", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1000, help="queued behind one that runs")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--idle-seconds", type=float, default=10)
    options = parser.parse_args()

    # A socket's path is short, and the state belongs on a real disk.
    with (
        tempfile.TemporaryDirectory() as near,
        scratch_in(options.work_dir) as state,
        Path(near, "log").open("w") as log,
    ):
        path, config = Path(near, "socket"), Path(near, "config.json")
        config.write_text('{"version": 1}')
        words = [options.daemon, "--state-dir", state, "--socket", path, "--config", config]
        daemon = subprocess.Popen(words, stderr=log)
        try:
            while "ready" not in Path(log.name).read_text():
                if daemon.poll() is not None:
                    sys.exit(Path(log.name).read_text())
                time.sleep(0.01)
            met = measure(path, daemon.pid, options)
        finally:
            daemon.terminate()
            daemon.wait()
    print("Within" if met else "NOT within", "the targets: 50 ms, 5 MiB and no wake-ups")
    return 0 if met else 1


if __name__ == "__main__":
    exit_with(main)
