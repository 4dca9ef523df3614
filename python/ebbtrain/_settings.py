"""Keywords as the library's settings. Its table of options says what each takes."""

import functools
import numbers
import os
import weakref
from collections.abc import Mapping
from ctypes import byref, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _arrays
from . import _library as c

Path = str | os.PathLike[str]
Data = Path | tuple[ArrayLike, ArrayLike] | Mapping[str, ArrayLike] | ArrayLike

# enum ebb_option_type
TYPES = ("switch", "text", "list", "choice", "count", "number", "size", "duration", "interval")
USES = {
    "train": c.FOR_FIT,
    "evaluate": c.FOR_EVAL,
    "predict": c.FOR_PREDICT,
    "generate": c.FOR_GENERATE,
    "Trainer": c.FOR_TRAINER,
}


@dataclass(frozen=True)
class Option:
    """A keyword. `takers` names the functions that take it."""

    name: str
    type: str
    help: str
    default: str
    choices: tuple[str, ...]
    takers: tuple[str, ...]


def _takes(use: int, uses: int) -> bool:
    """What `train` takes and ebb_fit() does not, or the reverse, stays so in the other jobs."""
    if uses & c.FOR_TRAIN and not uses & c.FOR_FIT:
        return False
    return bool(uses & use) or uses == c.FOR_FIT


def _option(info: c.OptionInfo) -> Option:
    choices: list[str] = []
    while info.choices and info.choices[len(choices)]:
        choices.append(c.decode(info.choices[len(choices)]))
    return Option(
        c.decode(info.name).replace("-", "_"),
        TYPES[info.type],
        c.decode(info.help),
        c.decode(info.default_text),
        tuple(choices),
        tuple(name for name, use in USES.items() if _takes(use, info.uses)),
    )


@functools.cache
def _table() -> dict[str, Option]:
    rows: list[Option] = []
    while c.option_describe(len(rows), byref(info := c.OptionInfo())):
        rows.append(_option(info))
    return {row.name: row for row in rows}


def options() -> dict[str, Option]:
    """Every keyword, by name."""
    return {name: option for name, option in _table().items() if option.takers}


def _spell(name: str, value: object) -> bytes:
    """A value as it would be typed after its flag."""
    if isinstance(value, (str, bytes, os.PathLike)):
        return c.encode(value, name)
    if isinstance(value, (list, tuple, np.ndarray)):
        return (b"x" if name == "image_size" else b",").join(_spell(name, v) for v in value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        is_whole = isinstance(value, numbers.Integral)
        return (str(value) if is_whole else repr(float(value))).encode()
    raise TypeError(f"{name} takes a number, text or a path, not {type(value).__name__}")


class Settings:
    """An `ebb_settings`, with the arrays that it points into."""

    def __init__(self, use: int, keywords: Mapping[str, object]) -> None:
        self.handle = c_void_p()
        self._arrays: list[_arrays.Array] = []
        c.settings_create_for(use, byref(self.handle))
        # At exit a job may still be running on another thread.
        finalizer: Any = weakref.finalize(self, c.settings_destroy, self.handle)
        finalizer.atexit = False
        for name, value in keywords.items():
            if value is not None:
                self._set(name, value)

    def _set(self, name: str, value: object) -> None:
        if name not in _table():
            raise TypeError(f"there is no keyword {name!r}; ebbtrain.options() lists them")
        option_type = _table()[name].type
        if option_type == "switch":
            if not isinstance(value, (bool, np.bool_)):
                raise TypeError(f"{name} takes True or False, not {type(value).__name__}")
            texts = [b"true" if value else b"false"]
        elif option_type == "list" and isinstance(value, (list, tuple)):
            texts = [_spell(name, item) for item in value]
        else:
            texts = [_spell(name, value)]
        for text in texts:
            c.settings_set(self.handle, name.encode(), text)

    def set_data(self, data: Data) -> bool:
        """Returns whether the data is arrays."""
        if isinstance(data, (str, bytes, os.PathLike)):
            self._set("data", data)
            return False
        if isinstance(data, tuple):
            if len(data) != 2:
                raise ValueError(f"data is a pair (samples, labels), not a tuple of {len(data)}")
            data = {"x": data[0], "y": data[1]}
        named = data if isinstance(data, Mapping) else {"x": data}
        if not named:
            raise ValueError("data has no arrays")
        for name, values in named.items():
            array = _arrays.numbers(values, f"the array {name}")
            self._arrays.append(array)
            described = c.ArrayStruct(
                c.encode(name, "an array's name"),
                array.dtype.name.encode(),
                array.ndim,
                array.shape,
                array.ctypes.data,
            )
            c.settings_add_array(self.handle, byref(described))
        return True
