"""What this package calls of the public C interface. ctypes releases the GIL for each call.

A struct that starts with `size` may be declared short: the library reads and fills only so much.
"""

import os
from collections.abc import Sequence
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    byref,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int64,
    c_size_t,
    c_uint,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any, ClassVar

from ._errors import BY_STATUS, Error
from ._loading import load

MAX_RANK = 8

# enum ebb_use
FOR_TRAIN, FOR_EVAL, FOR_PREDICT = 1 << 4, 1 << 5, 1 << 6
FOR_FIT, FOR_GENERATE, FOR_TRAINER = 1 << 8, 1 << 9, 1 << 10


class Sized(Structure):
    _fields_: ClassVar[Sequence[Any]] = (("size", c_size_t),)

    def __init__(self, **members: object) -> None:
        super().__init__(size=sizeof(self), **members)


class ErrorStruct(Structure):
    _fields_ = (("status", c_int), ("message", c_char * 2044))


class TensorInfo(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("role", c_int),
        ("reason", c_char_p),
        ("rank", c_int),
        ("dims", c_int64 * MAX_RANK),
        ("torch_name", c_char_p),
    )

    def shape(self) -> tuple[int, ...]:
        return tuple(self.dims[: self.rank])


class OptionInfo(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("value_name", c_char_p),
        ("default_text", c_char_p),
        ("help", c_char_p),
        ("choices", POINTER(c_char_p)),
        ("uses", c_uint),
    )


class EventStruct(Sized):
    _fields_ = (
        ("kind", c_int),
        ("text", c_char_p),
        ("json", c_char_p),
        ("step", c_uint64),
        ("steps", c_uint64),
        ("epoch", c_uint64),
        ("loss", c_double),
        ("learning_rate", c_double),
        ("seconds", c_double),
        ("scores", c_double * 4),
        ("run_dir", c_char_p),
        ("budget_bytes", c_uint64),
        ("first", c_uint64),
        ("done", c_uint64),
        ("total", c_uint64),
        ("report", c_void_p),
        ("waiting_seconds", c_double),
        ("values", POINTER(c_float)),
        ("output", POINTER(TensorInfo)),
    )


class ArrayStruct(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_char_p),
        ("rank", c_int),
        ("dims", c_int64 * MAX_RANK),
        ("elements", c_void_p),
    )


class Batch(Sized):
    _fields_ = (
        ("samples", c_size_t),
        ("inputs", POINTER(c_void_p)),
        ("labels", c_void_p),
        ("read", c_void_p),
        ("context", c_void_p),
        ("targets", POINTER(c_void_p)),
    )


class ReportStruct(Sized):
    _fields_ = (
        ("loss", c_double),
        ("labels", c_uint64),
        ("correct", c_uint64),
        ("seconds", c_double),
    )


Callback = CFUNCTYPE(c_bool, c_void_p, POINTER(EventStruct))

_library = load()


def _function(name: str, result: object, *parameters: object) -> Any:  # noqa: ANN401
    function: Any = getattr(_library, f"ebb_{name}")
    function.restype, function.argtypes = result, parameters
    return function


class Fallible:
    """A function that returns a status and ends in an `ebb_error *`. Calling it raises instead."""

    def __init__(self, name: str, *parameters: object) -> None:
        self._function = _function(name, c_int, *parameters, POINTER(ErrorStruct))

    def __call__(self, *arguments: object) -> None:
        error = ErrorStruct()
        status = self._function(*arguments, byref(error))
        if status:
            raise BY_STATUS.get(status, Error)(decode(error.message))


def decode(text: bytes | None) -> str:
    return text.decode(errors="replace") if text else ""


def encode(text: str | bytes | os.PathLike[str], what: str) -> bytes:
    if not isinstance(text, (str, bytes, os.PathLike)):
        raise TypeError(f"{what} is text or a path, not {type(text).__name__}")
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError(f"{what} holds a null character")
    return encoded


_handle, _out, _text = c_void_p, POINTER(c_void_p), c_char_p
_info, _batch, _report = POINTER(TensorInfo), POINTER(Batch), POINTER(ReportStruct)

option_describe = _function("option_describe", c_bool, c_size_t, POINTER(OptionInfo))
settings_create_for = Fallible("settings_create_for", c_int, _out)
settings_destroy = _function("settings_destroy", None, _handle)
settings_set = Fallible("settings_set", _handle, _text, _text)
settings_add_array = Fallible("settings_add_array", _handle, POINTER(ArrayStruct))
run = Fallible("run", _text, _handle, Callback, c_void_p)
fit_stop = _function("fit_stop", None, _handle)

settings_open_model = Fallible("settings_open_model", _handle, _text, c_int64, _out)
model_close = _function("model_close", None, _handle)
model_input = _function("model_input", c_bool, _handle, c_size_t, _info)
model_weight = _function("model_weight", c_bool, _handle, c_size_t, _info)
model_note = _function("model_note", _text, _handle, c_size_t)
model_add_target = Fallible("model_add_target", _handle, _text, c_int)
model_set_input_shape = Fallible("model_set_input_shape", _handle, _text, c_int, POINTER(c_int64))

settings_create_trainer = Fallible("settings_create_trainer", _handle, _handle, _out)
trainer_destroy = _function("trainer_destroy", None, _handle)
trainer_input = _function("trainer_input", c_bool, _handle, c_size_t, _info)
trainer_output = _function("trainer_output", None, _handle, _info)
trainer_target = Fallible("trainer_target", _handle, c_size_t, _info)
step = Fallible("step", _handle, _batch, _report)
evaluate = Fallible("evaluate", _handle, _batch, _report)
predict = Fallible("predict", _handle, _batch, c_void_p)
forward = Fallible("forward", _handle, _batch, c_void_p)
backward = Fallible("backward", _handle, c_void_p, _report)
set_learning_rate = Fallible("set_learning_rate", _handle, c_double)
get_weight = Fallible("get_weight", _handle, _text, c_uint64, c_size_t, c_void_p)
set_weight = Fallible("set_weight", _handle, _text, c_uint64, c_size_t, c_void_p)
save = Fallible("save", _handle, _text)
save_adapter = Fallible("save_adapter", _handle, _text)
checkpoint_save = Fallible("checkpoint_save", _handle, _text, c_void_p)
checkpoint_open = Fallible("checkpoint_open", _text, _out)
checkpoint_restore = Fallible("checkpoint_restore", _handle, _handle)
checkpoint_close = _function("checkpoint_close", None, _handle)


def version() -> str:
    return decode(_function("version", _text)())
