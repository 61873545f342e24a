"""The errors that callers of ONNX Runtime catch, and which of them each error of Tensorbus becomes."""

from __future__ import annotations

import os
from typing import ClassVar, Self

from tensorbus import errors


class _StatusError(Exception):
    status: ClassVar[str]

    @classmethod
    def of(cls, problem: object) -> Self:
        """An error whose message has ONNX Runtime's prefix, which some callers look for."""
        return cls(f"[ONNXRuntimeError] : {cls.status} : {problem}")


class Fail(_StatusError):
    status = "1 : FAIL"


class InvalidArgument(_StatusError):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(_StatusError):
    status = "3 : NO_SUCHFILE"


class NoModel(_StatusError):
    status = "4 : NO_MODEL"


class EngineError(_StatusError):
    status = "5 : ENGINE_ERROR"


class RuntimeException(_StatusError):
    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(_StatusError):
    status = "7 : INVALID_PROTOBUF"


class ModelLoaded(_StatusError):
    status = "8 : MODEL_LOADED"


class NotImplemented(_StatusError):
    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(_StatusError):
    status = "10 : INVALID_GRAPH"


class EPFail(_StatusError):
    status = "11 : EP_FAIL"


# The application catches a device's failure as `Fail`, and its tests can tell which it was.
class DeviceFail(Fail, errors.DeviceError):
    pass


class OutOfMemoryFail(DeviceFail, errors.OutOfMemoryError):
    pass


class DeviceLostFail(DeviceFail, errors.DeviceLostError):
    pass


class DeviceTimeoutFail(DeviceFail, errors.DeviceTimeoutError):
    pass


_EQUIVALENTS: dict[type[Exception], type[_StatusError]] = {
    errors.OutOfMemoryError: OutOfMemoryFail,
    errors.DeviceLostError: DeviceLostFail,
    errors.DeviceTimeoutError: DeviceTimeoutFail,
    errors.DeviceError: DeviceFail,
    errors.ShapeError: Fail,
    errors.InvalidParameterError: InvalidArgument,
    errors.ExecutionError: InvalidArgument,
    errors.PlacementError: NotImplemented,
    errors.ModelError: InvalidGraph,
}


def translated(error: errors.TensorbusError) -> Exception:
    """The ONNX Runtime exception that stands for an error of Tensorbus."""
    return next((_EQUIVALENTS[kind] for kind in type(error).__mro__ if kind in _EQUIVALENTS), Fail).of(error)


def translated_at_load(error: errors.TensorbusError, source: str | bytes) -> Exception:
    """Like `translated`, but tells a missing file from a damaged one. Callers download those again."""
    if isinstance(error, errors.ModelError):
        if isinstance(source, str) and not os.path.exists(source):
            return NoSuchFile.of(error)
        if str(error).startswith(("cannot read", "expected a model file")):
            return InvalidProtobuf.of(error)
        if str(error).startswith("the model is inconsistent"):
            return Fail.of(error)
    return translated(error)


def lacking(name: str) -> str:
    """The message for a name that the real package has and the stand-in lacks."""
    return f"Tensorbus's stand-in for onnxruntime has no {name}"


class NamesWhatItLacks:
    """A base for the stand-in's classes, so that a missing member is not taken for an old ONNX Runtime."""

    __slots__ = ()

    def __getattr__(self, name: str) -> object:
        raise AttributeError(lacking(f"{type(self).__name__}.{name}"), name=name, obj=self)
