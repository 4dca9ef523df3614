"""What the parts of the planning benchmark share: the models, the storage, and the command."""

import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from driver import CommandError, output_of

MIB = 1 << 20
NO_PLAN = 3
ROOMY = "--budget 64G --no-paging --no-remat"

Answer = dict[str, Any]

# Tiles are fixed and the search is off, so that every solver and budget has the same tasks.
PLANNED = {
    "resnet18": "--batch 32 --momentum 0.9 --tile 4M",
    "resnet50": "--batch 16 --momentum 0.9 --tile 4M",
    "vgg16": "--batch 8 --momentum 0.9 --tile 8M",
    "unet": "--batch 4 --momentum 0.9 --tile 4M",
    "bert-base": "--batch 8 --optimizer adamw --tile 8M",
}
EXECUTED = {
    "resnet18": "--batch 16 --momentum 0.9 --tile 2M",
    "resnet50": "--batch 4 --momentum 0.9 --tile 2M",
    "vgg16": "--batch 2 --optimizer sgd --tile 8M",
    "unet": "--batch 1 --momentum 0.9 --tile 2M",
    "bert-base": "--batch 2 --optimizer sgd --tile 4M",
}


def priced(plan: Answer, key: str) -> float:
    """The figure that the planner minimizes: each halving of a step's writes is worth 1% of it."""
    return float(plan[key] * (1 + 0.01 * math.log2(1 + plan["paged_out_bytes"] / MIB)))


@dataclass(frozen=True)
class Storage:
    """A Pi 5's, sped up by as much as a desktop core outruns the Pi's. So is its power a Pi 5's."""

    name: str
    bytes_per_second: float
    latency_seconds: float
    watts: str


SD = Storage("SD", 300e6, 100e-6, "3,12.7,0.15")
NVME = Storage("NVMe", 1500e6, 25e-6, "3,12.7,2")


@dataclass(frozen=True)
class Bench:
    command: str
    folder: Path
    threads: int


class Model:
    """A zoo model with its flags, profiled on this machine."""

    def __init__(self, bench: Bench, name: str, flags: str) -> None:
        self.bench, self.name, self.flags = bench, name, flags
        print(f"Profiling {name}", file=sys.stderr)
        self.roomy = self.require("plan", ROOMY)
        # A plan that pages adds the storage to the profile.
        self.require("plan", f"--budget {self.budget(0.5)} --solver lru")

    def __str__(self) -> str:
        return f"`zoo:{self.name} {self.flags}`"

    def budget(self, share_of_peak: float) -> str:
        return f"{round(self.roomy['ram_bytes'] * share_of_peak / MIB)}M"

    def profile(self, storage: Storage | None) -> Path:
        return self.bench.folder / f"{self.name}-{storage.name if storage else 'measured'}.json"

    def add_storage(self, storage: Storage) -> None:
        """Copies the measured profile, with other storage in place of this machine's."""
        profile = json.loads(self.profile(None).read_text())
        for entry in profile["storage"]:
            for direction in ("read", "write"):
                entry[f"{direction}_latency_seconds"] = storage.latency_seconds
                entry[f"{direction}_bytes_per_second"] = [storage.bytes_per_second] * 3
        self.profile(storage).write_text(json.dumps(profile))

    def attempt(self, verb: str, flags: str, storage: Storage | None = None) -> Answer | None:
        """The last line of JSON, or None if there is no plan."""
        words = [self.bench.command, verb, f"zoo:{self.name}", "--json", "--search", "off"]
        words += ["--threads", str(self.bench.threads), "--max-writes", "unlimited"]
        words += ["--page-dir", str(self.bench.folder), "--profile", str(self.profile(storage))]
        words += ["--power", storage.watts] if storage else []
        words += f"{self.flags} {flags}".split()
        try:
            answer: Answer = json.loads(output_of(words).splitlines()[-1])
        except CommandError as error:
            if error.status == NO_PLAN:
                return None
            raise
        return answer

    def require(self, verb: str, flags: str, storage: Storage | None = None) -> Answer:
        answer = self.attempt(verb, flags, storage)
        if answer is None:
            sys.exit(f"{self} has no plan with {flags}")
        return answer
