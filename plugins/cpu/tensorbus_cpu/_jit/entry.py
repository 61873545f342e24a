"""Wraps `RunCalls` as a CPython built-in function, which costs far less to call than one from ctypes.

Only the stable part of Python's C interface is used. Where that or NumPy's arrays are not as expected, ctypes
does the same.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tensorbus_cpu._jit.kernel import FIRST_ARRAY, WORKSPACE
from tensorbus_cpu._jit.library import Library, Routine
from tensorbus_cpu._jit.llvm import I64, Function, Pointer, Value
from tensorbus_cpu._jit.runner import RunCalls
from tensorbus_cpu._jit.target import Target

Run: TypeAlias = Callable[[int, int, int, int, int, list[Any]], int]
"""Takes the first record and how many, a pool or 0, the workspace, a table of slots, and a launch's arrays.

The table is a count, and then the positions of the arrays that the calls use. The result is `RunCalls`'s.
"""

_IMPORTS = (
    "PyLong_AsLongLong",
    "PyLong_FromLongLong",
    "PyList_GetItem",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
)
_ARRAY_DATA = object.__basicsize__ // 8  # where NumPy's C interface keeps an array's address
_METH_FASTCALL = 0x80
_NAME = ctypes.create_string_buffer(b"run_calls")


@dataclass(frozen=True)
class Entry(Routine):
    """The C function behind the built-in. Its `self` holds the addresses of `RunCalls` and `_IMPORTS`."""

    def generate(self, target: Target) -> Function:
        f = Function(target, 3)

        def data_of(array: Value) -> Pointer:
            return f.at(f.at(array, I64)[_ARRAY_DATA], I64)

        addresses, arguments = data_of(f.parameters[0]), f.at(f.parameters[1], I64)
        run_calls, as_integer, as_object, item_of, release_gil, acquire_gil = (
            addresses[index] for index in range(1 + len(_IMPORTS))
        )
        first, count, pool, workspace, table = (f.call(as_integer, I64, arguments[n]) for n in range(5))
        slots = f.at(table, I64)
        bases = f.stack(I64, slots[0] + FIRST_ARRAY)
        bases[WORKSPACE] = workspace
        for index in f.range(0, slots[0]):
            bases[index + FIRST_ARRAY] = data_of(
                f.call(item_of, I64, arguments[5], slots[index + 1])
            ).address()
        thread = f.call(release_gil, I64)
        failed = f.call(run_calls, I64, first, count, bases.address(), pool)
        f.run(acquire_gil, thread)
        f.finish(f.call(as_object, I64, failed))
        return f


def address_of(function: Any) -> int:
    """The address of a ctypes function."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def entry_point(library: Library) -> Run:
    """The Python function that runs a list of kernel calls."""
    return _built_in(library) if _assumptions_hold() else _through_ctypes(library)


def _assumptions_hold() -> bool:
    """Whether this is a 64-bit CPython with the functions and the array layout that `Entry` uses."""
    api = getattr(ctypes, "pythonapi", None)
    if sys.implementation.name != "cpython" or ctypes.sizeof(ctypes.c_void_p) != 8:
        return False
    if not all(hasattr(api, name) for name in (*_IMPORTS, "PyCFunction_NewEx")):
        return False
    probe = np.zeros(2)[1:]
    is_inside = np.ndarray.__basicsize__ >= 8 * (_ARRAY_DATA + 1)
    return is_inside and ctypes.c_void_p.from_address(id(probe) + 8 * _ARRAY_DATA).value == probe.ctypes.data


def _through_ctypes(library: Library) -> Run:
    word = ctypes.c_int64
    run_calls = ctypes.CFUNCTYPE(word, word, word, ctypes.c_void_p, word)(library.address(RunCalls()))

    def run(first: int, count: int, pool: int, workspace: int, table: int, arrays: list[Any]) -> int:
        slots = (word * word.from_address(table).value).from_address(table + 8)
        bases = (word * (FIRST_ARRAY + len(slots)))()
        bases[WORKSPACE], bases[FIRST_ARRAY:] = workspace, [arrays[slot].ctypes.data for slot in slots]
        return int(run_calls(first, count, bases, pool))

    return run


def _built_in(library: Library) -> Run:
    addresses = [
        library.address(RunCalls()),
        *(address_of(getattr(ctypes.pythonapi, name)) for name in _IMPORTS),
    ]
    definition = [ctypes.addressof(_NAME), library.address(Entry()), _METH_FASTCALL, 0]  # a PyMethodDef
    words = np.array(
        [*addresses, *definition], np.int64
    )  # which lives as long as the function, as its `self`
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Run = signature(("PyCFunction_NewEx", ctypes.pythonapi))(
        words[len(addresses) :].ctypes.data, words, None
    )
    return function
