"""The sweep of bench/recipes. Each trains on all the photos, and its last weights are scored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import pil_loader

BATCH = 16

decoded = cache(pil_loader)


@dataclass(frozen=True)
class Recipe:
    trained: str  # "head" or "all"
    rate: float
    augments: bool

    def __str__(self) -> str:
        return f"{self.trained} at {self.rate:g}{', augmented' if self.augments else ''}"


SWEEP = [
    Recipe("head", 1e-2, augments=False),
    Recipe("all", 1e-4, augments=True),
    Recipe("all", 1e-3, augments=True),
    Recipe("all", 1e-3, augments=False),
]


def photos(folder: Path, size: int, config: dict[str, Any], *, augments: bool) -> ImageFolder:
    cut = (
        [transforms.RandomResizedCrop(size, scale=(0.6, 1)), transforms.RandomHorizontalFlip()]
        if augments
        else [transforms.Resize(size), transforms.CenterCrop(size)]
    )
    normalize = transforms.Normalize(config["mean"], config["std"])
    steps = transforms.Compose([*cut, transforms.ToTensor(), normalize])
    return ImageFolder(folder, steps, loader=decoded)


def outputs(run: Callable[[torch.Tensor], torch.Tensor], data: ImageFolder) -> torch.Tensor:
    with torch.no_grad():
        return torch.cat([run(x) for x, _ in DataLoader(data, BATCH)])


def fit(
    layers: torch.nn.Module, data: Dataset, weights: torch.Tensor, rate: float, epochs: int
) -> None:
    loader = DataLoader(data, BATCH, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(layers.train().parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rate, epochs * len(loader), pct_start=0.1, cycle_momentum=False
    )
    for _ in range(epochs):
        for x, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(layers(x), labels, weights).backward()
            optimizer.step()
            schedule.step()


def balanced_accuracy(name: str, folder: Path, recipe: Recipe, size: int, epochs: int) -> float:
    torch.manual_seed(0)
    classes = len(list((folder / "train").iterdir()))
    model = timm.create_model(f"hf_hub:{name}", pretrained=True, num_classes=classes).eval()
    model = model.to(memory_format=torch.channels_last)
    train = photos(folder / "train", size, model.pretrained_cfg, augments=recipe.augments)
    labels = torch.tensor(train.targets)
    weights = 1 / torch.bincount(labels)
    if recipe.trained == "head":
        features = outputs(
            lambda x: model.forward_head(model.forward_features(x), pre_logits=True), train
        )
        fit(model.get_classifier(), TensorDataset(features, labels), weights, recipe.rate, epochs)
    else:
        fit(model, train, weights, recipe.rate, epochs)

    test = photos(folder / "test", size, model.pretrained_cfg, augments=False)
    guesses, truth = outputs(model.eval(), test).argmax(1), torch.tensor(test.targets)
    return sum(float((guesses[truth == c] == c).float().mean()) for c in range(classes)) / classes
