"""The sets of bench/recipes, as folders of photos: `train` has a few hundred, and `test` others."""

import gzip
import random
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

FASHION = Path("/usr/share/datasets/fashion-mnist")
TEST_PHOTOS_A_CLASS = 100

Samples = Iterator[tuple[str, Image.Image]]


def cells_of(bccd: Path, split: str) -> Samples:
    for stem in (bccd / "ImageSets/Main" / f"{split}.txt").read_text().split():
        photo = Image.open(bccd / "JPEGImages" / f"{stem}.jpg").convert("RGB")
        for cell in ElementTree.parse(bccd / "Annotations" / f"{stem}.xml").iter("object"):
            left, top, right, bottom = (
                int(cell.findtext(f"bndbox/{edge}", "0"))
                for edge in ("xmin", "ymin", "xmax", "ymax")
            )
            if right - left > 8 and bottom - top > 8:
                yield cell.findtext("name", ""), photo.crop((left, top, right, bottom))


def clothes_of(prefix: str) -> Samples:
    names = {0: "t-shirt", 2: "pullover", 3: "dress", 4: "coat"}
    labels = gzip.decompress((FASHION / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())[8:]
    pixels = gzip.decompress((FASHION / f"{prefix}-images-idx3-ubyte.gz").read_bytes())[16:]
    for i, label in enumerate(labels[:5000]):
        if label in names:
            yield names[label], Image.frombytes("L", (28, 28), pixels[i * 784 : (i + 1) * 784])


def digits_of(part: slice) -> Samples:
    from sklearn.datasets import load_digits

    digits = load_digits()
    for pixels, label in zip(digits.images[part], digits.target[part], strict=True):
        yield str(label), Image.fromarray((pixels * 255 / 16).astype(np.uint8))


def save(samples: Samples, folder: Path, counts: dict[str, int]) -> None:
    shuffled = list(samples)
    random.Random(0).shuffle(shuffled)
    left = dict(counts)
    for name, photo in shuffled:
        if left[name] > 0:
            left[name] -= 1
            (folder / name).mkdir(parents=True, exist_ok=True)
            photo.save(folder / name / f"{left[name]}.png")


def write_set(name: str, folder: Path, bccd: Path | None) -> None:
    """The two parts come from different photos or writers."""
    if name == "cells":
        if bccd is None:
            raise SystemExit(
                "cells needs --bccd, a copy of github.com/Shenggan/BCCD_Dataset's BCCD"
            )
        train, test = cells_of(bccd, "train"), cells_of(bccd, "test")
        counts = {"RBC": 220, "WBC": 60, "Platelets": 20}
    elif name == "clothes":
        train, test = clothes_of("train"), clothes_of("t10k")
        counts = {"t-shirt": 200, "pullover": 70, "dress": 24, "coat": 10}
    else:
        train, test = digits_of(slice(0, 900)), digits_of(slice(1000, None))
        counts = {str(digit): 30 for digit in range(10)}
    save(train, folder / "train", counts)
    save(test, folder / "test", dict.fromkeys(counts, TEST_PHOTOS_A_CLASS))
