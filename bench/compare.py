"""What the benchmarks share: timed runs of a trainer, and tables."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from driver import output_of

LOSS_TOLERANCE = 1e-4
MIB = 1 << 20


@dataclass(frozen=True)
class Round:
    step_seconds: float
    losses: list[float]
    peak_rss_bytes: int
    done: dict[str, Any]  # the last JSON line
    written_bytes: int = 0  # by the kernel's count

    @property
    def first_loss(self) -> float:
        return self.losses[0]

    @property
    def last_loss(self) -> float:
        return self.losses[-1]


@dataclass
class Contender:
    name: str
    command: list[str]
    rounds: list[Round] = field(default_factory=list)
    warmup_steps: int = 1

    def run(self, folder: Path) -> None:
        rss_file = folder / "peak_rss_kib"
        timed = ["/usr/bin/time", "--format=%M %O", f"--output={rss_file}", *self.command]
        *events, done = map(json.loads, output_of(timed).splitlines())
        steps = [event for event in events if event["event"] == "step"]
        seconds = median(step["seconds"] for step in steps[self.warmup_steps :])
        peak_rss_kib, written_sectors = map(int, rss_file.read_text().split())
        losses = [step["loss"] for step in steps]
        self.rounds.append(Round(seconds, losses, peak_rss_kib << 10, done, written_sectors * 512))

    @property
    def step_seconds(self) -> float:
        return median(each.step_seconds for each in self.rounds)

    def ratios_to(self, other: "Contender") -> list[float]:
        pairs = zip(self.rounds, other.rounds, strict=True)
        return [ours.step_seconds / theirs.step_seconds for ours, theirs in pairs]

    def ratio_to(self, other: "Contender") -> float:
        return median(self.ratios_to(other))


def print_markdown(rows: list[dict[str, str]]) -> None:
    widths = {key: max(len(key), *(len(row.get(key, "")) for row in rows)) for key in rows[-1]}
    rule = {key: "-" * width for key, width in widths.items()}
    for row in [{key: key for key in widths}, rule, *rows]:
        print("|", " | ".join(row.get(key, "").ljust(widths[key]) for key in widths), "|")
