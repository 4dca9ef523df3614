"""Ultralytics as an outside comparison: exports with random weights, its loss, and its speed."""

import argparse
import contextlib
import json
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

if TYPE_CHECKING:  # it reads its settings from the environment as it is imported
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

CLASSES = 80


def network_of(name: str, folder: Path) -> "YOLO":
    """Random weights, with running statistics that keep the activations from fading away."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    os.environ["YOLO_CONFIG_DIR"] = str(folder)
    threads = torch.get_num_threads()
    import ultralytics

    torch.set_num_threads(threads)
    ultralytics.settings.update(sync=False)
    torch.manual_seed(0)
    yolo = ultralytics.YOLO(f"{name}.yaml")
    for module in yolo.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.normal_(module.bias, 0.5, 0.1)
            torch.nn.init.constant_(module.weight, 0.5)
    with torch.no_grad():
        yolo.model.train()(torch.rand(4, 3, 128, 128))
    yolo.model.eval()
    return yolo


def export(yolo: "YOLO", folder: Path, side: int, **settings: bool) -> Path:
    with contextlib.chdir(folder), contextlib.redirect_stdout(sys.stderr):
        return folder / str(yolo.export(format="onnx", imgsz=side, **settings))


def trainable(yolo: "YOLO") -> "DetectionModel":
    """The network with BatchNorm folded, which is what its export computes."""
    from ultralytics.cfg import get_cfg

    network = yolo.model.fuse(verbose=False).train()
    network.args = get_cfg()
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(".dfl." not in name)
    return network


def write_photos(folder: Path, count: int, side: int) -> None:
    """Noise with boxes from tiny to large. Every fourth photo has no object."""
    random = np.random.default_rng(0)
    for part in ("images", "labels"):
        (folder / part / "train").mkdir(parents=True)
    for number in range(count):
        pixels = random.integers(0, 256, (side, side, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"images/train/{number:03}.png")
        rows = []
        for _ in range(0 if number % 4 == 1 else 3 + number % 8):
            size = np.exp(random.uniform(np.log(0.03), np.log(0.8))) * random.uniform(0.7, 1.2, 2)
            centre = random.uniform(size / 2, 1 - size / 2)
            rows.append(" ".join(map(str, [random.integers(CLASSES), *centre, *size])) + "\n")
        (folder / f"labels/train/{number:03}.txt").write_text("".join(rows))
    names = [str(number) for number in range(CLASSES)]
    (folder / "data.yaml").write_text(f"train: images/train\nnames: {names}\n")


def read_photos(folder: Path) -> dict[str, torch.Tensor]:
    """All of them, as one batch in Ultralytics' form."""
    paths = sorted(folder.glob("images/train/*.png"))
    pixels = torch.from_numpy(np.stack([np.asarray(Image.open(path)) for path in paths]))
    rows = torch.tensor(
        [
            [number, *map(float, line.split())]
            for number, path in enumerate(paths)
            for line in (folder / f"labels/train/{path.stem}.txt").read_text().splitlines()
        ]
    )
    images = pixels.permute(0, 3, 1, 2) / 255  # in memory it stays channels-last
    return {"img": images, "batch_idx": rows[:, 0], "cls": rows[:, 1:2], "bboxes": rows[:, 2:]}


def main() -> None:
    """Trains, in a process of its own for its peak RSS, and prints lines as `ebbtrain` does."""
    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    options = parser.parse_args()
    with contextlib.redirect_stdout(sys.stderr):
        network = trainable(network_of("yolov8n", options.photos.parent))
    torch.set_num_threads(options.threads)
    network = network.to(memory_format=torch.channels_last)
    batch = read_photos(options.photos)
    weights = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=1e-5, fused=True)
    for _ in range(options.steps):
        start_seconds = time.perf_counter()
        optimizer.zero_grad()
        loss = network.loss(batch)[0].sum()
        loss.backward()
        optimizer.step()
        seconds = time.perf_counter() - start_seconds
        print(json.dumps({"event": "step", "loss": loss.item(), "seconds": seconds}))
    print(json.dumps({"event": "done"}))


if __name__ == "__main__":
    main()
