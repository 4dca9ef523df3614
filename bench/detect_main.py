"""Detectors: the recipe on BCCD, YOLOv8n's step, its gradients, and other runtimes."""

import argparse
import json
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

import detect_yolo
import numpy as np
import onnx
from compare import MIB, Contender, print_markdown
from driver import Parser, exit_with, output_of, positive, scratch_in
from onnx import numpy_helper

BACKBONE = "hf:timm/mobilenetv2_100.ra_in1k"
BUDGET_MIB = 256
CARD = f"--budget {BUDGET_MIB}M --max-writes 8G --io-limit 300M --sustained --wait-for-writes"
UNCONSTRAINED = "--budget 64G --no-paging --no-remat --max-writes unlimited"
TOLERANCE = 1e-4

# One step of plain SGD shows the gradient, and one this long loses none of it to rounding.
REVEALING_RATE = 2.0**20

Rows = list[dict[str, str]]


def row(what: str, figure: str, target: str, holds: bool) -> dict[str, str]:
    return {"What": what, "Figure": figure, "Target": target + ("" if holds else " MISSED")}


def events_of(options: argparse.Namespace, *words: object) -> list[dict[str, Any]]:
    command = [options.command, *map(str, words), "--threads", str(options.threads), "--json"]
    return [json.loads(line) for line in output_of(command).splitlines()]


def bccd(folder: Path, options: argparse.Namespace) -> Rows:
    """The recipe's whole run, scored on the test split."""
    saved, budget = folder / "cells.onnx", f"{BUDGET_MIB}M"
    job = ["--data", options.bccd, "--budget", budget, "--max-writes", "8G"]
    start = time.monotonic()
    done = events_of(options, "train", BACKBONE, *job, "--out", saved)[-1]
    minutes = (time.monotonic() - start) / 60
    scores = events_of(options, "eval", saved, *job)[-1]
    peak_mib = done["peak_rss_bytes"] / MIB
    return [
        row("BCCD, test mAP at 0.5", f"{scores['map50']:.3f}", "0.80", scores["map50"] >= 0.8),
        row("BCCD, test mAP", f"{scores['map']:.3f}", "", True),
        row("BCCD, minutes", f"{minutes:.1f}", "15", minutes <= 15),
        row("BCCD, peak RSS in MiB", f"{peak_mib:.0f}", str(BUDGET_MIB), peak_mib <= BUDGET_MIB),
    ]


def speed(folder: Path, options: argparse.Namespace) -> Rows:
    """YOLOv8n at batch 8: in the budget on a spent card, unconstrained, and in PyTorch."""
    photos = folder / "photos"
    detect_yolo.write_photos(photos, 8, options.side)
    export = detect_yolo.export(detect_yolo.network_of("yolov8n", folder), folder, options.side)
    common = ["--steps", str(options.steps), "--threads", str(options.threads)]
    job = [options.command, "train", str(export), "--data", str(photos), *common, "--json"]
    job += ["--batch", "8", "--lr", "1e-5", "--page-dir", str(folder)]
    job += ["--out", str(folder / "tuned.onnx")]
    tight = Contender("tight", [*job, *CARD.split(), "--search-time", "14"])
    roomy = Contender("roomy", [*job, *UNCONSTRAINED.split()])
    torch = Contender("PyTorch", [sys.executable, detect_yolo.__file__, str(photos), *common])
    for _ in range(options.rounds):
        for contender in (torch, roomy, tight):
            contender.run(folder)
    peak_mib = max(each.peak_rss_bytes for each in tight.rounds) / MIB
    seconds = ", ".join(f"{each.step_seconds:.2f}" for each in (tight, roomy, torch))
    to_roomy, to_torch = tight.ratio_to(roomy), roomy.ratio_to(torch)
    agrees = math.isclose(
        tight.rounds[0].first_loss, torch.rounds[0].first_loss, rel_tol=10 * TOLERANCE
    )
    return [
        row("YOLOv8n, seconds a step: in budget, unconstrained, PyTorch", seconds, "", True),
        row("YOLOv8n, first loss", "agrees" if agrees else "differs", "PyTorch's", agrees),
        row("YOLOv8n, peak RSS in MiB", f"{peak_mib:.0f}", str(BUDGET_MIB), peak_mib <= BUDGET_MIB),
        row("YOLOv8n, in budget / unconstrained", f"{to_roomy:.2f}", "2", to_roomy <= 2),
        row("YOLOv8n, unconstrained / PyTorch", f"{to_torch:.2f}", "0.8", to_torch <= 0.8),
    ]


