"""Checks GGUF files, and what ebbtrain saves, with the programs that people load those in.

Usage: way_back_main.py EBBTRAIN SCRATCH_FOLDER [GLOB...]

  gguf-types, smollm2-types  each type from llama-quantize gives the dequantized model's loss
  gguf-*, smollm2-*          adapters and merged models in llama.cpp, PEFT and ONNX Runtime
  folder-*, head-*, photos-* saved folders and adapters in transformers, PEFT and timm
"""

import shutil
import sys
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import folders
import transformers
from way_back_common import Differences
from way_back_folders import check_family, check_new_head, check_photos
from way_back_gguf import FAMILIES, check_types, check_way_back, download_smollm2, make_tiny

PHOTO_MODELS = ["vit", "resnet18", "mobilenetv2_050", "mobilenetv3_small_100", "efficientnet_b0"]


def tiny_way_back(family: str, folder: Path) -> Differences:
    return check_way_back(make_tiny(family, folder), folder, "Q4_K_M", 1e-3)


def smollm2_way_back(kind: str, folder: Path) -> Differences:
    return check_way_back(download_smollm2(folder), folder, kind, 3e-4)


CASES: dict[str, Callable[[Path], Differences]] = {
    "gguf-types": lambda folder: check_types(make_tiny("llama", folder), folder),
    **{f"gguf-{name}": partial(tiny_way_back, name) for name in FAMILIES},
    **{f"folder-{name}": partial(check_family, name) for name in folders.CASES},
    **{f"head-{name}": partial(check_new_head, name) for name in ("bert", "distilbert", "roberta")},
    **{f"photos-{name}": partial(check_photos, name) for name in PHOTO_MODELS},
    "smollm2-types": lambda folder: check_types(download_smollm2(folder), folder),
    **{f"smollm2-{kind}": partial(smollm2_way_back, kind) for kind in ("Q8_0", "Q4_K_M")},
}


def main() -> int:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failures = 0
    for name, check in CASES.items():
        if not any(fnmatch(name, glob) for glob in sys.argv[3:] or ["*"]):
            continue
        folder = Path(sys.argv[2]).resolve() / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            differences = check(folder)
            passed = all(value <= limit for value, limit in differences.values())
            report = ", ".join(f"{what} {value:.1e}" for what, (value, _) in differences.items())
        except (RuntimeError, OSError, ValueError) as error:
            passed, report = False, str(error)
        print(f"{'ok  ' if passed else 'FAIL'} {name}: {report}")
        failures += not passed
        if passed:
            shutil.rmtree(folder)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
