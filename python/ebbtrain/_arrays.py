"""Checks a caller's arrays, so that the library is only ever given memory of the right size."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._library import MAX_RANK

Array = NDArray[Any]

# By enum ebb_type: how elements cross the interface, and the kinds that convert without loss of
# meaning.
TYPES = ((np.float32, "fiub"), (np.int64, "iub"), (np.bool_, "b"))


def numbers(values: ArrayLike, what: str) -> Array:
    """An array of real numbers in row-major order. One that is laid out otherwise is copied."""
    if np.ma.is_masked(values):  # type: ignore[no-untyped-call, unused-ignore]
        raise ValueError(f"{what} has masked elements. Fill them in, or leave their samples out")
    array = np.asarray(values)
    if array.dtype.kind not in "fiub" or array.dtype.itemsize > 8:
        raise TypeError(f"{what} holds {array.dtype}, and needs to hold real numbers")
    if array.ndim > MAX_RANK:
        raise ValueError(f"{what} has {array.ndim} axes, and may have {MAX_RANK}")
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])


def exactly(values: ArrayLike, what: str, element_type: int, shape: tuple[int, ...]) -> Array:
    array = numbers(values, what)
    dtype, kinds = TYPES[element_type]
    if array.dtype.kind not in kinds:
        raise TypeError(f"{what} holds {array.dtype}, and needs to hold {np.dtype(dtype)}")
    if array.shape != shape:
        raise ValueError(f"{what} has the shape {array.shape}, and needs {shape}")
    return array.astype(dtype, copy=False)
