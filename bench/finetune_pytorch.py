"""PyTorch's side of bench/finetune: `finetune_pytorch.py ACTION JOB FOLDER THREADS`.

Each action is a process of its own, and ends by printing one JSON object.
Libraries are imported where they are used, so that a job's peak RSS holds only what it needs.
"""

import json
import resource
import sys
import time
import warnings
from pathlib import Path
from statistics import median

import safetensors.torch
import torch
from finetune_data import Samples, read_batch, write_samples
from finetune_jobs import JOBS, OPTIMIZER_JOBS, RESNET_STAGE, Job

FASHION_CLASSES = 10
EXAMPLE_BATCH = 2

Report = dict[str, float | str]


def load_pretrained(job: Job, new_head: bool = True) -> torch.nn.Module:
    """Dropout is off, because the two sides would draw different masks."""
    torch.manual_seed(0)
    if job.task == "images":
        import timm

        classes = FASHION_CLASSES if new_head else None
        return timm.create_model(job.checkpoint, pretrained=True, num_classes=classes)

    import transformers

    if job.task == "topics":
        return transformers.AutoModelForSequenceClassification.from_pretrained(
            job.checkpoint, num_labels=len(job.fortunes), dtype=torch.float32
        ).eval()
    return transformers.AutoModelForCausalLM.from_pretrained(
        job.checkpoint, use_cache=False, dtype=torch.float32
    ).eval()


def with_adapter(model: torch.nn.Module, folder: Path) -> torch.nn.Module:
    import peft

    return peft.PeftModel.from_pretrained(model, folder, is_trainable=True).eval()


def inputs_of(batch: Samples) -> Samples:
    return {name: array for name, array in batch.items() if name != "labels"}


def predict(job: Job, model: torch.nn.Module, batch: Samples) -> torch.Tensor:
    return model(batch["x"]) if job.task == "images" else model(**inputs_of(batch)).logits


def loss_of(job: Job, logits: torch.Tensor, batch: Samples) -> torch.Tensor:
    if job.task != "language":
        return torch.nn.functional.cross_entropy(logits, batch["labels"])
    following = torch.nn.functional.pad(batch["input_ids"][:, 1:], (0, 1), value=-100)
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), following.flatten())


def score(job: Job, model: torch.nn.Module, folder: Path) -> float:
    model.eval()
    total = 0.0
    for first in range(0, job.held_out, job.batch):
        batch = read_batch(folder / "held-out", first, job.batch)
        with torch.no_grad():
            logits = predict(job, model, batch)
        if job.metric == "loss":
            total += loss_of(job, logits, batch).item() * len(logits)
        else:
            total += (logits.argmax(1) == batch["labels"]).sum().item()
    return total / job.held_out


def export_for_training(model: torch.nn.Module, example: torch.Tensor, path: Path) -> None:
    """Tracing moves the running statistics, so the pretrained ones are put back in the file."""
    import onnx

    buffers = {name: buffer.numpy().copy() for name, buffer in model.named_buffers()}
    torch.onnx.export(
        model.train(),
        (example,),
        path,
        dynamo=False,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
        input_names=["x"],
        dynamic_axes={"x": {0: "batch"}},
    )
    exported = onnx.load(path)
    for tensor in exported.graph.initializer:
        if tensor.name in buffers:
            tensor.CopyFrom(onnx.numpy_helper.from_array(buffers[tensor.name], tensor.name))
    onnx.save(exported, path)


def export(job: Job, folder: Path) -> Report:
    """Writes the data, and the model by the recipes of docs/guide/exporting.md."""
    write_samples(job, folder)
    model = load_pretrained(job, new_head=False)
    example = inputs_of(read_batch(folder / "train", 0, EXAMPLE_BATCH))
    path = folder / "model.onnx"
    if job.task == "images":
        export_for_training(model, example["x"], path)
    else:
        torch.onnx.export(model.eval(), (), path, kwargs=example, optimize=False)
    return {"version": torch.__version__}


def load_start(job: Job, folder: Path) -> torch.nn.Module:
    """The pretrained model, with the fresh head or adapters that ebbtrain draws."""
    model, start = load_pretrained(job), folder / "start" / job.weights_name
    if job.lora:
        return with_adapter(model, start)
    if job.task == "images":
        state = safetensors.torch.load_file(start)
        state = {key: state[key] for key in state if key.startswith("fc.")}
        model.load_state_dict(state, strict=False)
        for name, parameter in model.named_parameters():
            parameter.requires_grad = name.startswith((RESNET_STAGE, "fc"))
        model.train()
    return model


def train(job: Job, folder: Path) -> Report:
    model = load_start(job, folder)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=job.learning_rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / job.steps)
    losses, seconds = [], []
    for step in range(job.steps):
        start_seconds = time.perf_counter()
        batch = read_batch(folder / "train", step * job.batch, job.batch)
        optimizer.zero_grad()
        loss = loss_of(job, predict(job, model, batch), batch)
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start_seconds)
    return {
        # Read before the scoring, which is no part of training.
        "peak_rss_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10,
        "step_seconds": median(seconds),
        "first_loss": losses[0],
        "after": score(job, model, folder),
        "before": score(job, load_start(job, folder), folder),
    }


def load_back(job: Job, folder: Path) -> Report:
    """Scores ebbtrain's weights in PyTorch, and compares its ONNX file's logits with PyTorch's."""
    import onnxruntime

    model, weights = load_pretrained(job), folder / "tuned" / job.weights_name
    if job.lora:
        model = with_adapter(model, weights)
    else:
        missing, extra = model.load_state_dict(safetensors.torch.load_file(weights), strict=False)
        if wrong := [key for key in missing if not key.endswith("num_batches_tracked")] + extra:
            sys.exit(f"{weights} does not match the model in {wrong}")

    batch = inputs_of(read_batch(folder / "held-out", 0, EXAMPLE_BATCH))
    with torch.no_grad():
        expected = predict(job, model.eval(), batch)
    session = onnxruntime.InferenceSession(folder / "tuned" / "model.onnx")
    logits = session.run(None, {name: array.numpy() for name, array in batch.items()})[0]
    error = (torch.from_numpy(logits) - expected).abs().max() / expected.abs().max()
    return {"score": score(job, model, folder), "onnx_error": error.item()}


ACTIONS = {"export": export, "train": train, "load-back": load_back}

if __name__ == "__main__":
    action, name, folder_name, threads = sys.argv[1:]
    warnings.simplefilter("ignore")  # the exporter has one for each BatchNorm
    torch.set_num_threads(int(threads))
    print(json.dumps(ACTIONS[action]((JOBS | OPTIMIZER_JOBS)[name], Path(folder_name))))
