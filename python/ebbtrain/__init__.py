"""Train neural networks on a small Linux board, inside a RAM budget.

`train`, `evaluate`, `predict` and `generate` are the command's jobs, and take its flags as
keywords. A `Trainer` is for a loop of your own.
"""

from ._errors import Cancelled, Error, InvalidInput, NoPlan, OutOfMemory
from ._jobs import Event, Result, evaluate, generate, predict, train
from ._library import version as _version
from ._settings import Option, options
from ._trainer import Report, Trainer

__version__ = _version()

__all__ = [
    "Cancelled",
    "Error",
    "Event",
    "InvalidInput",
    "NoPlan",
    "Option",
    "OutOfMemory",
    "Report",
    "Result",
    "Trainer",
    "evaluate",
    "generate",
    "options",
    "predict",
    "train",
]
