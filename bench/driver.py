"""What the benchmarks' drivers share: their common flags, and running commands."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NoReturn


class CommandError(Exception):
    def __init__(self, command: list[str], status: int, messages: str = "") -> None:
        super().__init__(f"{shlex.join(command)} gave {status}:\n{messages}")
        self.status = status


def output_of(
    command: list[str], cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> str:
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    if result.returncode:
        raise CommandError(command, result.returncode, result.stderr)
    return result.stdout


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


class Parser(argparse.ArgumentParser):
    """Flags that a benchmark's script passes, such as the program to run, are not in its help."""

    def __init__(self, script: str, description: str | None, program: str = "--command") -> None:
        super().__init__(prog=f"bench/{script}", description=description)
        self.add_argument(program, required=True, type=os.path.abspath, help=argparse.SUPPRESS)

    def add_names(self, kind: str, known: Collection[str], default: str = "all") -> None:
        """Any number of `known`, as the option `kind` in the plural."""

        def checked(name: str) -> str:
            if name not in known:
                raise argparse.ArgumentTypeError(f"unknown {kind} {name}")
            return name

        listed = f"{', '.join(known)} (default: {default})"
        self.add_argument(f"{kind}s", nargs="*", type=checked, help=listed)

    def add_threads(self) -> None:
        self.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))

    def add_work_dir(self) -> None:
        self.add_argument("--work-dir", required=True, type=Path, help=argparse.SUPPRESS)


def scratch_in(work_dir: Path) -> tempfile.TemporaryDirectory[str]:
    work_dir.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=work_dir)


def exit_with(main: Callable[[], int]) -> NoReturn:
    try:
        sys.exit(main())
    except CommandError as error:
        sys.exit(str(error))
