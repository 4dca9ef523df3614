"""The default recipes beside sweeps of tuned settings, and the cost of a head's epochs."""

import hashlib
import json
import os
from argparse import Namespace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from compare import MIB, print_markdown
from driver import Parser, exit_with, output_of, positive, scratch_in
from recipes_data import STAMPS, write_set
from recipes_head import time_head
from recipes_tables import TABLES, compare_table

SIZES = {"things": 128, "clothes": 64, "cells": 64}  # the last two have tiny photos
MODELS = {"resnet18": "timm/resnet18.a1_in1k", "mobilenet": "timm/mobilenetv3_small_100.lamb_in1k"}
MOST_POINTS_BEHIND = 2


def run_ebbtrain(options: Namespace, model: str, folder: Path) -> tuple[float, dict[str, Any]]:
    def last_line(*words: str) -> dict[str, Any]:
        limits = ["--budget", "256M", "--threads", str(options.threads), "--json"]
        places = {"XDG_STATE_HOME": str(folder / f"state-{model}")}  # a full day's allowance
        command = [options.command, *words, *limits, "--cache-dir", "cache"]
        return dict(json.loads(output_of(command, folder, os.environ | places).splitlines()[-1]))

    done = last_line(
        "train", f"hf:{MODELS[model]}", "--data", "train", "--max-writes", "8G",
        "--out", f"{model}.onnx", "--image-size", str(options.size or SIZES[folder.name]),
    )  # fmt: skip
    return last_line("eval", f"{model}.onnx", "--data", "test")["balanced_accuracy"], done


def run_sweep(options: Namespace, model: str, folder: Path) -> tuple[float, str]:
    """Its scores do not depend on ebbtrain, so they are kept while all else is the same."""
    size = options.size or SIZES[folder.name]
    digest = hashlib.sha256(f"{MODELS[model]} {size} {options.epochs} {version('torch')}".encode())
    for path in [Path(__file__).with_name("recipes_pytorch.py"), *sorted(folder.glob("*/*/*.png"))]:
        digest.update(path.parent.name.encode() + path.read_bytes())
    kept = options.work_dir / f"sweep-{folder.name}-{model}-{digest.hexdigest()[:16]}.json"
    if not kept.exists():
        import torch
        from recipes_pytorch import SWEEP, balanced_accuracy

        torch.set_num_threads(options.threads)
        fresh = {
            str(recipe): balanced_accuracy(MODELS[model], folder, recipe, size, options.epochs)
            for recipe in SWEEP
        }
        kept.write_text(json.dumps(fresh))
    scores: dict[str, float] = json.loads(kept.read_text())
    for recipe, score in scores.items():
        print(f"{folder.name}, {model}, PyTorch, {recipe}: {score:.1%}", flush=True)
    return max((score, recipe) for recipe, score in scores.items())


def compare(options: Namespace, model: str, folder: Path) -> tuple[dict[str, str], bool]:
    ours, done = run_ebbtrain(options, model, folder)
    row = {
        "Set": folder.name,
        "Model": model,
        "Size": str(options.size or SIZES[folder.name]),
        "ebbtrain": f"{ours:.1%}",
        "Time": f"{done['total_seconds']:.0f} s",
        "Waited": f"{done['total_paced_seconds']:.0f} s",
        "Written": f"{done['written_bytes'] / MIB:.0f} MiB",
        "Peak RSS": f"{done['peak_rss_bytes'] / MIB:.0f} MiB",
    }
    print(row, flush=True)
    if options.no_sweep:
        return row, done["total_paced_seconds"] == 0
    best, recipe = run_sweep(options, model, folder)
    row |= {"PyTorch's best": f"{best:.1%}", "Its recipe": recipe}
    return row, done["total_paced_seconds"] == 0 and 100 * (best - ours) <= MOST_POINTS_BEHIND


def main() -> int:
    parser = Parser("recipes", __doc__)
    parser.add_names("set", [*SIZES, *TABLES, "head"], "all, and cells only with --bccd")
    parser.add_threads()
    parser.add_work_dir()
    parser.add_argument("--model", choices=MODELS, action="append", help="default: both")
    parser.add_argument("--bccd", type=Path, help="the folder BCCD of Shenggan/BCCD_Dataset")
    parser.add_argument("--size", type=positive, help="of the photos (default: 64 or 128)")
    parser.add_argument("--stamps", type=Path, default=STAMPS, help="of tuxpaint-stamps-default")
    parser.add_argument("--epochs", type=positive, default=15, help="of each PyTorch recipe")
    parser.add_argument("--no-sweep", action="store_true", help="run ebbtrain alone")
    options = parser.parse_args()
    names = options.sets or [
        name for name in [*SIZES, *TABLES, "head"] if name != "cells" or options.bccd
    ]
    models = options.model or list(MODELS)
    photos, tables, heads = [], [], []
    with scratch_in(options.work_dir) as scratch:
        for name in names:
            folder = Path(scratch).resolve() / name
            if name in TABLES:
                tables.append(compare_table(options, folder))
            elif name == "head":
                write_set("clothes", folder, None, options.stamps)
                heads += [time_head(options, MODELS[model], folder) for model in models]
            else:
                write_set(name, folder, options.bccd, options.stamps)
                photos += [compare(options, model, folder) for model in models]
    for results in filter(None, [photos, tables, heads]):
        print()
        print_markdown([row for row, _ in results])
    return 0 if all(is_met for _, is_met in photos + tables + heads) else 1


if __name__ == "__main__":
    exit_with(main)
