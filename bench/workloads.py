"""What the benchmark trains. Both sides start from the same weights, and take the same batches."""

from dataclasses import dataclass, field, replace

MOMENTUM = 0.9
BATCHES_OF_DATA = 2
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LORA_RANK = 8
CHATS = 200


@dataclass(frozen=True)
class Workload:
    architecture: str  # torchvision's name, a class of transformers, or LANGUAGE_MODEL
    batch: int
    target_ratio: float | None  # to the other side's time
    pixels: int = 224
    tokens: int = 0  # a transformer has these instead, and AdamW instead of SGD with momentum
    loss: str = "cross-entropy"
    settings: dict[str, float] = field(default_factory=dict)
    against: str = "PyTorch"
    amd_target_ratio: float | None = None  # where PyTorch's BLAS is weaker
    sgemm_target: float | None = None  # the step, over its FLOPs at the rate of one large SGEMM
    chats: int = 0  # if not 0, an epoch of these is timed as a whole

    @property
    def is_exported(self) -> bool:
        return self.architecture != LANGUAGE_MODEL

    @property
    def learning_rate(self) -> float:
        return 1e-4 if self.tokens or self.chats else 0.01

    @property
    def has_dropout(self) -> bool:
        """BERT and GPT-2 keep theirs, of 0.1. In the others it costs nothing, and is off."""
        return self.tokens > 0 and self.is_exported

    def __str__(self) -> str:
        if self.chats:
            return f"{self.batch} of {self.chats}"
        return f"{self.batch} x {self.tokens}" if self.tokens else f"{self.batch}, {self.pixels} px"

    def shrunk(self) -> "Workload":
        if not self.is_exported:
            return replace(self, chats=min(self.chats, 3 * self.batch))
        if self.architecture == "vgg16":  # its pooling exports at the full size alone
            return replace(self, batch=1)
        if not self.tokens:
            return replace(self, batch=4, pixels=64)
        small = {"num_hidden_layers": 2, "hidden_size": 96, "vocab_size": 1000}
        return replace(self, batch=2, tokens=32, settings=self.settings | small)


SMOLLM2 = Workload(LANGUAGE_MODEL, 2, 0.9, tokens=256, loss="causal-lm", against="PEFT")
BERT = Workload(
    "BertForSequenceClassification", 8, 0.9, tokens=128, amd_target_ratio=0.75, sgemm_target=1.1
)
WORKLOADS = {
    "smollm2-lora": replace(SMOLLM2, sgemm_target=1.15),
    "smollm2-chats": replace(SMOLLM2, batch=4, target_ratio=0.6, tokens=0, chats=CHATS),
    "smollm2-int8": replace(SMOLLM2, target_ratio=0.75, against="float32"),
    "smollm2-all": replace(SMOLLM2, batch=1, target_ratio=None, against="llama-finetune"),
    "mobilenet-v2": Workload("mobilenet_v2", 32, 0.6, settings={"dropout": 0}),
    "resnet18": Workload("resnet18", 32, 0.65),
    "resnet50": Workload("resnet50", 16, 0.65),
    "bert-base": BERT,
    "gpt2": replace(BERT, architecture="GPT2LMHeadModel", batch=4, tokens=256, loss="causal-lm"),
    "vgg16": Workload("vgg16", 8, 0.8, settings={"dropout": 0}),
}
USUAL_WORKLOADS = [name for name in WORKLOADS if name != "vgg16"]


def find_workload(name: str, is_small: bool) -> Workload:
    return WORKLOADS[name].shrunk() if is_small else WORKLOADS[name]
