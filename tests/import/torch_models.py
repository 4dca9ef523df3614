"""Small PyTorch models as people write them, each with its data and the ways to export it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from reference import Array, Arrays, integers, normal, padded_tokens, tokens
from torch import Tensor, nn
from torch.nn import functional


@dataclass
class Job:
    model: Any
    data: Arrays
    loss: str = "cross-entropy"
    ending: str = "logits"  # or "probabilities"; log-probabilities serve as logits
    class_axis: int = -1


def classifier(model: nn.Module, x: Array, ending: str = "logits") -> Job:
    return Job(model, {"x": x, "labels": integers(3)}, ending=ending)


def as_if_trained(model: nn.Module) -> nn.Module:
    """Moves the weights and running statistics, so that no two are equal."""
    with torch.no_grad():
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            if isinstance(tensor, nn.Parameter) or "running_" in name:
                tensor.add_(torch.empty_like(tensor).uniform_(-0.1, 0.1))
    return model


def cnn() -> Job:
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1),
        nn.Flatten(), nn.Linear(4, 3), nn.LogSoftmax(1),
    )  # fmt: skip
    return classifier(as_if_trained(model), normal(3, 10, 10))


def softmax() -> Job:
    model = nn.Sequential(
        nn.Linear(6, 8), nn.LayerNorm(8), nn.PReLU(), nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(),
        nn.Linear(8, 3), nn.Softmax(-1),
    )  # fmt: skip
    return classifier(model, normal(6), "probabilities")


class Binary(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.head = nn.Linear(6, 8), nn.Linear(8, 1)

    def forward(self, x: Tensor) -> Tensor:
        return torch.sigmoid(self.head(self.hidden(x).tanh())).squeeze(1)


def sigmoid() -> Job:
    data = {"x": normal(6), "labels": integers(2).astype(np.float32)}
    return Job(Binary(), data, "bce", "probabilities")


class TiedLanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.mix, self.norm = nn.Embedding(20, 8), nn.Linear(8, 8), nn.LayerNorm(8)
        self.head = nn.Linear(8, 20, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.head(self.norm(self.mix(self.embed(input_ids)).tanh()))


def tied() -> Job:
    ids = tokens(20, 6)
    return Job(TiedLanguageModel(), {"input_ids": ids, "labels": ids}, "causal-lm")


class TiedAutoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.twice = nn.Linear(6, 4), nn.Linear(4, 4)

    def forward(self, x: Tensor) -> Tensor:
        code = self.twice(self.twice(self.encoder(x)).tanh())
        return functional.linear(code, self.encoder.weight.t())


def autoencoder() -> Job:
    return Job(TiedAutoencoder(), {"x": normal(5, 6), "labels": normal(5, 6)}, "mse")


class BagOfWords(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 8, padding_idx=0), nn.Linear(8, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.embed(x).mean(1))


def padding() -> Job:
    return classifier(BagOfWords(), padded_tokens(20, 6))


class Buffers(nn.Module):
    """Its buffers and bare parameters have names that do not give their roles away."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.randn(6))
        self.register_buffer("spread", torch.rand(6) + 0.5)
        self.register_buffer("projection", torch.randn(8, 8) / 3)
        self.register_buffer("prior", torch.randn(3))
        self.hidden, self.head = nn.Linear(6, 8), nn.Linear(8, 3)

    def forward(self, x: Tensor) -> Tensor:
        h = self.hidden((x - self.centre) / self.spread).tanh()
        return self.head(h @ self.projection) + self.prior


def buffers() -> Job:
    return classifier(Buffers(), normal(6))


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.randn(1, 1, 8))
        self.pos_embed = nn.Parameter(torch.randn(1, 6, 8))
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.mix, self.head = nn.Linear(8, 8), nn.Linear(8, 3)

    def forward(self, x: Tensor) -> Tensor:
        h = torch.cat([self.cls_token.expand(x.shape[0], -1, -1), x], 1) + self.pos_embed
        return self.head(self.mix(self.attention(h, h, h)[0])[:, 0].tanh())


def attention() -> Job:
    return classifier(Attention(), normal(5, 8))


