"""What the Python package's tests share. ctest names the build in EBB_BUILD_DIR and PYTHONPATH."""

import json
import logging
import os
import struct
import subprocess
import tempfile
import unittest
import zlib
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
SMALL = {"threads": 1, "budget": "64M", "tile": "1M"}
SMALL_FLAGS = ["--threads", "1", "--budget", "64M", "--tile", "1M"]

# On a disk, as the page folder must be. The tests share its profile.
_HOME = tempfile.TemporaryDirectory(dir="/var/tmp", prefix="ebbtrain-test-")
os.environ["XDG_CACHE_HOME"] = os.environ["XDG_STATE_HOME"] = _HOME.name
logging.getLogger("ebbtrain").addHandler(logging.NullHandler())


class InFolder(unittest.TestCase):
    def setUp(self):
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(tempfile.mkdtemp(dir=_HOME.name))

    def assert_same_file(self, a, b):
        self.assertTrue(Path(a).read_bytes() == Path(b).read_bytes(), f"{a} and {b} differ")


def command(*words):
    """The lines that the command prints with --json."""
    program = Path(os.environ["EBB_BUILD_DIR"]) / "ebbtrain"
    ran = subprocess.run([program, *words, *SMALL_FLAGS, "--json"], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return [json.loads(line) for line in ran.stdout.splitlines()]


def points(count=96, seed=0):
    """Three classes, which the largest of the first three features decides."""
    x = np.random.default_rng(seed).normal(size=(count, 6)).astype(np.float32)
    return x, x[:, :3].argmax(1)


def write_png(path, pixels):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    height, width, _ = pixels.shape
    rows = b"".join(b"\0" + row.tobytes() for row in pixels.astype(np.uint8))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def write_photos(folder, count=12):
    random = np.random.default_rng(1)
    for name, colour in {"red": (200, 30, 30), "blue": (30, 30, 200)}.items():
        for i in range(count):
            write_png(f"{folder}/{name}/{i}.png", random.integers(0, 50, (32, 32, 3)) + colour)
