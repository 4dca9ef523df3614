"""Makes the pilot benchmark's model and stream of samples, and runs bench/dynamic on them.

The model is a shared layer and then four layers of eight experts. Each router is a learned linear
map of the pooled activation before it. PyTorch pretrains it briefly, with narrow experts and a loss
that keeps them all in use. The experts are then widened, and ebbtrain trains all of it further.
"""

import argparse
import gzip
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

LAYERS, EXPERTS, CHANNELS, NARROW, CLASSES = 4, 8, 16, 8, 10
PRETRAINING_BATCH = 64
BALANCE = 0.3  # the weight of the loss that spreads samples over the experts


def residual(width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(CHANNELS, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, CHANNELS, 1)
    )


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.router = nn.Linear(CHANNELS, EXPERTS)
        self.experts = nn.ModuleList(residual(width) for _ in range(EXPERTS))

    def forward(self, x: Tensor) -> Tensor:
        """For one sample. Scripted, each expert is an If."""
        share, choice = self.router(x.mean(dim=(2, 3))).softmax(1).topk(1)
        y = x
        for number, expert in enumerate(self.experts):
            if bool(choice == number):
                y = x + share * expert(x)
        return y


class Network(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(1, CHANNELS, 5, padding=2)
        self.shared = residual(width)
        self.layers = nn.Sequential(*(Layer(width) for _ in range(LAYERS)))
        self.head = nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(CHANNELS * 49, CLASSES))

    def start(self, image: Tensor) -> Tensor:
        x = self.stem(image).relu()
        return torch.add(x, self.shared(x))

    def forward(self, image: Tensor) -> Tensor:
        scores: Tensor = self.head(self.layers(self.start(image)))
        return scores


def route_batch(layer: Layer, norm: nn.BatchNorm1d, x: Tensor) -> tuple[Tensor, Tensor]:
    """The layer on a batch, and how unevenly it uses its experts."""
    chances = (4 * layer.router(norm(x.mean(dim=(2, 3))))).softmax(1)
    share, choice = chances.max(1)
    order = choice.argsort()
    counts = choice.bincount(minlength=EXPERTS)
    parts = zip(layer.experts, torch.split(x[order], counts.tolist()), strict=True)
    changes = torch.cat([expert(part) for expert, part in parts])[order.argsort()]
    return x + share[:, None, None, None] * changes, EXPERTS * (counts / len(x)) @ chances.mean(0)


def pretrain(images: Tensor, labels: Tensor) -> Network:
    """The routers see standardised features, and that is folded into them afterwards."""
    network = Network(NARROW)
    layers = [layer for layer in network.layers if isinstance(layer, Layer)]
    norms = [nn.BatchNorm1d(CHANNELS, affine=False, momentum=0.3) for _ in layers]
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    batches = list(
        zip(
            torch.split(images, PRETRAINING_BATCH),
            torch.split(labels, PRETRAINING_BATCH),
            strict=True,
        )
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for image, label in batches:
        x, loss = network.start(image), torch.zeros(())
        for layer, norm in zip(layers, norms, strict=True):
            x, imbalance = route_batch(layer, norm, x)
            loss = loss + BALANCE * imbalance
        optimizer.zero_grad()
        torch.autograd.backward(loss + functional.cross_entropy(network.head(x), label))
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        for layer, norm in zip(layers, norms, strict=True):
            assert norm.running_mean is not None and norm.running_var is not None
            layer.router.weight *= 4 / (norm.running_var + norm.eps).sqrt()
            layer.router.bias.copy_(4 * layer.router.bias - layer.router.weight @ norm.running_mean)
    return network


def widen(narrow: Network, width: int) -> Network:
    """The new channels start with next to no say in the result."""
    wide = Network(width)
    with torch.no_grad():
        for (name, old), new in zip(narrow.named_parameters(), wide.parameters(), strict=True):
            if name.endswith(".2.weight"):
                new.mul_(0.01)
            new[tuple(slice(length) for length in old.shape)] = old
    return wide


def read_idx(path: Path, header_bytes: int) -> Tensor:
    return torch.from_numpy(
        np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8)[header_bytes:].copy()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", type=Path, required=True, help="in the build folder")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--width", type=int, default=384, help="of each expert")
    parser.add_argument("--pretraining", type=int, default=6400, help="samples")
    parser.add_argument("--warm-up", type=int, default=2000, help="steps before any is measured")
    parser.add_argument("--steps", type=int, default=300, help="measured for each policy")
    parser.add_argument("--spare", type=int, default=9, help="MiB above the least budget")
    parser.add_argument("--io-limit", type=int, default=300, help="MiB a second")
    options = parser.parse_args()
    folder = options.command.parent / "bench" / "pilot-files"
    folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    images = read_idx(options.data / "train-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    labels = read_idx(options.data / "train-labels-idx1-ubyte.gz", 8).long()
    seen, end = options.pretraining, options.pretraining + options.warm_up + 4 * options.steps
    pixels = (images[:end] / 255 - 0.286) / 0.353
    network = widen(pretrain(pixels[:seen], labels[:seen]), options.width)
    torch.onnx.export(
        torch.jit.script(network.eval()), (pixels[:1],), folder / "model.onnx", dynamo=False
    )

    # No sample comes twice. After the measured steps, the garments lie on their side.
    shift = seen + options.warm_up + options.steps
    torch.cat([pixels[seen:shift], pixels[shift:].rot90(dims=(2, 3))]).numpy().tofile(
        folder / "images"
    )
    labels[seen:end].numpy().tofile(folder / "labels")
    program = options.command.parent / "bench" / "dynamic" / "bench_pilot"
    numbers = (options.warm_up, options.steps, options.spare, options.io_limit)
    os.chdir(folder)
    os.execv(program, [str(program), *map(str, numbers)])


if __name__ == "__main__":
    main()
