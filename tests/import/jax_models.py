"""Small Flax models, each with its data."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from reference import Array, integers, normal, tokens


@dataclass
class Job:
    model: nnx.Module
    x: Array
    labels: Array
    loss: str = "cross-entropy"
    probabilities: bool = False
    fresh: bool = False  # else every weight is moved first, as if the model had been trained


def mlp(rngs: nnx.Rngs) -> Job:
    """Its fresh biases are equal."""
    model = nnx.Sequential(
        nnx.Linear(6, 3, rngs=rngs), nnx.LayerNorm(3, rngs=rngs), nnx.gelu,
        nnx.Linear(3, 3, rngs=rngs), nnx.tanh, nnx.Linear(3, 3, rngs=rngs), nnx.softmax,
    )  # fmt: skip
    return Job(model, normal(6), integers(3), probabilities=True, fresh=True)


def cnn(rngs: nnx.Rngs) -> Job:
    model = nnx.Sequential(
        nnx.Conv(3, 4, (3, 3), rngs=rngs), nnx.BatchNorm(4, use_running_average=True, rngs=rngs),
        nnx.relu, lambda h: nnx.avg_pool(h, window_shape=(2, 2), strides=(2, 2)),
        nnx.Conv(4, 4, (3, 3), strides=2, rngs=rngs), nnx.silu,
        lambda h: h.reshape(h.shape[0], -1), nnx.Linear(16, 3, rngs=rngs), nnx.log_softmax,
    )  # fmt: skip
    return Job(model, normal(8, 8, 3), integers(3))


def segmenter(rngs: nnx.Rngs) -> Job:
    """It has as many classes as rows, so that the labels' shape does not show the class axis."""
    model = nnx.Sequential(
        nnx.Conv(3, 4, (3, 3), rngs=rngs), nnx.GroupNorm(4, 2, rngs=rngs), nnx.relu,
        nnx.Conv(4, 8, (1, 1), rngs=rngs),
    )  # fmt: skip
    return Job(model, normal(8, 8, 3), integers(8, 8, 8))


def sigmoid(rngs: nnx.Rngs) -> Job:
    """It scales its input by constants, and spells its sigmoid out."""
    mean, deviation = np.array([0, 5, 9, 1], "f4"), np.array([1, 2, 3, 0.5], "f4")
    model = nnx.Sequential(
        lambda x: (x - mean) / deviation, nnx.Linear(4, 8, rngs=rngs), nnx.relu,
        nnx.Linear(8, 1, rngs=rngs), lambda z: 1 / (1 + jnp.exp(-z)),
    )  # fmt: skip
    labels = integers(2, 1).astype(np.float32)
    return Job(model, normal(4) * deviation + mean, labels, "bce", probabilities=True)


class Plain(nnx.Module):
    """It uses no layers, and spells out its norm and its softmax."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.w1, self.b1, self.scale, self.w2 = (
            nnx.Param(jax.random.normal(rngs.params(), shape) / 2)
            for shape in ((6, 8), (8,), (8,), (8, 3))
        )

    def __call__(self, x: Array) -> Array:
        h = jnp.tanh(x @ self.w1[...] + self.b1[...])
        h = (h - h.mean(-1, keepdims=True)) / jnp.sqrt(h.var(-1, keepdims=True) + 1e-5)
        z = jnp.einsum("nd,dc->nc", h * self.scale[...], self.w2[...])
        e = jnp.exp(z - jax.lax.stop_gradient(z.max(-1, keepdims=True)))
        return e / e.sum(-1, keepdims=True)


def plain(rngs: nnx.Rngs) -> Job:
    return Job(Plain(rngs), normal(6), integers(3), probabilities=True)


class Transformer(nnx.Module):
    """Its head is its embedding."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.embed, self.norm = nnx.Embed(20, 8, rngs=rngs), nnx.RMSNorm(8, rngs=rngs)
        self.positions = nnx.Param(jax.random.normal(rngs.params(), (6, 8)))
        self.attention = nnx.MultiHeadAttention(2, 8, decode=False, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        h = self.embed(x) + self.positions[...]
        return self.embed.attend(h + self.attention(self.norm(h)))


def transformer(rngs: nnx.Rngs) -> Job:
    return Job(Transformer(rngs), tokens(20, 6).astype(np.int32), integers(20, 6))


MODELS: list[Callable[[nnx.Rngs], Job]] = [mlp, cnn, segmenter, sigmoid, plain, transformer]
