"""Loads ebbtrain's safetensors and adapters back into PyTorch and PEFT."""

import shutil
from pathlib import Path

import numpy as np
import peft
import safetensors.torch
from checks import (
    Faults,
    Run,
    check_checkpoint,
    check_onnx,
    check_training,
    compare,
    loss_flag,
    weight_tolerance,
)
from exceptions import MERGED_ADAPTERS
from reference import Reference
from torch_side import build, predict, state_of, train

# The flags of fine-tuning, and the cases that each is tried on.
NEW_HEADS = ("cnn", "softmax", "unet", "encoder", "bert", "vit", "convnext")
ADAPTERS = {
    "tied": ["", "--train head.weight", "--train norm.*"],
    "cnn": ["--lora-targets 9"],
    "softmax": ["", "--new-head"],
    "attention": [""],
    "encoder": [""],
    "bert": ["--new-head"],
    "gpt2": ["", "--train *wte*"],
    "llama": ["--lora-targets q_proj,v_proj", "--train *embed_tokens*"],
    "vit": [""],
    "convnext": [""],
}


def check_safetensors(run: Run, reference: Reference, flags: str = "") -> Faults:
    """A tensor that the file leaves out keeps its first value, which must then be right."""
    run.train(f"{flags} {loss_flag(reference)} --run-dir run --out weights.safetensors")
    yield from check_checkpoint(run, "weights.safetensors")
    job = build(run.case.name)
    saved = safetensors.torch.load_file(run.folder / "weights.safetensors")
    unknown = job.model.load_state_dict(saved, strict=False).unexpected_keys
    if unknown:
        yield f"PyTorch does not know {', '.join(unknown)}"
    yield from compare("the output in PyTorch", predict(job), reference.output)
    for name, got in state_of(job).items():
        if name not in reference.after:  # The exporter has folded it into another.
            continue
        error = np.abs(got - reference.after[name]).max()
        if got.dtype.kind == "f" and not error <= weight_tolerance(reference, name):
            movement = np.abs(reference.after[name] - reference.before[name]).max()
            state = "saved" if name in saved else "not saved"
            yield f"{name} ({state}) is off by {error:.2g}, and PyTorch moved it by {movement:.2g}"


def start_of(run: Run, flags: str, reference: Reference) -> None:
    """Saves the fresh weights that ebbtrain draws, for PyTorch to start from."""
    run.train(f"{flags} {loss_flag(reference)}", steps=1, rate=0)


def check_new_head(run: Run, reference: Reference) -> Faults:
    start_of(run, "--new-head --out start.safetensors", reference)
    job = build(run.case.name)
    start = safetensors.torch.load_file(run.folder / "start.safetensors")
    statistics = {name: reference.before[name] for name in start if "running_" in name}
    start |= {name: start[name].new_tensor(array) for name, array in statistics.items()}
    job.model.load_state_dict(start, strict=False)
    tuned = train(job)
    changed = [
        n for n in start if not np.array_equal(tuned.before.get(n, ()), reference.before.get(n, ()))
    ]
    if len({Path(name).stem for name in changed}) != 1:
        yield f"the new head is not one layer: {changed}"
    yield from check_training(run, tuned, "--new-head")
    shutil.rmtree(run.folder / "run")
    yield from check_safetensors(run, tuned, "--new-head")


def train_adapter(case: str, adapter: Path) -> list[float]:
    """PEFT's losses, when it trains the adapters and each whole parameter in their file."""
    job = build(case)
    training = job.model.training
    job.model = peft.PeftModel.from_pretrained(job.model, adapter, is_trainable=True)
    job.model.train(training)
    saved = safetensors.torch.load_file(adapter / "adapter_model.safetensors")
    for name, parameter in job.model.named_parameters(remove_duplicate=False):
        if name in saved:
            parameter.requires_grad_()
    return train(job).losses


def check_adapter(run: Run, reference: Reference, flags: str) -> Faults:
    """PEFT trains the same adapters to the same losses, and loads ebbtrain's as the same model."""
    flags = f"--lora 2 {flags}"
    start_of(run, f"{flags} --adapter-out start", reference)
    losses = run.train(f"{flags} {loss_flag(reference)} --adapter-out adapter --out merged.onnx")
    if not any(map(run.case.match, MERGED_ADAPTERS)):
        yield from compare("losses", losses, train_adapter(run.case.name, run.folder / "start"))
    job = build(run.case.name)
    job.model = peft.PeftModel.from_pretrained(job.model, run.folder / "adapter")
    yield from check_onnx(run, "merged.onnx", predict(job))
