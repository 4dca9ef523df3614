"""What the benchmark trains. Both sides start from the same weights, and take the same batches."""

from dataclasses import dataclass, field, replace

MOMENTUM = 0.9
BATCHES_OF_DATA = 2
SGEMM_TARGET = 1.4  # a transformer's step, over its FLOPs at the SGEMM rate


@dataclass(frozen=True)
class Workload:
    architecture: str  # torchvision's name, or a class of transformers
    batch: int
    target_ratio: float  # to PyTorch's step
    pixels: int = 224
    tokens: int = 0  # a transformer has these instead, and AdamW instead of SGD with momentum
    loss: str = "cross-entropy"
    settings: dict[str, float] = field(default_factory=dict)

    @property
    def learning_rate(self) -> float:
        return 1e-4 if self.tokens else 0.01

    @property
    def has_dropout(self) -> bool:
        """The transformers keep theirs, of 0.1. In the others it costs nothing, and is off."""
        return self.tokens > 0

    def __str__(self) -> str:
        return f"{self.batch} x {self.tokens}" if self.tokens else f"{self.batch}, {self.pixels} px"

    def shrunk(self) -> "Workload":
        if self.architecture == "vgg16":  # its pooling exports at the full size alone
            return replace(self, batch=1)
        if not self.tokens:
            return replace(self, batch=4, pixels=64)
        small = {"num_hidden_layers": 2, "hidden_size": 96, "vocab_size": 1000}
        return replace(self, batch=2, tokens=32, settings=self.settings | small)


WORKLOADS = {
    "resnet18": Workload("resnet18", 32, 0.9),
    "resnet50": Workload("resnet50", 16, 1.0),
    "vgg16": Workload("vgg16", 8, 0.8, settings={"dropout": 0}),
    "mobilenet-v2": Workload("mobilenet_v2", 32, 0.7, settings={"dropout": 0}),
    "bert-base": Workload("BertForSequenceClassification", 8, 0.9, tokens=128),
    "gpt2": Workload("GPT2LMHeadModel", 4, 0.9, tokens=256, loss="causal-lm"),
}


def find_workload(name: str, is_small: bool) -> Workload:
    return WORKLOADS[name].shrunk() if is_small else WORKLOADS[name]
