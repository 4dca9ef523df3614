"""Photos in a small budget: the peak, the cost of loading, and what stays flat as a run grows."""

import contextlib
import ctypes
import json
import mmap
import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from compare import MIB, print_markdown
from driver import CommandError, Parser, exit_with, output_of
from photos_files import scene, turned, write_png
from PIL import Image, ImageOps

BUDGET_MIB = 128
FLAT_BYTES = MIB // 2
CACHED_BYTES = 12 * MIB  # two blocks an array, each file's edges, and what is being written
SMALL = "zoo:smallcnn,channels=3,size=16,classes=2 --batch 4 --threads 1 --search off"


@dataclass
class Run:
    step_seconds: list[float] = field(default_factory=list)
    rss_bytes: list[int] = field(default_factory=list)  # sampled after each step
    peak_bytes: int = 0
    cached_bytes: int = 0  # the most that its open files had in the page cache


def cached_bytes(path: Path) -> int:
    libc = ctypes.CDLL(None)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapping:
        pages = (ctypes.c_ubyte * (len(mapping) // mmap.PAGESIZE + 1))()
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapping)))
        if libc.mincore(start, ctypes.c_size_t(len(mapping)), pages):
            raise OSError(f"mincore failed on {path}")
    return sum(page & 1 for page in bytes(pages)) * mmap.PAGESIZE


def train(command: str, flags: str, watches_cache: bool = False) -> Run:
    run = Run()
    words = [command, "train", *flags.split(), "--json", "--max-writes", "unlimited"]
    words += ["--lr", "1e-3"]  # with a length, this leaves no choice to a recipe
    with subprocess.Popen(words, stdout=subprocess.PIPE) as child:
        assert child.stdout
        process = Path(f"/proc/{child.pid}")
        for event in map(json.loads, child.stdout):
            run.peak_bytes = event.get("peak_rss_bytes", run.peak_bytes)
            if event["event"] != "step":
                continue
            run.step_seconds.append(event["seconds"])
            with contextlib.suppress(OSError, ValueError):  # it may have ended, or closed a file
                if found := re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text()):
                    run.rss_bytes.append(int(found[1]) * 1024)
                if watches_cache and event["step"] % 50 == 0:
                    files = [each for each in process.glob("fd/*") if int(each.name) > 2]
                    sizes = [cached_bytes(f) for f in files if f.is_file() and f.stat().st_size]
                    run.cached_bytes = max(run.cached_bytes, sum(sizes))
    if child.returncode:
        raise CommandError(words, child.returncode)
    return run


def row(what: str, measured: str, target: str, is_met: bool) -> dict[str, str]:
    return {"What": what, "Measured": measured, "Target": target, "Met": "yes" if is_met else "NO"}


def mib(count: float) -> str:
    return f"{count / MIB:.2f} MiB"


