"""Finds and loads libebbtrain."""

import ctypes
import re
from pathlib import Path

SONAME = "libebbtrain.so.0"

# Names of runtime packages differ between releases, so these are the packages that depend on them.
PACKAGES = {
    "libcsv": "libcsv-dev",
    "libgfortran": "libopenblas-dev",
    "libjansson": "libjansson-dev",
    "libjpeg": "libjpeg-dev",
    "libnuma": "libnuma-dev",
    "libopenblas": "libopenblas-dev",
    "libpcre2-8": "libpcre2-dev",
    "libpng16": "libpng-dev",
    "libprotobuf-nanopb": "libnanopb-dev",
    "liburing": "liburing-dev",
    "libutf8proc": "libutf8proc-dev",
    "libxxhash": "libxxhash-dev",
    "libz": "zlib1g-dev",
    "libzip": "libzip-dev",
}


def explain(problem: str) -> str:
    """What to do about the dynamic loader's complaint."""
    missing = re.match(r"(lib[\w-]+)\.so[\d.]*: cannot open", problem)
    if missing and missing[1] in PACKAGES:
        return (
            f"ebbtrain needs a system library: {problem}. Run: sudo apt install "
            f"{PACKAGES[missing[1]]}. If that is installed, this wheel was built for another "
            "release of the system: install ebbtrain from its source"
        )
    if missing and missing[1] == "libebbtrain":
        return (
            f"ebbtrain's own library is not installed: {problem}. Install the Debian package with "
            "sudo apt install ./ebbtrain_*.deb, or the checkout with pip install ."
        )
    return f"ebbtrain's library does not load: {problem}"


def load() -> ctypes.CDLL:
    """A wheel and a build folder have their own copy. Debian's package uses the system's."""
    own = Path(__file__).absolute().parent / "lib" / SONAME
    try:
        return ctypes.CDLL(str(own) if own.exists() else SONAME)
    except OSError as problem:
        raise ImportError(explain(str(problem))) from None
