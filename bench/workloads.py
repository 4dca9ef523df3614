"""What the benchmark trains. Both sides use SGD with momentum, on the same weights and batches."""

from dataclasses import dataclass, field

LEARNING_RATE = 0.01
MOMENTUM = 0.9
CLASSES = 1000
BATCHES_OF_DATA = 2


@dataclass(frozen=True)
class Workload:
    torchvision_name: str
    batch: int
    budget: str
    pixels: int = 224
    # Dropout is off, because the two sides draw different masks and their losses are compared.
    settings: dict[str, float] = field(default_factory=dict)


WORKLOADS = {
    "resnet18": Workload("resnet18", batch=32, budget="384M"),
    "resnet50": Workload("resnet50", batch=16, budget="384M"),
    "mobilenet-v2": Workload("mobilenet_v2", batch=32, budget="384M", settings={"dropout": 0}),
    "vgg16": Workload("vgg16", batch=8, budget="384M", settings={"dropout": 0}),
}