def link_classes(name: str, sources: list[Path], count: int) -> None:
    for i in range(count):
        source = sources[i // 2 % len(sources)]
        folder = Path(name, "ab"[i % 2])
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{i}-{source.name}").hardlink_to(source)


def write_large() -> list[Path]:
    Path("large").mkdir()
    scene(8000, 6000, 0).save("large/48mp.JPG", quality=92, exif=turned(6))
    picture = scene(4032, 3024, 1)
    picture.save("large/progressive-420.jpg", quality=92, progressive=True)
    picture.save("large/progressive-444.jpg", quality=92, progressive=True, subsampling=0)
    write_png(Path("large/plain.png"), np.asarray(picture), interlaced=False)
    write_png(Path("large/interlaced.png"), np.asarray(picture.convert("RGBA")), interlaced=True)
    return sorted(Path("large").iterdir())


def write_small(count: int, width: int, height: int) -> list[Path]:
    paths = [Path(f"small-{width}-{i}.jpg") for i in range(count)]
    for seed, path in enumerate(paths):
        scene(width, height, seed).save(path)
    return paths


def difference_from_pillow(command: str, paths: list[Path]) -> float:
    """Of the outputs, as a share of their spread, between the photos and Pillow's resizing."""
    pictures = []
    for path in paths:
        picture = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        width, height = (224 * side // min(picture.size) for side in picture.size)
        left, top = round((width - 224) / 2), round((height - 224) / 2)
        picture = picture.resize((width, height), Image.Resampling.BILINEAR)
        pictures.append(np.asarray(picture.crop((left, top, left + 224, top + 224))))
    np.save("x.npy", np.stack(pictures).transpose(0, 3, 1, 2).copy())
    outputs = []
    for data in ("large --normalize none", "x.npy"):
        output_of([command, *f"predict zoo:resnet18 --out y.npy --data {data}".split()])
        outputs.append(np.load("y.npy"))
    return float(np.abs(outputs[0] - outputs[1]).max() / outputs[1].std())


def measure_budget(command: str) -> list[dict[str, str]]:
    paths = write_large()
    link_classes("phone/train", paths, 20)
    others = [Path(f"other-{path.name}") for path in paths]
    for path, other in zip(paths, others, strict=True):
        other.write_bytes(path.read_bytes() + b"\0")  # a copy of a training photo is refused
    link_classes("phone/val", others, 10)
    flags = "--new-head --augment --batch 10 --epochs 2 --search off --out phone.onnx"
    start = time.monotonic()
    run = train(command, f"zoo:resnet18 --data phone --budget {BUDGET_MIB}M {flags}")
    seconds = time.monotonic() - start
    difference = difference_from_pillow(command, paths)
    return [
        row(
            f"ResNet-18 on 48 and 12 megapixels, through validation and saving ({seconds:.0f} s)",
            mib(run.peak_bytes),
            f"{BUDGET_MIB} MiB",
            0 < run.peak_bytes <= BUDGET_MIB * MIB,
        ),
        row("Outputs against Pillow's resizing", f"{difference:.2%}", "2%", difference < 0.02),
    ]


def measure_loading(command: str) -> list[dict[str, str]]:
    """Synthetic data reads no file. The runs take turns, and the first epoch is left out."""
    batch, steps_an_epoch, rounds = 16, 4, 3
    link_classes("many", write_small(8, 640, 480), batch * steps_an_epoch)
    flags = f"zoo:resnet18,classes=2 --batch {batch} --budget {BUDGET_MIB}M --search off"
    flags += f" --steps {3 * steps_an_epoch} --out many.onnx --data"
    seconds: dict[str, list[float]] = {"synthetic": [], "many": [], "many --augment": []}
    for data in [*seconds] * rounds:
        seconds[data] += train(command, f"{flags} {data}").step_seconds[steps_an_epoch:]
    base = median(seconds.pop("synthetic"))
    return [
        row(
            f"A step on {data.replace('many', 'photos')}, against {base:.3f} s on synthetic data",
            f"{median(times) / base - 1:+.1%}",
            "+5%",
            median(times) < 1.05 * base,
        )
        for data, times in seconds.items()
    ]


def measure_flatness(command: str) -> list[dict[str, str]]:
    sources = write_small(16, 64, 48)
    link_classes("once", sources, 1000)
    link_classes("tenfold", sources, 10000)
    flags = f"{SMALL} --augment --val 0.1 --steps 10000 --out small.onnx --data"
    once, tenfold = train(command, f"{flags} once"), train(command, f"{flags} tenfold")
    growth = max(once.rss_bytes[1000:]) - max(once.rss_bytes[:1000])
    extra = int(median(tenfold.rss_bytes) - median(once.rss_bytes))
    peak = tenfold.peak_bytes - once.peak_bytes
    limit = mib(FLAT_BYTES)
    return [
        row("RSS from step 1,000 to 10,000", mib(growth), limit, growth < FLAT_BYTES),
        row("RSS with 10,000 photos, less that with 1,000", mib(extra), limit, extra < FLAT_BYTES),
        row("The same for the peak", mib(peak), limit, peak < FLAT_BYTES),
    ]


def measure_page_cache(command: str) -> list[dict[str, str]]:
    random = np.random.default_rng(0)
    arrays: dict[str, Any] = {
        "x": random.integers(0, 256, (20000, 3, 64, 8), dtype=np.uint8).repeat(8, axis=3),
        "y": random.integers(0, 2, 20000),
    }
    np.savez("plain.npz", **arrays)
    np.savez_compressed("compressed.npz", **arrays)
    link_classes("pile", write_small(16, 96, 64), 10000)
    os.sync()
    flags = SMALL.replace("size=16", "size=64") + " --budget 32M --steps 1000 --out small.onnx"
    rows = []
    for data in ("plain.npz", "compressed.npz", "pile"):
        if Path(data).is_file():
            with Path(data).open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        cached = train(command, f"{flags} --data {data}", watches_cache=True).cached_bytes
        what = "117 MiB of decoded photos" if data == "pile" else f"234 MiB in {data}"
        is_met = 0 < cached < CACHED_BYTES
        rows.append(row(f"Page cache, shuffling {what}", mib(cached), mib(CACHED_BYTES), is_met))
    return rows


PARTS = {
    "budget": measure_budget,
    "loading": measure_loading,
    "flat": measure_flatness,
    "page-cache": measure_page_cache,
}


def main() -> int:
    parser = Parser("photos", __doc__)
    parser.add_names("part", PARTS)
    parser.add_argument("--folder", default="/var/tmp", help="on a disk, with 1 GB free")
    arguments = parser.parse_args()
    command = arguments.command
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        os.chdir(folder)
        os.environ["XDG_CACHE_HOME"] = str(Path("cache").resolve())
        rows = [each for part in arguments.parts or PARTS for each in PARTS[part](command)]
    print_markdown(rows)
    return int(any(each["Met"] == "NO" for each in rows))


if __name__ == "__main__":
    exit_with(main)
