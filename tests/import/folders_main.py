"""Compares ebbtrain with transformers and timm on the folders that they write and read.

Usage: folders_main.py EBBTRAIN SCRATCH_FOLDER [GLOB...]

  tiny-*  five steps of each family of transformers; the saved ONNX file in ONNX Runtime
  timm-*  the logits of each variant with random weights, and five steps of one in each family
  real-*  the logits of published models, which are downloaded to Hugging Face's cache
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import folders
import numpy as np
import onnxruntime
import timm
import torch
import transformers
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from timm.models._hub import save_for_hf
from torch import nn

TOLERANCE = 1e-4
SIDE = 64

TRAINED_VARIANTS = ["resnet18", "mobilenetv2_050", "mobilenetv3_small_100", "efficientnet_b0"]
OTHER_VARIANTS = [
    *(f"resnet{depth}" for depth in (26, 34, 50, 101, 152)),
    *(f"mobilenetv2_{width}" for width in ("035", "075", "100", "140", "110d", "120d")),
    *(f"mobilenetv3_{size}" for size in ("small_050", "small_075", "large_075", "large_100")),
    *(f"efficientnet_b{level}" for level in range(1, 5)),
]
PUBLISHED = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "openai-community/gpt2",
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "bert": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "vit": "google/vit-base-patch16-224",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "mobilenetv2": "timm/mobilenetv2_100.ra_in1k",
    "mobilenetv3": "timm/mobilenetv3_small_100.lamb_in1k",
    "efficientnet": "timm/efficientnet_b0.ra_in1k",
}
SENTENCE = "A small board can learn from its owner's data, and none of that has to leave the house."

Differences = dict[str, float]


def difference(got: NDArray[np.float32], wanted: NDArray[np.float32]) -> float:
    """The largest, over the largest wanted magnitude or 1."""
    if got.shape != wanted.shape or not np.isfinite(got).all():
        return float("inf")
    return float(np.abs(got - wanted).max() / max(1, np.abs(wanted).max()))


def ebbtrain(folder: Path, *arguments: object) -> str:
    words = [sys.argv[1], *map(str, arguments), "--threads", "1"]
    words += ["--search", "off"] * (arguments[0] != "export")
    result = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr.strip())
    return result.stdout


def compare_logits(model: nn.Module, source: object, data: folders.Arrays, folder: Path) -> float:
    np.savez(folder / "data.npz", **{name: array.numpy() for name, array in data.items()})
    batch = len(next(iter(data.values())))
    ebbtrain(folder, "predict", source, "--data", "data.npz", "--batch", batch, "--out", "y.npy")
    with torch.no_grad():
        return difference(np.load(folder / "y.npy"), folders.logits_of(model.eval(), data).numpy())


def compare_training(trained: nn.Module, data: folders.Arrays, folder: Path) -> Differences:
    expected = json.loads((folder / "expected.json").read_text())
    flags = ["--data", "data.npz", "--run-dir", "run", *expected["flags"].split()]
    lines = ebbtrain(folder, "train", ".", *flags, "--json", "--out", "trained.onnx").splitlines()
    losses = [json.loads(line)["loss"] for line in lines[: folders.STEPS]]
    session = onnxruntime.InferenceSession(folder / "trained.onnx")
    logits = session.run(None, {x.name: data[x.name].numpy() for x in session.get_inputs()})[0]
    with torch.no_grad():
        wanted = folders.logits_of(trained.eval(), data).numpy()
    return {
        "losses": difference(np.array(losses), np.array(expected["losses"])),
        "onnxruntime": difference(logits, wanted),
    }


def compare_weights(wanted_file: Path, folder: Path) -> float:
    ebbtrain(folder, "export", "run", "--out", "trained.safetensors")
    got, wanted = load_file(folder / "trained.safetensors"), load_file(wanted_file)
    floats = [name for name in wanted if not name.endswith("num_batches_tracked")]
    return max(difference(got[name], wanted[name]) for name in floats)


def tiny(name: str, folder: Path) -> Differences:
    trained, data = folders.make(name, folder)
    trained.save_pretrained(folder / "wanted", save_original_format=name == "vit")
    return compare_training(trained, data, folder) | {
        "weights": compare_weights(folder / "wanted" / "model.safetensors", folder)
    }


def random_variant(variant: str, folder: Path) -> Differences:
    torch.manual_seed(0)
    model = timm.create_model(variant, num_classes=folders.CLASSES)
    data = {"input": torch.randn(folders.SAMPLES, 3, SIDE, SIDE)}
    # timm starts a residual branch at zero, which would hide it. Norms that are centred on an
    # activation's kink make a deep random network so chaotic that rounding decides its fifth step.
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.uniform_(norm.weight, 0.2, 0.6)
            nn.init.normal_(norm.bias, mean=0.7, std=0.2)
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([data["input"]], model)
    save_for_hf(model, folder, safe_serialization=True)
    differences = {"logits": compare_logits(model, ".", data, folder)}
    if variant in TRAINED_VARIANTS:
        data["labels"] = torch.arange(folders.SAMPLES) % folders.CLASSES
        folders.record(model, data, folder, rate=1e-3)
        save_for_hf(model, folder / "wanted", safe_serialization=True)
        differences |= compare_training(model, data, folder)
        differences["weights"] = compare_weights(folder / "wanted" / "model.safetensors", folder)
    return differences


def published(repository: str, folder: Path) -> Differences:
    source = snapshot_download(
        repository, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns=["*/*"]
    )
    config = json.loads((Path(source) / "config.json").read_text())
    torch.manual_seed(0)
    photo = torch.randn(1, 3, 224, 224)
    if "architecture" in config:
        model, data = timm.create_model(f"local-dir:{source}", pretrained=True), {"input": photo}
    else:
        model_class = getattr(transformers, config["architectures"][0])
        model, data = (
            model_class.from_pretrained(source, dtype=torch.float32),
            {"pixel_values": photo},
        )
    if "vocab_size" in config:
        tokens = transformers.AutoTokenizer.from_pretrained(source)(SENTENCE, return_tensors="pt")
        data = {"input_ids": tokens["input_ids"]}
    return {"logits": compare_logits(model, source, data, folder)}


def main() -> int:
    cases: dict[str, Callable[[Path], Differences]] = {
        **{f"tiny-{name}": partial(tiny, name) for name in folders.CASES},
        **{
            f"timm-{name}": partial(random_variant, name)
            for name in TRAINED_VARIANTS + OTHER_VARIANTS
        },
        **{f"real-{name}": partial(published, source) for name, source in PUBLISHED.items()},
    }
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failures = 0
    for name, check in cases.items():
        if not any(fnmatch(name, glob) for glob in sys.argv[3:] or ["*"]):
            continue
        folder = Path(sys.argv[2]) / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            differences = check(folder)
            passed = max(differences.values()) <= TOLERANCE
            report = ", ".join(f"{what} {value:.1e}" for what, value in differences.items())
        except (RuntimeError, OSError) as error:
            passed, report = False, str(error)
        print(f"{'ok  ' if passed else 'FAIL'} {name}: {report}")
        failures += not passed
        if passed:
            shutil.rmtree(folder)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
