"""Exports the PyTorch models in each way, and trains them with PyTorch."""

from pathlib import Path

import numpy as np
import torch
import torch_models
import torch_published
from reference import LEARNING_RATE, Array, Arrays, Reference, batches, inputs_of, update_cases
from torch.fx.experimental import optimization
from torch.nn import functional
from torch_models import Job

TRAINING = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
EXPORTS: dict[str, dict[str, object]] = {
    "default": {},
    "unoptimized": {"optimize": False},
    "traced": {"dynamo": False},
    "training": {"dynamo": False, **TRAINING},
    "opset11": {"dynamo": False, "opset_version": 11},
    "scripted": {"dynamo": False},
}
CASES = {
    f"torch-{make.__name__}-{export}": (make, export)
    for make, exports in (torch_models.MODELS | torch_published.MODELS).items()
    for export in exports.split()
}


def build(name: str) -> Job:
    """The model is in the mode in which it is exported, and so trained."""
    make, export = CASES[name]
    torch.manual_seed(0)
    job = make()
    job.model.train(export == "training")
    for parameter in torch_models.UNSETTLED.get(name, []):
        job.model.get_parameter(parameter).requires_grad_(False)
    return job


def tensors_of(batch: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in inputs_of(batch).items()}


def forward(job: Job, batch: Arrays) -> torch.Tensor:
    inputs = tensors_of(batch)
    output = job.model(inputs["x"]) if "x" in inputs else job.model(**inputs)
    return getattr(output, "logits", output)


def loss_of(job: Job, batch: Arrays) -> torch.Tensor:
    output, labels = forward(job, batch), torch.from_numpy(batch["labels"])
    if job.loss == "mse":
        return functional.mse_loss(output, labels)
    if job.loss == "bce":
        return functional.binary_cross_entropy(output, labels)
    if job.loss == "causal-lm":
        output, labels = output[:, :-1], labels[:, 1:]
    logits = output.log() if job.ending == "probabilities" else output
    return functional.cross_entropy(logits.movedim(job.class_axis, 1), labels)


def state_of(job: Job) -> Arrays:
    return {name: tensor.numpy().copy() for name, tensor in job.model.state_dict().items()}


def predict(job: Job) -> Array:
    job.model.eval()
    return forward(job, next(batches(job.data))).detach().numpy()


def train(job: Job) -> Reference:
    before = state_of(job)
    optimizer = torch.optim.SGD(job.model.parameters(), LEARNING_RATE)
    losses = []
    for batch in batches(job.data):
        optimizer.zero_grad()
        loss = loss_of(job, batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return Reference(job.loss, losses, before, state_of(job), predict(job))


def export(job: Job, how: str, path: Path) -> None:
    model = job.model
    inputs = tensors_of(next(batches(job.data)))
    args, kwargs = ((inputs["x"],), {}) if "x" in inputs else ((), inputs)
    torch.onnx.export(
        torch.jit.script(model) if how == "scripted" else model, args, path, kwargs=kwargs,
        input_names=list(inputs), verbose=False, **EXPORTS[how],
    )  # fmt: skip


def fold_batch_norms(job: Job) -> None:
    """As the exporters do in evaluation mode, unless they are told not to optimize."""
    if any(isinstance(module, torch.nn.BatchNorm2d) for module in job.model.modules()):
        job.model = optimization.fuse(job.model).requires_grad_()


def make(name: str, folder: Path) -> Reference:
    job = build(name)
    np.savez(folder / "data.npz", **job.data)
    export(job, CASES[name][1], folder / "model.onnx")
    if CASES[name][1] in ("default", "traced"):
        fold_batch_norms(job)
    return train(job)


if __name__ == "__main__":
    update_cases(CASES, make)
