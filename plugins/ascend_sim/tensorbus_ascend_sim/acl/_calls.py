"""Decorators for pyACL's calling convention, in which a call returns its error code as its last value."""

from __future__ import annotations

import copy
import functools
import inspect
import operator
from collections.abc import Callable, Collection
from typing import Any, NoReturn, ParamSpec, TypeVar, cast

from tensorbus.plugin import TensorbusError, did_you_mean
from tensorbus_ascend_sim._status import AscendError, Status
from tensorbus_ascend_sim.acl._machine import machine
from tensorbus_ascend_sim.acl._sanitiser import Finding, Misuse, call_site, log

P = ParamSpec("P")
R = TypeVar("R")

CALLS: set[str] = set()
"""Every call that can fail, as in `rt.malloc`."""


class NotSimulatedError(TensorbusError, AttributeError):
    """The script uses a part of pyACL that the simulator lacks."""


def not_simulated(module: str, name: str, known: Collection[str] = (), part: str = "") -> NoReturn:
    """Raise the error for a name that a simulated module lacks. `part` names the missing feature."""
    if name.startswith("_"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    advice = f" It has no {part}." if part else did_you_mean(name, known)
    raise NotSimulatedError(
        f"{module}.{name} is not part of Tensorbus's Ascend simulator.{advice}",
        code=Status.ACL_ERROR_API_NOT_SUPPORT,
    )


def calls_of(module: str) -> list[str]:
    """The names of one module's decorated calls."""
    return sorted(name.partition(".")[2] for name in CALLS if name.startswith(f"{module}."))


def invalid(problem: str) -> AscendError:
    return AscendError(problem, Status.ACL_ERROR_INVALID_PARAM)


def call(*values: object, routine: Collection[Status] = ()) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a call that returns a code. If it raises `AscendError`, it returns `values` and that code.

    Failures are logged, but for the `routine` codes that correct scripts meet too.
    """
    return _decorator(lambda code: (*copy.deepcopy(values), code) if values else code, routine)


def bare(value: object) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a call that returns no code, and so gives `value` when it fails."""
    return _decorator(lambda code: value, ())


def _decorator(
    failed: Callable[[int], object], routine: Collection[Status]
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        module = function.__module__.rpartition(".")[2]
        name = function.__name__ if module.startswith("_") else f"{module}.{function.__name__}"
        CALLS.add(name)
        parameters = inspect.signature(function).parameters.values()
        integers = {index: each.name for index, each in enumerate(parameters) if each.annotation == "int"}

        @functools.wraps(function)
        def checked(*args: Any, **keywords: Any) -> Any:
            given = [_integer(name, integers[n], arg) if n in integers else arg for n, arg in enumerate(args)]
            state = machine()
            if code := state.faults.fire(name):
                state.thread.message = f"acl.{name} failed with the injected code {code}"
                return failed(code)
            try:
                return function(*given, **keywords)  # type: ignore[arg-type]
            except AscendError as error:
                message = state.thread.message = f"acl.{name} failed: {error}"
                if error.code not in routine:
                    site = call_site()
                    log.error("%s: %s", site, message)
                    if isinstance(error, Misuse):
                        state.sanitiser.record(Finding(error.kind, message, *site, int(error.code)))
                return failed(int(error.code))

        return cast(Callable[P, R], checked)

    return decorate


def _integer(name: str, parameter: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        problem = f"acl.{name} args parse failed: {parameter} must be an int, not {type(value).__name__}"
        raise TypeError(problem) from None
