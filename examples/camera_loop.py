#!/usr/bin/env python3
"""Classifies what a camera sees, takes corrections, and retrains in the background.

    python3 camera_loop.py hf:timm/mobilenetv3_small_100.lamb_in1k photos

Type a class's name and Enter to file the latest frame under photos/NAME. Once enough frames are
new, a model is trained on all of them, and replaces the one in use. Ctrl-D ends the loop.
"""

import argparse
import io
import select
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import ebbtrain

CAPTURE = "rpicam-still --nopreview --timeout 300 --width 640 --height 480 --output"


class Retraining:
    """One job at a time, on a thread of its own. ebbtrain releases the GIL while it computes."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.thread: threading.Thread | None = None
        self.goes_on = True

    def is_running(self) -> bool:
        return self.thread is not None and self.thread.is_alive()

    def start(self) -> None:
        self.thread = threading.Thread(target=self.train)
        self.thread.start()

    def train(self) -> None:
        options = self.options
        try:
            # The file appears whole or not at all, so the loop may go on reading the old one.
            result = ebbtrain.train(
                options.base, options.photos, out=options.model, budget=options.budget,
                background=True, progress=False, callback=lambda _: self.goes_on,
            )  # fmt: skip
            print(f"Training ended: {result.ending}", flush=True)
        except ebbtrain.Error as error:
            print(f"Not trained: {error}", flush=True)

    def stop(self) -> None:
        """The job saves a checkpoint first."""
        self.goes_on = False
        if self.thread:
            self.thread.join()


def classify(model: Path, frame: Path) -> str:
    if not model.exists():
        return "no model yet"
    best = ebbtrain.predict(model, frame, budget="64M", threads=1, progress=False).predictions[0]
    return f"{best['class']} ({best['probability']:.0%})"


def file_frame(frame: Path, photos: Path, name: str) -> bool:
    if not name.replace(" ", "").replace("-", "").replace("_", "").isalnum():
        print("A class's name has letters, digits, spaces, '-' and '_'.")
        return False
    (photos / name).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(frame, photos / name / f"{time.time_ns()}.jpg")
    return True


def capture(command: str, frame: Path) -> None:
    try:
        subprocess.run([*shlex.split(command), frame], check=True, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(
            f"No frame was taken: {error}\n"
            "A Pi's camera needs `sudo apt install rpicam-apps`. For another camera, give "
            "--capture a command that writes a JPEG to the path after it."
        ) from None


def watch(options: argparse.Namespace, frame: Path, retraining: Retraining) -> None:
    new_frames = 0
    keyboard = io.FileIO(0, closefd=False)  # a buffer would hide lines from select()
    while True:
        capture(options.capture, frame)
        print(classify(options.model, frame), flush=True)
        if select.select([keyboard], [], [], options.interval)[0]:
            line = keyboard.readline().decode()
            if not line:
                return
            new_frames += file_frame(frame, options.photos, line.strip())
        if new_frames >= options.retrain_after and not retraining.is_running():
            new_frames = 0
            retraining.start()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", help="the pretrained model to start from")
    parser.add_argument("photos", type=Path, help="gets a folder for each class")
    parser.add_argument("--model", type=Path, default=Path("camera.onnx"), help="the result")
    parser.add_argument("--budget", default="192M", help="for training")
    parser.add_argument("--retrain-after", type=int, default=10, help="so many corrections")
    parser.add_argument("--interval", type=float, default=3, help="seconds between frames")
    parser.add_argument("--capture", default=CAPTURE, help="writes a JPEG to the path after it")
    options = parser.parse_args()
    retraining = Retraining(options)
    # Frames stay in RAM, so that only corrections reach the card.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        try:
            watch(options, Path(folder) / "frame.jpg", retraining)
        finally:
            retraining.stop()


if __name__ == "__main__":
    main()
