"""PyTorch's side of the benchmark, as a process of its own so that its peak RSS can be read.

pytorch_side.py export WORKLOAD FOLDER               writes model.onnx and data.npz
pytorch_side.py train WORKLOAD FOLDER STEPS THREADS  prints JSON lines as `ebbtrain train` does
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
import torchvision
from workloads import BATCHES_OF_DATA, CLASSES, LEARNING_RATE, MOMENTUM, WORKLOADS, Workload


def make_network(workload: Workload) -> torch.nn.Module:
    torch.manual_seed(0)
    network: torch.nn.Module = torchvision.models.get_model(
        workload.torchvision_name, **workload.settings
    )
    return network.train()


def export(workload: Workload, folder: Path) -> None:
    network = make_network(workload)
    samples = BATCHES_OF_DATA * workload.batch
    images = torch.randn(samples, 3, workload.pixels, workload.pixels)
    np.savez(folder / "data.npz", x=images.numpy(), y=torch.randint(CLASSES, (samples,)).numpy())
    warnings.simplefilter("ignore")  # the exporter has one for each BatchNorm
    torch.onnx.export(
        network,
        (images[:2],),
        folder / "model.onnx",
        dynamo=False,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
        input_names=["x"],
        dynamic_axes={"x": {0: "batch"}},
    )


def train(workload: Workload, folder: Path, steps: int) -> None:
    network = make_network(workload).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), lr=LEARNING_RATE, momentum=MOMENTUM)
    with np.load(folder / "data.npz") as data:
        images = torch.from_numpy(data["x"]).contiguous(memory_format=torch.channels_last)
        labels = torch.from_numpy(data["y"])
    for step in range(steps):
        start_seconds = time.perf_counter()
        first = step % BATCHES_OF_DATA * workload.batch
        batch = slice(first, first + workload.batch)
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(network(images[batch]), labels[batch])
        torch.autograd.backward(loss)
        optimizer.step()
        seconds = time.perf_counter() - start_seconds
        print(json.dumps({"event": "step", "loss": loss.item(), "seconds": seconds}))
    print(json.dumps({"event": "done", "version": torch.__version__}))


if __name__ == "__main__":
    action, name, folder_name, *counts = sys.argv[1:]
    if action == "export":
        export(WORKLOADS[name], Path(folder_name))
    else:
        torch.set_num_threads(int(counts[1]))
        train(WORKLOADS[name], Path(folder_name), int(counts[0]))
