"""Small Keras models, each with its data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from reference import Array, integers, normal, padded_tokens, tokens
from tensorflow import keras  # Keras 2 if TF_USE_LEGACY_KERAS is set

layers = keras.layers


@dataclass
class Job:
    model: Any
    x: Array
    labels: Array
    loss: str = "cross-entropy"
    logits: bool = False
    fresh: bool = True  # else every weight is moved first, as if the model had been trained
    lost: tuple[str, ...] = ("bias", "beta")  # of these, tf2onnx drops those that are all zeros
    as_exported: Callable[[], object] | None = None  # the model, if the exporter changes it


def sequence(x: Array, *stack: object) -> object:
    return keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name, name="x"), *stack])


def classifier(x: Array, *body: object, fresh: bool = True) -> Job:
    model = sequence(x, *body, layers.Dense(3, activation="softmax"))
    return Job(model, x, integers(3), fresh=fresh)


def mlp() -> Job:
    """Its fresh biases are equal, and the exporter merges or drops them."""
    return classifier(normal(6), *(layers.Dense(3, activation=f) for f in ("tanh", "relu")))


def activations() -> Job:
    body = [layers.Dense(8, activation=f) for f in ("swish", "elu", "selu", "softplus")]
    return classifier(normal(6), *body, layers.PReLU(), layers.LeakyReLU(), fresh=False)


def gelu() -> Job:
    return classifier(normal(6), layers.Dense(8, activation="gelu"), fresh=False)


def normalization() -> Job:
    x = normal(4) * np.array([1, 100, 1000, 0.1], "f4") + np.array([0, 500, 9000, 1], "f4")
    layer = layers.Normalization()
    layer.adapt(x)
    return classifier(x, layer, layers.Dense(8, activation="relu"))


def regression() -> Job:
    """It scales its answer back to the units of the labels."""
    x, labels = normal(4), normal(2) * 2 + 5
    units = layers.Normalization(mean=[5, 4], variance=[4, 2], invert=True)
    model = sequence(x, layers.Dense(8, activation="tanh"), layers.Dense(2), units)
    return Job(model, x, labels, "mse", fresh=False)


def sigmoid() -> Job:
    x = normal(6)
    model = sequence(x, layers.Dense(8, activation="relu"), layers.Dense(1, activation="sigmoid"))
    return Job(model, x, integers(2, 1).astype(np.float32), "bce")


def layer_norm() -> Job:
    body = [layers.Dense(8), layers.LayerNormalization(), layers.Dense(8, activation="tanh")]
    return classifier(normal(6), *body, layers.LayerNormalization())


def other_norms() -> Job:
    body = [layers.Conv2D(4, 3), layers.GroupNormalization(2), layers.Flatten(), layers.Dense(8)]
    return classifier(
        normal(6, 6, 3), *body, layers.RMSNormalization(), layers.UnitNormalization(), fresh=False
    )


def batch_norm() -> Job:
    """The export holds each norm as one product and one sum, which are not its weights."""
    body = [layers.Dense(8, activation="relu"), layers.BatchNormalization(trainable=False)]
    return classifier(normal(6), *body, fresh=False)


def conv_batch_norm() -> Job:
    """The exporter folds the first norm into its convolution, and leaves the second."""
    conv, norm = layers.Conv2D(4, 3, use_bias=False), layers.BatchNormalization()
    rest = [layers.ReLU(), layers.DepthwiseConv2D(3), layers.BatchNormalization(trainable=False)]
    job = classifier(normal(6, 6, 3), conv, norm, *rest, layers.GlobalMaxPooling2D(), fresh=False)

    def folded() -> object:
        both = layers.Conv2D(4, 3)
        model = sequence(job.x, both, *job.model.layers[2:])
        scale = norm.gamma / (norm.moving_variance + norm.epsilon) ** 0.5
        both.set_weights([conv.kernel * scale, norm.beta - norm.moving_mean * scale])
        return model

    job.as_exported = folded
    return job


def cnn() -> Job:
    return classifier(
        normal(10, 10, 3) * 60 + 128,
        layers.Rescaling(1 / 127.5, offset=-1),
        layers.Conv2D(4, 3, padding="same", activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(4, 3, strides=2, padding="same", activation="relu"),
        layers.Flatten(),
        layers.Dropout(0.5),
    )


def separable() -> Job:
    return classifier(
        normal(10, 10, 3),
        layers.Normalization(mean=[0.4, 0.5, 0.6], variance=[0.5, 0.6, 0.7]),
        layers.SeparableConv2D(6, 3, padding="same", activation="relu"),
        layers.ZeroPadding2D(((0, 1), (0, 1))),
        layers.DepthwiseConv2D(3, strides=2, depth_multiplier=2),
        layers.ReLU(6),
        layers.AveragePooling2D(2, padding="same"),
        layers.GlobalAveragePooling2D(),
        fresh=False,
    )


def hard_swish() -> Job:
    """As in MobileNetV3. The exporter gives the shared 3 a shape, and puts it where a bias goes."""
    h = x = keras.Input((6, 6, 3), name="x")
    for channels, use_bias in ((4, True), (4, False), (1, True)):
        h = layers.Conv2D(channels, 3, padding="same", use_bias=use_bias)(h)
        h = h * layers.ReLU(6)(h + 3.0) / 6
    model = keras.Model(x, layers.Dense(3, activation="softmax")(layers.Flatten()(h)))
    return Job(model, normal(6, 6, 3), integers(3), fresh=False)


def conv1d() -> Job:
    """It gives a class to each time step."""
    x = normal(8, 2)
    first = layers.Conv1D(4, 3, padding="causal", activation="relu")
    model = sequence(x, first, layers.Conv1D(3, 1, activation="softmax"))
    return Job(model, x, integers(3, 8), fresh=False)


def unet_of(classes: int, ending: str | None) -> object:
    x = keras.Input((8, 8, 3), name="x")
    skip = layers.Conv2D(4, 3, padding="same", activation="relu")(x)
    low = layers.Conv2D(6, 3, padding="same", activation="relu")(layers.MaxPooling2D()(skip))
    ups = [layers.Conv2DTranspose(4, 3, strides=2, padding="same"), layers.UpSampling2D()]
    joined = layers.Concatenate()([skip, *(up(low) for up in ups)])
    return keras.Model(x, layers.Conv2D(classes, 1, activation=ending)(joined))


def unet_softmax() -> Job:
    return Job(unet_of(3, "softmax"), normal(8, 8, 3), integers(3, 8, 8))


def unet_logits() -> Job:
    """It has as many classes as rows, so that the labels' shape does not show the class axis."""
    return Job(unet_of(8, None), normal(8, 8, 3), integers(8, 8, 8), logits=True, fresh=False)


