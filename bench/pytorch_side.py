"""PyTorch's side of the benchmark, as a process of its own so that its peak RSS can be read."""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from workloads import BATCHES_OF_DATA, MOMENTUM, Workload, find_workload

IMAGE_CLASSES = 1000
SGEMM_SIDE = 2048
Arrays = dict[str, torch.Tensor]


class Scores(torch.nn.Module):
    """A transformer that gives its logits alone."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(input_ids=input_ids, attention_mask=mask).logits
        return logits


def make_network(workload: Workload) -> torch.nn.Module:
    """Each library is imported only where it is used, since it adds to the peak RSS."""
    torch.manual_seed(0)
    if workload.tokens:
        import transformers

        kind = getattr(transformers, workload.architecture)
        config = kind.config_class(use_cache=False, attn_implementation="sdpa", **workload.settings)
        return Scores(kind(config)).train()
    import torchvision

    network: torch.nn.Module = torchvision.models.get_model(
        workload.architecture, **workload.settings
    )
    return network.train()


def make_data(workload: Workload, network: torch.nn.Module) -> Arrays:
    samples = BATCHES_OF_DATA * workload.batch
    if not workload.tokens:
        images = torch.randn(samples, 3, workload.pixels, workload.pixels)
        return {"x": images, "labels": torch.randint(IMAGE_CLASSES, (samples,))}
    config = network.model.config
    data = {"input_ids": torch.randint(config.vocab_size, (samples, workload.tokens))}
    data["attention_mask"] = torch.ones_like(data["input_ids"])
    if workload.loss != "causal-lm":
        data["labels"] = torch.randint(config.num_labels, (samples,))
    return data


def inputs_of(data: Arrays, batch: slice) -> Arrays:
    return {name: array[batch] for name, array in data.items() if name != "labels"}


def loss_of(network: torch.nn.Module, data: Arrays, batch: slice) -> torch.Tensor:
    scores = network(*inputs_of(data, batch).values())
    if "labels" in data:
        return torch.nn.functional.cross_entropy(scores, data["labels"][batch])
    # Shifting the labels spares a copy of the scores.
    labels = torch.nn.functional.pad(data["input_ids"][batch, 1:], (0, 1), value=-100)
    return torch.nn.functional.cross_entropy(scores.flatten(0, 1), labels.flatten())


def export(workload: Workload, folder: Path) -> None:
    """Writes model.onnx and data.npz, and prints the first batch's loss without any dropout."""
    network = make_network(workload)
    data = make_data(workload, network)
    np.savez(folder / "data.npz", **{name: array.numpy() for name, array in data.items()})
    inputs = inputs_of(data, slice(2))
    warnings.simplefilter("ignore")  # the exporter has one for each BatchNorm
    with torch.no_grad():
        torch.onnx.export(
            network,
            tuple(inputs.values()),
            folder / "model.onnx",
            dynamo=False,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
            opset_version=20,
            input_names=list(inputs),
            dynamic_axes={name: {0: "batch"} for name in inputs},
        )
        if workload.has_dropout:
            print(json.dumps({"loss": loss_of(network.eval(), data, slice(workload.batch)).item()}))


def fuse_gelus(network: torch.nn.Module) -> None:
    """GPT-2 spells its GELU out in eight operations, and PyTorch has one kernel for it."""
    for name, module in list(network.named_modules()):
        if type(module).__name__ == "NewGELUActivation":
            network.set_submodule(name, torch.nn.GELU(approximate="tanh"))


def sgemm_rate() -> float:
    matrix, result = torch.rand(SGEMM_SIDE, SGEMM_SIDE), torch.zeros(SGEMM_SIDE, SGEMM_SIDE)
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        torch.mm(matrix, matrix, out=result)
        seconds.append(time.perf_counter() - start)
    return 2 * SGEMM_SIDE**3 / min(seconds)


def announce(workload: Workload) -> None:
    rate = sgemm_rate() if workload.sgemm_target else 0
    ready = {"event": "ready", "version": torch.__version__, "sgemm_flops_per_second": rate}
    print(json.dumps(ready), flush=True)


def take_steps(
    optimizer: torch.optim.Optimizer, loss_at: Callable[[int], torch.Tensor], steps: int
) -> None:
    """Prints JSON lines as `ebbtrain train` does."""
    for step in range(steps):
        optimizer.zero_grad()
        loss = loss_at(step)
        torch.autograd.backward(loss)
        optimizer.step()
        print(json.dumps({"event": "step", "loss": loss.item()}), flush=True)


def train(workload: Workload, folder: Path, steps: int) -> None:
    network = make_network(workload)
    with np.load(folder / "data.npz") as file:
        data = {name: torch.from_numpy(file[name]) for name in file}
    rate = workload.learning_rate
    optimizer: torch.optim.Optimizer
    if workload.tokens:
        fuse_gelus(network)
        optimizer = torch.optim.AdamW(network.parameters(), lr=rate, fused=True)
    else:
        network = network.to(memory_format=torch.channels_last)
        data["x"] = data["x"].contiguous(memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(network.parameters(), lr=rate, momentum=MOMENTUM, fused=True)
    size = workload.batch
    batches = [slice(index * size, (index + 1) * size) for index in range(BATCHES_OF_DATA)]
    announce(workload)
    take_steps(optimizer, lambda step: loss_of(network, data, batches[step % len(batches)]), steps)


def read_arguments(description: str | None) -> argparse.Namespace:
    """Reads the arguments that both sides take, and sets the number of threads."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workload")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--steps", type=int, help="to train for; without it, the files are written")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    return options


def main() -> None:
    options = read_arguments(__doc__)
    workload = find_workload(options.workload, options.small)
    if options.steps:
        train(workload, options.folder, options.steps)
    else:
        export(workload, options.folder)


if __name__ == "__main__":
    main()