class Encoder(nn.Module):
    """Its layers start as copies of one another, as nn.TransformerEncoder makes them."""

    def __init__(self) -> None:
        super().__init__()
        angles = torch.arange(16.0)[:, None] * torch.exp(-math.log(1e4) * torch.arange(4) / 4)
        self.register_buffer("pe", torch.cat([angles.sin(), angles.cos()], 1))
        layer = nn.TransformerEncoderLayer(8, 2, 12, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.embed, self.head = nn.Embedding(20, 8), nn.Linear(8, 3)

    def forward(self, x: Tensor) -> Tensor:
        h = self.embed(x) + self.pe[: x.shape[1]]
        return self.head(self.encoder(h, src_key_padding_mask=x == 0))


def encoder() -> Job:
    return Job(Encoder(), {"x": padded_tokens(20, 6), "labels": integers(3, 6)})


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(3, 4, batch_first=True, bidirectional=True)
        self.gru, self.head = nn.GRU(8, 5, batch_first=True), nn.Linear(5, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.gru(self.lstm(x)[0])[0][:, -1])


def recurrent() -> Job:
    return classifier(Recurrent(), normal(3, 3))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.top = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU())
        self.low = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(4, 4, 3, padding=1), nn.InstanceNorm2d(4), nn.SiLU()
        )
        self.up, self.head = nn.ConvTranspose2d(4, 4, 2, 2), nn.Conv2d(12, 8, 1)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.top(x)
        low = self.low(skip)
        resized = functional.interpolate(low, scale_factor=2.0, mode="bilinear")
        return self.head(torch.cat([skip, self.up(low), resized], 1)).softmax(1)


def unet() -> Job:
    """It has as many classes as rows, so that the labels' shape does not show the class axis."""
    data = {"x": normal(3, 8, 8), "labels": integers(8, 8, 8)}
    return Job(UNet(), data, ending="probabilities", class_axis=1)


class Signal(nn.Module):
    """It labels each time step, and learns a temperature, which is one number."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 4, 3, padding=1))
        self.norm, self.head = nn.BatchNorm1d(4), nn.Linear(4, 6)
        self.temperature = nn.Parameter(torch.tensor(1.5))

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm(self.conv(x).relu()).transpose(1, 2)
        return (self.head(h) / self.temperature).log_softmax(-1)


def signal() -> Job:
    return Job(as_if_trained(Signal()), {"x": normal(2, 6), "labels": integers(6, 6)})


class HandWritten(nn.Module):
    """A language model with its own attention, mask, norm and table of positions."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bias", torch.ones(8, 8).tril())
        self.wte, self.wpe = nn.Embedding(20, 8), nn.Embedding(8, 8)
        self.qkv, self.gain = nn.Linear(8, 24), nn.Parameter(torch.ones(8))
        self.head = nn.Linear(8, 20, bias=False)

    def forward(self, input_ids: Tensor) -> Tensor:
        length = input_ids.shape[1]
        h = self.wte(input_ids) + self.wpe(torch.arange(length))
        q, k, v = self.qkv(h).split(8, -1)
        scores = (q @ k.transpose(1, 2)).masked_fill(self.bias[:length, :length] == 0, -1e9)
        h = h + scores.softmax(-1) @ v
        return self.head(self.gain * h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6))


def handwritten() -> Job:
    ids = tokens(20, 6)
    return Job(HandWritten(), {"input_ids": ids, "labels": ids}, "causal-lm")


MODELS: dict[Callable[[], Job], str] = {
    cnn: "traced training default unoptimized",
    softmax: "opset11 traced training scripted default unoptimized",
    sigmoid: "traced default",
    tied: "opset11 traced training scripted default unoptimized",
    autoencoder: "traced training scripted default unoptimized",
    padding: "traced scripted default unoptimized",
    buffers: "traced scripted default unoptimized",
    attention: "traced training default unoptimized",
    encoder: "traced training default unoptimized",
    recurrent: "traced training scripted",
    signal: "traced training default unoptimized",
    handwritten: "traced training scripted default unoptimized",
    unet: "opset11 traced training scripted default unoptimized",
}

# With dynamo=False nothing tells these parameters from buffers, so they must stay as they are.
# Folding makes a nameless constant of the rows of `wpe`.
UNSETTLED = {
    "torch-signal-traced": ["temperature"],
    "torch-signal-training": ["temperature"],
    "torch-handwritten-traced": ["gain", "wpe.weight"],
    "torch-handwritten-scripted": ["gain", "wpe.weight"],
    "torch-handwritten-training": ["gain"],
}
