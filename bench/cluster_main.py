"""Two ranks on a shaped veth link. bench/cluster starts it in a network namespace of its own."""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

ADDRESSES = ("192.0.2.1", "192.0.2.2")
NETWORK = "192.0.2.0/24"
WORKLOADS = {
    "resnet18": "zoo:resnet18 --batch 32 --steps 7",
    "bert-base": "zoo:bert-base,length=128 --batch 16 --steps 3",
    "small": "zoo:bert-base,layers=2,width=256,heads=4,vocabulary=2000 --batch 16 --steps 7",
}
# The bucket must hold a large segment and a timer's tick, and should hide nothing more.
SHAPES = {"1gbit": "burst 128kb latency 50ms", "1mbit": "burst 4kb latency 2s"}
LOSS_TOLERANCE = 1e-3


@dataclass
class Result:
    seconds: float
    predicted_seconds: float
    first_loss: float
    boards: list[str]

    @property
    def error(self) -> float:
        return self.predicted_seconds / self.seconds - 1


def run(line: str) -> None:
    subprocess.run(line.split(), check=True)


@contextlib.contextmanager
def far_board() -> Iterator[str]:
    """Gives the words that run a command on the other end of the link."""
    if [name for _, name in socket.if_nameindex() if name != "lo" and is_up(name)]:
        sys.exit("This needs an empty network namespace: run bench/cluster.")
    holder = ["unshare", "--net", "--uts", "sh", "-c", "hostname far && echo && exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        if not (child.stdout and child.stdout.readline()):
            sys.exit("Cannot make a second network namespace.")
        enter = f"nsenter --target {child.pid} --net --uts"
        socket.sethostname("near")
        run(f"ip link add name wire type veth peer name wire netns {child.pid}")
        for there, address in zip(("", enter), ADDRESSES, strict=True):
            run(f"{there} ip address add {address}/24 dev wire")
            run(f"{there} ip link set dev wire up")
            run(f"{there} ip link set dev lo up")
        yield enter


def is_up(interface: str) -> bool:
    words = ["ip", "link", "show", "dev", interface, "up"]
    return bool(subprocess.run(words, capture_output=True, check=True).stdout)


@contextlib.contextmanager
def rival_on(core: int) -> Iterator[None]:
    """Halves a rank's speed: the scheduler shares its core evenly with a busy loop."""
    with subprocess.Popen(["taskset", "-c", str(core), "sh", "-c", "while :; do :; done"]) as child:
        try:
            yield
        finally:
            child.kill()


class Bench:
    def __init__(self, command: str, folder: Path, enter: str) -> None:
        self.command, self.folder, self.enter = command, folder, enter
        self.cores = sorted(os.sched_getaffinity(0))[:2]
        self.agent = folder / "agent"  # in place of ssh
        self.agent.write_text(f'#!/bin/sh\nshift\nexec {enter} sh -c "$*"\n')
        self.agent.chmod(0o755)

    def shape(self, rate: str) -> None:
        for there in ("", self.enter):
            run(f"{there} tc qdisc replace dev wire root tbf rate {rate} {SHAPES[rate]}")

    def rank(self, number: int, profile: str, flags: str) -> list[str]:
        """Each board, at each speed, has a profile of its own."""
        cache = f"XDG_CACHE_HOME={self.folder / profile}"
        train = f"train {flags} --data synthetic --threads 1 --json"
        return [
            "env",
            cache,
            "taskset",
            "-c",
            str(self.cores[number]),
            self.command,
            *train.split(),
        ]

    def alone(self, flags: str) -> Result:
        return measure(self.rank(0, "near", flags))

    def together(self, flags: str, far_profile: str = "far") -> Result:
        launcher = (
            f"mpirun --allow-run-as-root --bind-to none --mca plm_rsh_agent {self.agent} "
            f"--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include {NETWORK} "
            f"--mca oob_tcp_if_include {NETWORK}"
        )
        flags += " --cluster"
        near = ["--host", ADDRESSES[0], "-n", "1", *self.rank(0, "near", flags)]
        far = ["--host", ADDRESSES[1], "-n", "1", *self.rank(1, far_profile, flags)]
        return measure([*launcher.split(), *near, ":", *far])


def measure(words: list[str]) -> Result:
    done = subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        sys.exit(f"{' '.join(words)} gave {done.returncode}:\n{done.stderr}")
    *steps, last = map(json.loads, done.stdout.splitlines())
    boards = [line[9:] for line in done.stderr.splitlines() if line[9:].startswith("board ")]
    # The first step also faults its memory in.
    seconds = statistics.median(step["seconds"] for step in steps[1:])
    result = Result(seconds, last["predicted_step_seconds"], steps[0]["loss"], boards)
    print(f"{result.seconds:.3f} s, predicted {result.predicted_seconds:.3f} s", file=sys.stderr)
    print("".join(f"    {board}\n" for board in boards), end="", file=sys.stderr)
    return result


def report(name: str, what: str, measured: str, target: str, is_met: bool) -> bool:
    print(f"| {name} | {what} | {measured} | {target} | {'yes' if is_met else 'NO'} |", flush=True)
    return is_met


def take_turns(
    rounds: int, slow: Callable[[], Result], fast: Callable[[], Result]
) -> list[tuple[Result, Result]]:
    """The two run back to back in each round, and swap places from one round to the next."""
    pairs = []
    for number in range(rounds):
        first, second = (slow(), fast()) if number % 2 == 0 else (fast(), slow())
        if abs(first.first_loss - second.first_loss) > LOSS_TOLERANCE:
            sys.exit(f"The losses differ: {first.first_loss} and {second.first_loss}.")
        pairs.append((first, second) if number % 2 == 0 else (second, first))
    return pairs


def report_gain(name: str, what: str, pairs: list[tuple[Result, Result]], target: float) -> bool:
    gains = [slow.seconds / fast.seconds for slow, fast in pairs]
    before, after = (statistics.median(pair[side].seconds for pair in pairs) for side in (0, 1))
    gain = statistics.median(gains)
    measured = f"{gain:.2f}x ({min(gains):.2f}-{max(gains):.2f}; {before:.2f} s to {after:.2f} s)"
    return report(name, what, measured, f"{target}x", gain >= target)


def report_prediction(name: str, what: str, results: list[Result]) -> bool:
    errors = [result.error for result in results]
    error = statistics.median(errors)
    measured = f"{error:+.0%} ({min(errors):+.0%} to {max(errors):+.0%})"
    return report(name, f"prediction, {what}", measured, "15%", abs(error) <= 0.15)


def compare(bench: Bench, name: str, rounds: int, extra_flags: str) -> bool:
    flags = WORKLOADS[name]
    planned = f"{flags} {extra_flags}"
    bench.shape("1gbit")
    alike = take_turns(rounds, lambda: bench.alone(flags), lambda: bench.together(planned))
    with rival_on(bench.cores[1]):
        unlike = take_turns(
            rounds,
            lambda: bench.together(f"{flags} --layout data", "slow"),
            lambda: bench.together(planned, "slow"),
        )
    bench.shape("1mbit")
    starved = bench.together(flags)
    used = sum("left out" not in board for board in starved.boards)
    return all(
        [
            report_gain(name, "two ranks against one", alike, 1.6),
            report_gain(name, "half speed: the plan against equal shares", unlike, 1.2),
            report(name, "boards used at 1 Mbit/s", str(used), "1", used == 1),
            report_prediction(name, "1 Gbit/s", [two for _, two in alike]),
            report_prediction(name, "half speed", [plan for _, plan in unlike]),
            report_prediction(name, "1 Mbit/s", [starved]),
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--flags", default="", help="for the planned runs, such as a --layout")
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}")
    arguments = parser.parse_args()
    names = arguments.workloads or ["resnet18", "bert-base"]
    if set(names) - set(WORKLOADS) or len(os.sched_getaffinity(0)) < 2:
        parser.error(f"it needs two cores, and the workloads are {', '.join(WORKLOADS)}")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, far_board() as enter:
        bench = Bench(arguments.command, Path(folder), enter)
        print("| Model | What | Measured | Target | Met |\n|---|---|---|---|---|")
        met = [compare(bench, name, arguments.rounds, arguments.flags) for name in names]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
