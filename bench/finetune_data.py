"""The samples of bench/finetune, from the Debian packages dataset-fashion-mnist and fortunes."""

import gzip
import random
from pathlib import Path

import numpy as np
import torch
from finetune_jobs import Job

FASHION = Path("/usr/share/datasets/fashion-mnist")
FORTUNES = Path("/usr/share/games/fortunes")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)

Samples = dict[str, torch.Tensor]


def read_idx(name: str, header_bytes: int, count: int) -> torch.Tensor:
    with gzip.open(FASHION / name) as file:
        file.seek(header_bytes)
        return torch.frombuffer(bytearray(file.read(count)), dtype=torch.uint8)


def images(job: Job, count: int) -> Samples:
    grey = read_idx("train-images-idx3-ubyte.gz", 16, count * 28 * 28).view(count, 1, 28, 28) / 255
    grey = torch.nn.functional.interpolate(grey, size=job.size, mode="bilinear")
    mean, deviation = torch.tensor([IMAGENET_MEAN, IMAGENET_DEVIATION]).view(2, 3, 1, 1)
    labels = read_idx("train-labels-idx1-ubyte.gz", 8, count).long()
    return {"x": (grey - mean) / deviation, "labels": labels}


def read_fortunes(name: str) -> list[str]:
    fortunes = sorted(set((FORTUNES / name).read_text(encoding="utf-8").split("\n%\n")) - {""})
    random.Random(0).shuffle(fortunes)
    return fortunes


def text(job: Job, count: int) -> Samples:
    import transformers  # not at the top, where it would count in the image job's memory

    tokenizer = transformers.AutoTokenizer.from_pretrained(job.checkpoint)
    files = [read_fortunes(name) for name in job.fortunes]
    if job.task == "language":
        tokens = tokenizer("\n".join(each for file in files for each in file), verbose=False)
        return {"input_ids": torch.tensor(tokens.input_ids[: count * job.size]).view(count, -1)}
    lines = [files[i % len(files)][i // len(files)] for i in range(count)]
    tokens = tokenizer(
        lines, max_length=job.size, padding="max_length", truncation=True, return_tensors="pt"
    )
    return {
        "input_ids": tokens.input_ids,
        "attention_mask": tokens.attention_mask,
        "labels": torch.arange(count) % len(files),
    }


def write_samples(job: Job, folder: Path) -> None:
    """Makes `train` and `held-out`, each a folder of .npy files."""
    counts = {"train": job.steps * job.batch, "held-out": job.held_out}
    samples = (images if job.task == "images" else text)(job, sum(counts.values()))
    for name, array in samples.items():
        for split, part in zip(counts, array.split(list(counts.values())), strict=True):
            (folder / split).mkdir(exist_ok=True)
            np.save(folder / split / f"{name}.npy", part.numpy())


def read_batch(split: Path, first: int, count: int) -> Samples:
    """Maps the files anew each time, so that PyTorch is not charged for holding the data set."""
    return {
        path.stem: torch.tensor(np.load(path, mmap_mode="r")[first : first + count])
        for path in split.glob("*.npy")
    }
