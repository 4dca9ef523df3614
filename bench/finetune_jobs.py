"""What bench/finetune trains. Both sides use AdamW, at a rate that falls linearly to 0."""

from dataclasses import dataclass
from typing import Literal

LORA_RANK = 8
LORA_ALPHA = 16
# The part of the ResNet that trains with its head. Training all of it is chaotic: rounding alone
# then moves the accuracy by more than the margin.
RESNET_STAGE = "layer4"


@dataclass(frozen=True)
class Job:
    checkpoint: str
    task: Literal["images", "topics", "language"]
    size: int  # an image's side in pixels, or a sample's length in tokens
    batch: int
    steps: int  # one pass over the training samples
    learning_rate: float
    held_out: int
    fortunes: tuple[str, ...] = ()  # the files that the text comes from; for "topics", the classes

    @property
    def lora(self) -> bool:
        return self.task == "language"

    @property
    def metric(self) -> str:
        return "loss" if self.task == "language" else "accuracy"

    @property
    def weights_name(self) -> str:
        """What PyTorch loads of a result."""
        return "adapter" if self.lora else "weights.safetensors"


@dataclass(frozen=True)
class SentenceJob:
    """From a CSV file by one command, which chooses its own settings."""

    checkpoint: str
    learning_rate: float  # this and the epochs are PyTorch's
    epochs: int
    samples: int = 400
    held_out: int = 1200  # at most


SENTENCE_JOBS = {
    "minilm-csv": SentenceJob("sentence-transformers/all-MiniLM-L6-v2", 1e-4, 10),
    "distilbert-csv": SentenceJob("distilbert/distilbert-base-uncased", 5e-5, 3),
}

TOPICS = ("computers", "politics", "men-women", "startrek")

JOBS = {
    "resnet18": Job("timm/resnet18.a1_in1k", "images", 64, 32, 48, 1e-3, 1000),
    "distilbert": Job(
        "distilbert/distilbert-base-uncased", "topics", 32, 16, 16, 1e-4, 160, TOPICS
    ),
    "gpt2": Job("openai-community/gpt2", "language", 64, 4, 8, 2e-3, 16, ("startrek",)),
    "smollm2": Job(
        "HuggingFaceTB/SmolLM2-135M-Instruct", "language", 64, 4, 8, 2e-3, 16, ("startrek",)
    ),
}

# These train every weight, embeddings included, with ebbtrain alone: by AdamW, and by the optimizer
# that names them.
OPTIMIZER_JOBS = {
    "adamw8bit": Job(
        "sentence-transformers/all-MiniLM-L6-v2", "topics", 32, 16, 40, 1e-4, 256, TOPICS
    ),
}
