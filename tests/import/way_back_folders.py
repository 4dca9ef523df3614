"""Folders and adapters that ebbtrain saves, loaded by transformers, PEFT and timm."""

import json
from pathlib import Path
from typing import Any

import folders
import numpy as np
import peft
import timm
import torch
import transformers
from PIL import Image
from timm.models._hub import save_for_hf
from way_back_common import Array, Differences, difference, ebbtrain, predicted

FLAGS = ["--batch", folders.SAMPLES, "--steps", 3, "--lr", 0.01]
SIDE = 32


def logits_of(model: torch.nn.Module, data: folders.Arrays) -> Array:
    with torch.no_grad():
        return np.asarray(folders.logits_of(model.eval(), data).numpy())


def load(path: Path, **options: object) -> Any:  # noqa: ANN401
    """By the class that its configuration names, and with every weight accounted for."""
    name = json.loads((path / "config.json").read_text())["architectures"][0]
    model, report = getattr(transformers, name).from_pretrained(
        path, output_loading_info=True, **options
    )
    if any(report.values()):
        raise RuntimeError(f"transformers reports {report}")
    return model


def check_family(name: str, folder: Path) -> Differences:
    """All weights trained; LoRA, both merged and apart; and an adapter that PEFT has saved."""
    case = folders.CASES[name]
    torch.manual_seed(0)
    folders.save_model(case, folder / "source")
    data = case.data()
    np.savez(folder / "data.npz", **{key: array.numpy() for key, array in data.items()})
    train = ["train", "source", "--data", "data.npz", *FLAGS]
    ebbtrain(folder, *train, "--train", "*", "--run-dir", "run", "--out", "whole/")
    ebbtrain(folder, *train, "--lora", 2, "--out", "merged/", "--adapter-out", "ours")
    adapted = predicted(folder, "source", "--adapter", "ours")

    def base() -> torch.nn.Module:
        model_class = getattr(transformers, case.model)
        return model_class.from_pretrained(folder / "source", dtype=torch.float32)

    task = "SEQ_CLS" if "SequenceClassification" in case.model else None
    settings = peft.LoraConfig(
        r=3, lora_alpha=5, target_modules="all-linear", init_lora_weights=False, task_type=task
    )
    theirs = peft.get_peft_model(base(), settings)
    for parameter in theirs.parameters():
        parameter.data += 0.1 * parameter.requires_grad * torch.randn_like(parameter)
    theirs.save_pretrained(folder / "theirs")
    ours = peft.PeftModel.from_pretrained(base(), folder / "ours")
    return {
        "whole": difference(
            logits_of(load(folder / "whole"), data), predicted(folder, "run/model.onnx")
        ),
        "merged": difference(logits_of(load(folder / "merged"), data), adapted),
        "our adapter": difference(logits_of(ours, data), adapted),
        "PEFT's": difference(
            predicted(folder, "source", "--adapter", "theirs"), logits_of(theirs, data)
        ),
    }


def check_new_head(name: str, folder: Path) -> Differences:
    """An encoder that was saved without a classifier, and without its prefix."""
    case = folders.CASES[name]
    model_class = getattr(transformers, case.model)
    config = model_class.config_class(**case.config)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder / "source")
    data = case.data() | {"labels": torch.tensor([0, 4, 2, 1])}
    np.savez(folder / "data.npz", **{key: array.numpy() for key, array in data.items()})
    flags = ["--data", "data.npz", *FLAGS, "--new-head", "--lora", 2]
    ebbtrain(folder, "train", "source", *flags, "--out", "tuned/", "--adapter-out", "adapter")
    ours = predicted(folder, "source", "--adapter", "adapter")
    base = model_class.from_pretrained(folder / "source", num_labels=5)
    return {
        "folder": difference(logits_of(load(folder / "tuned"), data), ours),
        "here": difference(predicted(folder, "tuned"), ours),
        "PEFT": difference(
            logits_of(peft.PeftModel.from_pretrained(base, folder / "adapter"), data), ours
        ),
    }


def write_photos(folder: Path) -> list[Image.Image]:
    """Smooth ones that are not square, in the order in which ebbtrain takes them."""
    random, photos = np.random.default_rng(0), []
    for name in ("cat", "cat", "dog", "dog"):
        coarse = Image.fromarray(random.integers(0, 256, (3, 4, 3), dtype=np.uint8))
        photos.append(coarse.resize((2 * SIDE, SIDE), Image.Resampling.BICUBIC))
        (folder / "photos" / name).mkdir(parents=True, exist_ok=True)
        photos[-1].save(folder / "photos" / name / f"{len(photos)}.png")
    return photos


def check_photos(variant: str, folder: Path) -> Differences:
    """From photos to scores by the saved folder's own preprocessing, which is not the source's."""
    torch.manual_seed(0)
    flags = ["--data", "photos", *FLAGS, "--new-head", "--normalize", "none", "--run-dir", "run"]
    if variant == "vit":
        config = transformers.ViTConfig(**folders.LAYERS, image_size=SIDE, patch_size=8)
        transformers.ViTForImageClassification(config).save_pretrained(folder / "source")
    else:
        save_for_hf(timm.create_model(variant), folder / "source", safe_serialization=True)
        flags += ["--image-size", SIDE]
    photos = write_photos(folder)
    ebbtrain(folder, "train", "source", *flags, "--train", "*", "--out", "tuned/")
    if variant == "vit":
        model = load(folder / "tuned")
        names = list(model.config.id2label.values())
        processor = transformers.AutoImageProcessor.from_pretrained(folder / "tuned")
        data = dict(processor(photos, return_tensors="pt"))
    else:
        model = timm.create_model(f"local-dir:{folder / 'tuned'}", pretrained=True)
        names = model.pretrained_cfg["label_names"]
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        data = {"input": torch.stack([transform(photo) for photo in photos])}
    ours = predicted(folder, "run/model.onnx", data="photos")
    return {
        "names": (float(names != ["cat", "dog"]), 0),
        "scores": difference(logits_of(model, data), ours),
        "here": difference(predicted(folder, "tuned", data="photos"), ours),
    }
