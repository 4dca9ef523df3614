"""The sweep of bench/recipes. Each trains on all the photos, and its last weights are scored."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

BATCH = 16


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
    return ImageFolder(folder, transforms.Compose([*cut, transforms.ToTensor(), normalize]))


def balanced_accuracy(name: str, folder: Path, recipe: Recipe, size: int, epochs: int) -> float:
    torch.manual_seed(0)
    classes = len(list((folder / "train").iterdir()))
    model = timm.create_model(f"hf_hub:{name}", pretrained=True, num_classes=classes)
    train = photos(folder / "train", size, model.pretrained_cfg, augments=recipe.augments)
    loader = DataLoader(train, BATCH, shuffle=True, drop_last=True)
    weights = 1 / torch.bincount(torch.tensor(train.targets))
    if recipe.trained == "head":
        model.requires_grad_(False).get_classifier().requires_grad_(True)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], recipe.rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, recipe.rate, epochs * len(loader), pct_start=0.1, cycle_momentum=False
    )
    model.train(recipe.trained == "all")
    for _ in range(epochs):
        for x, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), labels, weights).backward()
            optimizer.step()
            schedule.step()

    test = photos(folder / "test", size, model.pretrained_cfg, augments=False)
    with torch.no_grad():
        guesses = torch.cat([model.eval()(x).argmax(1) for x, _ in DataLoader(test, BATCH)])
    truth = torch.tensor(test.targets)
    return sum(float((guesses[truth == c] == c).float().mean()) for c in range(classes)) / classes
