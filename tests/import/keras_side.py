"""Exports the Keras models through tf2onnx, and trains them with Keras."""

import os
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf2onnx
from keras_models import MODELS, Job
from reference import BATCH, LEARNING_RATE, Arrays, Reference, batches, update_cases
from tensorflow import keras

# A process has one version of Keras. Most published exports are from version 2.
KERAS_2 = "TF_USE_LEGACY_KERAS" in os.environ
CASES = {
    f"keras-{make.__name__}-{export}": (make, export)
    for make, exports in MODELS.items()
    for export in exports.split()
    if (export == "v2") == KERAS_2
}


def weights_of(job: Job) -> Arrays:
    return {w.name if KERAS_2 else w.path: w.numpy() for w in job.model.weights}


def train(job: Job, data: Arrays) -> list[float]:
    """An export is of the model in inference, so Dropout is off here too."""
    loss_of = {
        "cross-entropy": keras.losses.SparseCategoricalCrossentropy(from_logits=job.logits),
        "bce": keras.losses.BinaryCrossentropy(from_logits=job.logits),
        "mse": keras.losses.MeanSquaredError(),
    }[job.loss]
    optimizer = keras.optimizers.SGD(LEARNING_RATE)
    weights = [w for w in job.model.trainable_weights if w.numpy().any() or w.name not in job.lost]
    losses = []
    for batch in batches(data):
        with tf.GradientTape() as tape:
            loss = loss_of(batch["labels"], job.model(batch["x"], training=False))
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        losses.append(float(loss))
    return losses


def export(job: Job, how: str, path: str) -> None:
    """By Keras's own method, or by the recipe in docs/guide/exporting.md."""
    if how == "export":
        job.model(job.x)
        job.model.export(path, format="onnx", verbose=False)
        return
    for weight in job.model.trainable_weights:
        weight.assign_add(tf.random.normal(weight.shape, stddev=1e-6))
    x = keras.Input(job.x.shape[1:], dtype=job.x.dtype.name, name="x")
    signature = [tf.TensorSpec(x.shape, x.dtype, name="x")]
    tf2onnx.convert.from_keras(keras.Model(x, job.model(x)), signature, output_path=path)


def make(name: str, folder: Path) -> Reference:
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    make_job, how = CASES[name]
    job = make_job()
    if not job.fresh:
        for weight in job.model.weights:
            weight.assign_add(np.random.uniform(-0.2, 0.2, weight.shape))
    data = {"x": job.x, "labels": job.labels}
    np.savez(folder / "data.npz", **data)
    export(job, how, str(folder / "model.onnx"))
    job.model = job.as_exported() if job.as_exported else job.model
    before = weights_of(job)
    losses = train(job, data)
    return Reference(job.loss, losses, before, weights_of(job), job.model(job.x[:BATCH]).numpy())


if __name__ == "__main__":
    update_cases(CASES, make)
