"""Two ranks on a shaped veth link. bench/cluster starts it in a network namespace of its own."""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ADDRESSES = ("192.0.2.1", "192.0.2.2")
NETWORK = "192.0.2.0/24"
WORKLOADS = {
    "resnet18": "zoo:resnet18 --batch 32",
    "bert-base": "zoo:bert-base,length=128 --batch 16",
    "small": "zoo:bert-base,layers=2,width=256,heads=4,vocabulary=2000,length=64 --batch 16",
}
# The bucket must hold a large segment and a timer's tick, and should hide nothing more.
SHAPES = {"1gbit": "burst 128kb latency 50ms", "1mbit": "burst 4kb latency 2s"}


@dataclass
class Result:
    seconds: float
    predicted_seconds: float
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
    def __init__(self, command: str, steps: int, folder: Path, enter: str) -> None:
        self.command, self.steps, self.folder, self.enter = command, steps, folder, enter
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
        train = f"train {flags} --data synthetic --threads 1 --steps {self.steps} --json"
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
    last = json.loads(done.stdout.splitlines()[-1])
    boards = [line[9:] for line in done.stderr.splitlines() if line[9:].startswith("board ")]
    result = Result(last["step_seconds"], last["predicted_step_seconds"], boards)
    print(f"{result.seconds:.3f} s, predicted {result.predicted_seconds:.3f} s", file=sys.stderr)
    print("".join(f"    {board}\n" for board in boards), end="", file=sys.stderr)
    return result


def report(name: str, what: str, measured: str, target: str, is_met: bool) -> bool:
    print(f"| {name} | {what} | {measured} | {target} | {'yes' if is_met else 'NO'} |", flush=True)
    return is_met


def report_gain(name: str, what: str, slow: Result, fast: Result, target: float) -> bool:
    gain = slow.seconds / fast.seconds
    measured = f"{gain:.2f}x ({slow.seconds:.2f} s to {fast.seconds:.2f} s)"
    return report(name, what, measured, f"{target}x", gain >= target)


def compare(bench: Bench, name: str, extra_flags: str) -> bool:
    flags = WORKLOADS[name]
    bench.shape("1gbit")
    one, two = bench.alone(flags), bench.together(f"{flags} {extra_flags}")
    met = [report_gain(name, "two ranks against one", one, two, 1.6)]
    with rival_on(bench.cores[1]):
        equal = bench.together(f"{flags} --layout data", "slow")
        planned = bench.together(f"{flags} {extra_flags}", "slow")
    met.append(report_gain(name, "half speed: the plan against equal shares", equal, planned, 1.2))
    bench.shape("1mbit")
    starved = bench.together(flags)
    used = sum("left out" not in board for board in starved.boards)
    met.append(report(name, "boards used at 1 Mbit/s", str(used), "1", used == 1))
    for what, result in {"1 Gbit/s": two, "half speed": planned, "1 Mbit/s": starved}.items():
        error = result.error
        met.append(report(name, f"prediction, {what}", f"{error:+.0%}", "15%", abs(error) <= 0.15))
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", required=True)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--flags", default="", help="for the planned runs, such as a --layout")
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}")
    arguments = parser.parse_args()
    names = arguments.workloads or ["resnet18", "bert-base"]
    if set(names) - set(WORKLOADS) or len(os.sched_getaffinity(0)) < 2:
        parser.error(f"it needs two cores, and the workloads are {', '.join(WORKLOADS)}")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, far_board() as enter:
        bench = Bench(arguments.command, arguments.steps, Path(folder), enter)
        print("| Model | What | Measured | Target | Met |\n|---|---|---|---|---|")
        met = [compare(bench, name, arguments.flags) for name in names]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
