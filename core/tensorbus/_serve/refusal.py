"""The HTTP status for each kind of error."""

from __future__ import annotations

from tensorbus.errors import (
    DeviceTimeoutError,
    ExecutionError,
    InvalidParameterError,
    ModelError,
    OutOfMemoryError,
    PlacementError,
    QueueFullError,
    TensorbusError,
)


class HttpError(TensorbusError):
    """An error that carries its own HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


_STATUS = (
    (QueueFullError, 429),
    (InvalidParameterError | ExecutionError | ModelError | PlacementError, 400),
    (OutOfMemoryError | MemoryError, 503),
    (DeviceTimeoutError, 504),
)


def status_of(error: Exception) -> int:
    if isinstance(error, HttpError):
        return error.status
    return next((status for kind, status in _STATUS if isinstance(error, kind)), 500)
