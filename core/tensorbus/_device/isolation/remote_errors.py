"""Exceptions on their way from one process to another."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from typing import Any, NamedTuple

import cloudpickle

from tensorbus import errors


class RemoteTraceback(Exception):
    """Shows where in the other process an error was raised."""


class SentError(NamedTuple):
    """An exception as plain data. `exact` has its own class, and `plain` the nearest common one."""

    exact: bytes
    plain: tuple[type[BaseException], tuple[Any, ...], dict[str, Any]]
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> SentError:
        exact = b""
        with contextlib.suppress(Exception):
            exact = cloudpickle.dumps((type(error), error.args, vars(error)))
        known = next(kind for kind in type(error).__mro__ if kind.__module__ in (errors.__name__, "builtins"))
        code = getattr(error, "code", None)
        plain = (known, (BaseException.__str__(error),), {"code": code if type(code) is int else None})
        return cls(exact, plain, "".join(traceback.format_exception(error)))

    def rebuilt(self) -> BaseException:
        """The exception, made again in this process.

        No constructor is called, since a plugin's may take other arguments than it keeps.
        """
        kind, arguments, fields = self.plain
        with contextlib.suppress(Exception):
            kind, arguments, fields = pickle.loads(self.exact)
        error: BaseException = kind.__new__(kind)
        error.args = arguments
        vars(error).update(fields)
        error.__cause__ = RemoteTraceback("\n" + self.traceback.rstrip())
        return error
