"""The sets of bench/recipes, as folders of photos: `train` has a few hundred, and `test` others."""

import gzip
import random
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image, ImageOps

FASHION = Path("/usr/share/datasets/fashion-mnist")
STAMPS = Path("/usr/share/tuxpaint/stamps")
TEST_PHOTOS_A_CLASS = 100
THINGS = (
    "animals/mammals", "animals/birds", "food/fruit", "food/vegetables", "plants/flowers",
    "vehicles", "clothes", "household",
)  # fmt: skip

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


def things_of(stamps: Path, *, is_test: bool) -> Samples:
    """Tux Paint's stamps are photos without a background, so each is put on blurred colours."""
    for kind in THINGS:
        paths = sorted((stamps / kind).rglob("*.png"))
        paths = [
            path for path in paths if "cartoon" not in path.parts and "mirror" not in path.name
        ]
        random.Random(0).shuffle(paths)
        cut = len(paths) * 3 // 5
        for view, path in enumerate(paths[cut:] * 3 if is_test else paths[:cut]):
            chance = random.Random(f"{path.name}{view}")
            photo = Image.frombytes(
                "RGB", (4, 4), bytes(chance.randint(70, 200) for _ in range(48))
            )
            photo = photo.resize((256, 256), Image.Resampling.BICUBIC)
            side = chance.randint(170, 240)
            thing = ImageOps.contain(Image.open(path).convert("RGBA"), (side, side))
            left, top = (chance.randint(0, 256 - length) for length in thing.size)
            photo.paste(thing, (left, top), thing)
            yield Path(kind).name, photo


def save(samples: Samples, folder: Path, counts: dict[str, int]) -> None:
    shuffled = list(samples)
    random.Random(0).shuffle(shuffled)
    left = dict(counts)
    for name, photo in shuffled:
        if left[name] > 0:
            left[name] -= 1
            (folder / name).mkdir(parents=True, exist_ok=True)
            photo.save(folder / name / f"{left[name]}.png", compress_level=1)


def write_set(name: str, folder: Path, bccd: Path | None, stamps: Path) -> None:
    """The two parts come from different photos."""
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
        train, test = things_of(stamps, is_test=False), things_of(stamps, is_test=True)
        counts = {Path(kind).name: 100 for kind in THINGS}
    save(train, folder / "train", counts)
    save(test, folder / "test", dict.fromkeys(counts, TEST_PHOTOS_A_CLASS))
