"""Exports the Flax models through jax2onnx, and trains them with JAX."""

from pathlib import Path

import jax
import jax.numpy as jnp
import jax2onnx
import numpy as np
import onnx
from flax import nnx
from jax_models import MODELS, Job
from reference import BATCH, LEARNING_RATE, Array, Arrays, Reference, batches, update_cases

CASES = {f"jax-{make.__name__}": make for make in MODELS}


def weights_of(job: Job) -> Arrays:
    state = nnx.to_flat_state(nnx.state(job.model, (nnx.Param, nnx.BatchStat)))
    return {"/".join(map(str, path)): np.array(variable[...]) for path, variable in state}


def train(job: Job, data: Arrays) -> list[float]:
    def loss_of(model: nnx.Module, batch: Arrays) -> Array:
        output, labels = model(batch["x"]), batch["labels"]
        if job.loss == "bce":
            return -jnp.log(jnp.where(labels, output, 1 - output)).mean()
        logs = jnp.log(output) if job.probabilities else jax.nn.log_softmax(output)
        return -jnp.take_along_axis(logs, labels[..., None], -1).mean()

    differentiate = nnx.jit(nnx.value_and_grad(loss_of))
    losses = []
    for batch in batches(data):
        loss, gradients = differentiate(job.model, batch)
        weights = nnx.state(job.model, nnx.Param)
        nnx.update(job.model, jax.tree.map(lambda w, g: w - LEARNING_RATE * g, weights, gradients))
        losses.append(float(loss))
    return losses


def make(name: str, folder: Path) -> Reference:
    job = CASES[name](nnx.Rngs(0))
    if not job.fresh:
        noise = np.random.default_rng(0).uniform
        state = nnx.state(job.model, (nnx.Param, nnx.BatchStat))
        nnx.update(job.model, jax.tree.map(lambda w: w + noise(-0.2, 0.2, w.shape), state))
    data = {"x": job.x, "labels": job.labels}
    np.savez(folder / "data.npz", **data)
    example = jax.ShapeDtypeStruct(job.x[:BATCH].shape, job.x.dtype)
    onnx.save(jax2onnx.to_onnx(job.model, [example], input_names=["x"]), folder / "model.onnx")
    before = weights_of(job)
    losses = train(job, data)
    return Reference(job.loss, losses, before, weights_of(job), np.array(job.model(job.x[:BATCH])))


if __name__ == "__main__":
    update_cases(CASES, make)
