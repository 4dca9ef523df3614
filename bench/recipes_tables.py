"""Two made-up tables, trained with no flag but --label and with a sweep of tuned flags."""

import json
import math
import os
import random
from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from driver import output_of

MOST_BEHIND = 0.05
ROWS = 6000
TABLES = {"log": "state", "regression": "hpa"}  # and their labels


def log_rows(chance: random.Random) -> Iterator[str]:
    """A motor's states last a while. A worn one differs from a busy one only in how it shakes."""
    yield "time,current,shake,celsius,state"
    states = {"idle": (1.0, 0.05), "busy": (3.0, 0.2), "worn": (3.0, 0.45)}
    time = 0
    while time < ROWS:
        for state in ("idle", "busy", "idle", "busy", "worn"):
            current, shake = states[state]
            for _ in range(chance.randint(80, 240)):
                readings = chance.gauss(current, 0.6), chance.gauss(0, shake), chance.gauss(40, 2)
                yield f"{time},{','.join(f'{value:.4f}' for value in readings)},{state}"
                time += 1


def regression_rows(chance: random.Random) -> Iterator[str]:
    """Air pressure, which stays within a few parts in a thousand of its mean."""
    yield "celsius,humidity,metres,hpa"
    for _ in range(ROWS // 2):
        celsius, humidity = chance.gauss(20, 6), chance.uniform(20, 90)
        metres = chance.uniform(0, 60)
        hpa = 1013 - 0.12 * metres + 2 * math.sin(celsius / 5) * humidity / 55
        yield f"{celsius:.2f},{humidity:.1f},{metres:.1f},{chance.gauss(hpa, 0.3):.3f}"


def tuned_flags(name: str) -> Iterator[str]:
    """Each has a rate and a length, so no recipe applies, and trains on all rows."""
    if name == "log":
        others = [f"--window {rows} --stride 2 --class-weights balanced" for rows in (8, 16, 32)]
    else:
        others = [f"--label-scale 1009.4/2.5 --batch {batch}" for batch in (32, 128)]
    for other, rate, epochs in product(others, (0.001, 0.01), (20, 100)):
        yield f"{other} --lr {rate} --epochs {epochs} --lr-schedule cosine"


def compare_table(options: Namespace, folder: Path) -> tuple[dict[str, str], bool]:
    is_log = folder.name == "log"
    folder.mkdir()
    for seed, part in enumerate(("train", "test")):
        rows = (log_rows if is_log else regression_rows)(random.Random(seed))
        (folder / f"{part}.csv").write_text("\n".join(rows) + "\n")

    def last_line(words: str) -> str:
        shared = f"--label {TABLES[folder.name]} --threads 1 --cache-dir cache --json"
        command = [options.command, *words.split(), *shared.split()]
        places = {"XDG_STATE_HOME": str(folder / "state")}
        return output_of(command, folder, os.environ | places).splitlines()[-1]

    def score(flags: str) -> float:
        last_line(f"train zoo:mlp --data train.csv --out model.onnx {flags}")
        scores = json.loads(last_line("eval model.onnx --data test.csv"))
        return float(scores["balanced_accuracy"] if is_log else math.sqrt(scores["loss"]))

    ours = score("")
    best, flags = (max if is_log else min)((score(f), f) for f in tuned_flags(folder.name))
    row = {
        "Table": folder.name,
        "Score": "balanced accuracy" if is_log else "root mean squared error",
        "No flags": f"{ours:.4f}",
        "Tuned": f"{best:.4f}",
        "Its flags": flags,
    }
    return row, (1 - ours / best if is_log else ours / best - 1) <= MOST_BEHIND