def unet_sigmoid() -> Job:
    masks = integers(2, 8, 8, 1).astype(np.float32)
    return Job(unet_of(1, "sigmoid"), normal(8, 8, 3), masks, "bce", fresh=False)


def embedding() -> Job:
    body = [layers.Embedding(20, 8, mask_zero=True), layers.GlobalAveragePooling1D()]
    return classifier(padded_tokens(20, 6).astype(np.int32), *body, fresh=False)


def transformer() -> Job:
    ids = keras.Input((6,), dtype="int32", name="x")
    h = layers.Embedding(20, 8)(ids)
    h = layers.LayerNormalization()(h + layers.MultiHeadAttention(2, 4)(h, h, use_causal_mask=True))
    h = layers.LayerNormalization()(h + layers.Dense(8)(layers.Dense(12, activation="relu")(h)))
    model = keras.Model(ids, layers.Dense(3, activation="softmax")(h))
    return Job(model, tokens(20, 6).astype(np.int32), integers(3, 6), lost=("bias",))


def lstm() -> Job:
    return classifier(normal(5, 3), layers.LSTM(4))


def gru() -> Job:
    return classifier(normal(5, 3), layers.GRU(4), fresh=False)


def bidirectional() -> Job:
    body = [layers.Bidirectional(layers.LSTM(4, return_sequences=True)), layers.SimpleRNN(5)]
    return classifier(normal(5, 3), *body, fresh=False)


def shared_layer() -> Job:
    x = keras.Input((6,), name="x")
    twice = layers.Dense(6, activation="tanh")
    model = keras.Model(x, layers.Dense(3)(twice(twice(x))))
    return Job(model, normal(6), integers(3), logits=True, fresh=False)


MODELS: dict[Callable[[], Job], str] = {
    mlp: "export recipe v2",
    activations: "export v2",
    gelu: "export v2",
    normalization: "export recipe v2",
    regression: "recipe",
    sigmoid: "export recipe v2",
    layer_norm: "export recipe v2",
    other_norms: "export",
    batch_norm: "export v2",
    conv_batch_norm: "export",
    cnn: "export recipe v2",
    separable: "recipe v2",
    hard_swish: "export v2",
    conv1d: "export v2",
    unet_softmax: "export recipe v2",
    unet_logits: "export",
    unet_sigmoid: "export",
    embedding: "export v2",
    transformer: "export recipe v2",
    lstm: "export recipe v2",
    gru: "export v2",
    bidirectional: "export v2",
    shared_layer: "export",
}
