"""`acl.util`: conversions between pointers and Python objects, and threads for callbacks."""

from __future__ import annotations

import errno
import math
import operator
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorbus.plugin import Array
from tensorbus_ascend_sim._status import AscendParameterError
from tensorbus_ascend_sim.acl._calls import call, not_simulated
from tensorbus_ascend_sim.acl._machine import machine
from tensorbus_ascend_sim.acl._sanitiser import Finding, Misuse, call_site, notice

__all__ = [
    "bytes_to_ptr",
    "numpy_contiguous_to_ptr",
    "numpy_to_ptr",
    "ptr_to_bytes",
    "ptr_to_numpy",
    "start_thread",
    "stop_thread",
]

_NUMPY_TYPES = {np.dtype(code).num: np.dtype(code) for code in "?bBhHiIlLqQfdgFDe"}


def bytes_to_ptr(data: bytes, /) -> int:
    if not isinstance(data, bytes):
        raise ValueError(f"acl.util.bytes_to_ptr needs bytes, not {type(data).__name__}")
    return machine().addresses.show(data)


def numpy_to_ptr(array: Array, /) -> int:
    if not _array("numpy_to_ptr", array).flags.c_contiguous:
        notice("the array is not contiguous, so its pointer does not lead to its elements in order")
    return machine().addresses.show(array)


def numpy_contiguous_to_ptr(array: Array, /) -> tuple[int, Array]:
    contiguous = np.asarray(_array("numpy_contiguous_to_ptr", array), order="C")
    return machine().addresses.show(contiguous), contiguous


def ptr_to_bytes(ptr: int, size: int, /) -> bytes:
    return _read("ptr_to_bytes", ptr, size).tobytes()


def ptr_to_numpy(ptr: int, shape: Sequence[int], numpy_type: int, /) -> Array:
    """View memory as an array, with no copy. `numpy_type` is NumPy's type number, such as 11 for float32."""
    dims = tuple(map(operator.index, shape))
    if numpy_type not in _NUMPY_TYPES or min(dims, default=0) < 0:
        raise ValueError(f"acl.util.ptr_to_numpy cannot make an array {list(dims)} of type {numpy_type!r}")
    dtype = _NUMPY_TYPES[numpy_type]
    return _read("ptr_to_numpy", ptr, math.prod(dims) * dtype.itemsize).view(dtype).reshape(dims)


def _array(name: str, array: Array) -> Array:
    if not isinstance(array, np.ndarray) or array.dtype.hasobject:
        raise ValueError(f"acl.util.{name} needs an array of numbers, not {array!r:.60}")
    return array


def _read(name: str, ptr: int, size: int) -> Array:
    """Check a pointer and return a view of its bytes.

    These calls have no code to return, so this raises where pyACL would crash or read rubbish.
    """
    state, ptr, size = machine(), operator.index(ptr), operator.index(size)
    if size < 0:
        raise ValueError(f"acl.util.{name} cannot read {size} bytes")
    if not size:
        return np.zeros(0, np.uint8)
    try:
        span = state.addresses.span(ptr, size, "the pointer", write=False)
    except Misuse as error:
        message = f"acl.util.{name} failed: {error.args[0]}"
        state.sanitiser.record(Finding(error.kind, message, *call_site(), int(error.code)))
        raise AscendParameterError(message, error.code) from None
    state.check_host_read(span)
    view = span.data.view()
    view.flags.writeable = span.block is None or not span.block.is_read_only
    return view


class _Thread(threading.Thread):
    """A thread that keeps its exception for `stop_thread`."""

    error: Exception | None = None

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self.error = error
            raise


_threads: dict[int, list[_Thread]] = {}  # an ended thread's id may be used again before it is stopped


@call(0)
def start_thread(fn: Callable[[Any], object], args: object, /) -> tuple[int, int]:
    """Run `fn(args)` on a new thread."""
    if not callable(fn):
        raise TypeError(f"acl.util.start_thread needs a callable, not {type(fn).__name__}")
    thread = _Thread(target=fn, args=(args,), daemon=True)
    thread.start()
    assert thread.ident is not None
    _threads.setdefault(thread.ident, []).append(thread)
    return thread.ident, 0


@call()
def stop_thread(thread_id: int, /) -> int:
    """Wait for the thread's function to return. If it raised, so does this."""
    if not _threads.get(thread_id):
        return errno.ESRCH
    if _threads[thread_id][0] is threading.current_thread():
        return errno.EDEADLK
    thread = _threads[thread_id].pop(0)
    thread.join()
    if thread.error is not None:
        raise RuntimeError(f"the thread failed: {thread.error!r}") from thread.error
    return 0


if not TYPE_CHECKING:

    def __dir__() -> list[str]:
        return __all__

    def __getattr__(name: str) -> Any:
        not_simulated("acl.util", name, __all__)