def gradients(folder: Path, options: argparse.Namespace) -> Rows:
    """The loss, and each weight's gradient beside that gradient's largest element."""
    photos, stepped, rows = folder / "photos", folder / "stepped.onnx", []
    detect_yolo.write_photos(photos, 4, 160)
    for name, is_dynamic in (("yolov8n", False), ("yolo11n", True)):
        yolo = detect_yolo.network_of(name, folder)
        export = detect_yolo.export(yolo, folder, 160, dynamic=is_dynamic, simplify=not is_dynamic)
        network = detect_yolo.trainable(yolo)
        loss = network.loss(detect_yolo.read_photos(photos))[0].sum()
        loss.backward()
        step = ["--batch", 4, "--steps", 1, "--optimizer", "sgd", "--lr", REVEALING_RATE]
        events = events_of(options, "train", export, "--data", photos, *step, "--out", stepped)
        ours = next(event["loss"] for event in events if event["event"] == "step")
        after = {each.name: each for each in onnx.load(stepped).graph.initializer}
        worst = 0.0
        for key, parameter in network.named_parameters():
            moved = parameter.detach().numpy() - numpy_helper.to_array(after[key])
            if parameter.grad is None:
                worst = max(worst, float(np.abs(moved).max()))
                continue
            wanted = parameter.grad.numpy()
            error = np.abs(moved / REVEALING_RATE - wanted).max() / max(np.abs(wanted).max(), 1e-6)
            worst = max(worst, float(error))
        for what, difference in (("loss", abs(ours / loss.item() - 1)), ("gradients", worst)):
            holds = difference <= TOLERANCE
            rows.append(
                row(f"{name}, {what} against Ultralytics", f"{difference:.1e}", "1e-4", holds)
            )
    return rows


def runtimes(folder: Path, options: argparse.Namespace) -> Rows:
    """ONNX Runtime and OpenCV read a saved detector, and find the box that `predict` does."""
    import cv2
    import onnxruntime

    photos, rows = folder / "photos", []
    detect_yolo.write_photos(photos, 4, 160)
    names = [f"kind{number}" for number in range(detect_yolo.CLASSES + 3)]
    (photos / "data.yaml").write_text(f"train: images/train\nnames: {names}\n")
    pixels = np.ascontiguousarray(detect_yolo.read_photos(photos)["img"][:1].numpy())
    export = detect_yolo.export(detect_yolo.network_of("yolov8n", folder), folder, 160)
    for name, source in (("MobileNetV2", BACKBONE), ("YOLOv8n with new classes", export)):
        saved = folder / "saved.onnx"
        job = ["--new-head", "--image-size", 160, "--batch", 4, "--steps", 20, "--lr", 1e-3]
        events_of(options, "train", source, "--data", photos, *job, "--out", saved)
        onnx.checker.check_model(saved, full_check=True)
        photo = ["--data", photos / "images/train/000.png", "--min-score", 1e-6]
        ours = events_of(options, "predict", saved, *photo)[0]["boxes"][0]["score"]
        wanted = onnxruntime.InferenceSession(saved).run(["output0"], {"images": pixels})[0]
        network = cv2.dnn.readNetFromONNX(str(saved))
        network.setInput(pixels)
        differences = {
            "ONNX Runtime's best score against ours": abs(wanted[0, 4:].max() / ours - 1),
            "OpenCV against ONNX Runtime": np.abs(network.forward() - wanted).max() / wanted.max(),
        }
        rows += [row(f"{name}, {k}", f"{v:.1e}", "1e-3", v <= 1e-3) for k, v in differences.items()]
    return rows


PARTS = {"bccd": bccd, "speed": speed, "gradients": gradients, "runtimes": runtimes}


def main() -> int:
    parser = Parser("detect", __doc__)
    parser.add_names("part", PARTS, "all, but bccd only with --bccd")
    parser.add_argument("--bccd", type=Path, help="the BCCD data set, in Pascal VOC's layout")
    parser.add_argument("--side", type=positive, default=640, help="of the timed photos")
    parser.add_argument("--steps", type=positive, default=4, help="the first is not timed")
    parser.add_argument("--rounds", type=positive, default=1)
    parser.add_threads()
    parser.add_work_dir()
    options = parser.parse_args()
    if options.steps < 2:
        parser.error("--steps must be at least 2")
    if "bccd" in options.parts and not options.bccd:
        parser.error("the part bccd needs --bccd")
    rows: Rows = []
    for name in options.parts or [name for name in PARTS if name != "bccd" or options.bccd]:
        with scratch_in(options.work_dir) as scratch:
            # The runs keep their account of writes apart from the user's.
            folder = Path(scratch).resolve()
            os.environ["XDG_STATE_HOME"] = str(folder)
            rows += PARTS[name](folder, options)
    print_markdown(rows)
    return int(any("MISSED" in each["Target"] for each in rows))


if __name__ == "__main__":
    exit_with(main)
