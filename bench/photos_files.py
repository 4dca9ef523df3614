"""Made-up photos, and PNG files of the kinds that Pillow does not write."""

import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Adam7: the first column and row of each pass, and its steps.
PASSES = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
PASSES += [(0, 1, 1, 2)]
ORIENTATION_TAG = 0x0112


def scene(width: int, height: int, seed: int, finest: int = 2) -> Image.Image:
    """Noise at every scale down to `finest` pixels, as a photo has."""
    random = np.random.default_rng(seed)
    picture, side = Image.new("RGB", (1, 1), "grey"), 4
    while side * finest <= width:
        size = (side, max(side * height // width, 1))
        noise = Image.fromarray(random.integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))
        share = 1 if side == 4 else 0.2
        picture = Image.blend(picture.resize(size, Image.Resampling.BICUBIC), noise, share)
        side *= 3
    return picture.resize((width, height), Image.Resampling.BICUBIC)


def turned(orientation: int) -> Image.Exif:
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = orientation
    return exif


def write_png(path: Path, pixels: NDArray[np.uint8] | NDArray[np.uint16], interlaced: bool) -> None:
    """`pixels` is [height, width, channels], of 8 or 16 bits."""

    def chunk(kind: bytes, body: bytes) -> bytes:
        checksum = struct.pack(">I", zlib.crc32(kind + body))
        return struct.pack(">I", len(body)) + kind + body + checksum

    height, width, channels = pixels.shape
    stored = pixels.astype(pixels.dtype.newbyteorder(">"))
    passes = PASSES if interlaced else [(0, 0, 1, 1)]
    rows = (row for x, y, dx, dy in passes for row in stored[y::dy, x::dx] if row.size)
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = struct.pack(">IIBBxxB", width, height, 8 * pixels.itemsize, colour_type, interlaced)
    body = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows), 1)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", body) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
