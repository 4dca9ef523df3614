"""Trains exports of small models for three steps, and compares them with their own frameworks."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from checks import (
    CommandError,
    Faults,
    Run,
    check_other_classes,
    check_training,
    check_weights_by_value,
)
from exceptions import INVALID_EXPORTS, REFUSALS
from reference import Reference

Trial = Callable[[Run, Reference], Faults]


def by_value(run: Run, reference: Reference) -> Faults:
    yield from check_training(run, reference)
    yield from check_weights_by_value(run, reference)


def trials_of(case: Path) -> Iterator[tuple[str, Trial]]:
    framework, model, *_ = case.name.split("-")
    if Reference.load(case).loss == "cross-entropy" and case.name not in INVALID_EXPORTS:
        yield "classes", check_other_classes
    if framework != "torch":
        yield "all", by_value
        return
    import checks_torch  # PyTorch and its libraries take seconds to import.

    yield "all", check_training
    yield "safetensors", checks_torch.check_safetensors
    if model in checks_torch.NEW_HEADS:
        yield "head", checks_torch.check_new_head
    for number, flags in enumerate(checks_torch.ADAPTERS.get(model, []), 1):
        yield f"lora{number}", partial(checks_torch.check_adapter, flags=flags)


def faults_of(trial: Trial, run: Run) -> list[str]:
    title = Path(run.case.name, run.name)
    refusal = next((words for glob, words in REFUSALS.items() if title.match(glob)), None)
    faults: list[str] = []
    try:
        faults += trial(run, Reference.load(run.case))
    except CommandError as error:
        refused = refusal is not None and error.status == 2 and refusal in error.message
        return faults if refused else [*faults, str(error)]
    except Exception as error:  # A library that cannot load a result fails this trial alone.
        faults.append(repr(error))
    return [*faults, f"should be refused with '{refusal}'"] if refusal else faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path)
    parser.add_argument("cases", type=Path)
    parser.add_argument("globs", nargs="+")
    options = parser.parse_args()
    os.environ["XDG_CACHE_HOME"] = str(options.cases.resolve() / "cache")
    cases = [path.parent for path in sorted(options.cases.glob("*/reference.npz"))]
    count = failures = 0
    for case in (case for case in cases if any(map(case.match, options.globs))):
        for name, trial in trials_of(case):
            faults = faults_of(trial, Run(options.command.resolve(), case, name))
            print(f"{'FAIL' if faults else 'ok':5}{case.name}/{name}", *faults, sep="\n       ")
            count += 1
            failures += bool(faults)
    print(f"{count - failures} of {count} trials passed. Each has its commands and files in")
    print(options.cases)
    return int(failures > 0 or count == 0)


if __name__ == "__main__":
    sys.exit(main())
