"""Puts every tensor that a kernel sees against unmapped memory, so that a stray access is a crash."""

import ctypes
import itertools
import math
import mmap
import sys

import numpy as np

from tensorbus._executor.shape_binding import ShapeBinder
from tensorbus_cpu._jit import binder, plan
from tensorbus_cpu._jit.tensors import Storage

_sides = itertools.cycle([True, True, False])


def _forbid(address, size):
    if sys.platform == "win32":
        no_access, earlier = 1, ctypes.c_ulong()
        assert ctypes.windll.kernel32.VirtualProtect(address, size, no_access, ctypes.byref(earlier))
    else:
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0


def guarded_empty(dtype, shape):
    """An array of NaN bytes that ends at a guard page or, now and then, starts at one."""
    nbytes, page = math.prod(shape) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    room = -(-nbytes // page) * page
    whole = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    whole[:] = 0xFF
    for start in (0, page + room):
        _forbid(ctypes.c_void_p(whole.ctypes.data + start), ctypes.c_size_t(page))
    start = page + (room - nbytes) * next(_sides)
    return whole[start : start + nbytes].view(dtype).reshape(shape)


def guarded_copy(array):
    copy = guarded_empty(array.dtype, array.shape)
    copy[...] = array
    return copy


class _GuardedLaunch:
    def __init__(self, launch):
        self._launch = launch

    def __getattr__(self, name):
        return getattr(self._launch, name)

    allocate = staticmethod(guarded_empty)


def guard_every_tensor(monkeypatch):
    plain_view, plain_launch = binder.Binder._view, plan.JitPlan.launch

    def view(self, storage, dtype, shape, order):
        homes = self.binding.__dict__.setdefault("homes", {})
        if storage.slot is None and storage not in homes:
            contents = storage.contents(self.binding) if storage.contents else storage.array
            homes[storage] = Storage(
                guarded_empty(dtype, shape) if contents is None else guarded_copy(contents)
            )
        return plain_view(self, homes.get(storage, storage), dtype, shape, order)

    def launch(self, inputs, launch):
        results = plain_launch(self, [guarded_copy(array) for array in inputs], _GuardedLaunch(launch))
        return [np.array(result) for result in results]

    monkeypatch.setattr(ShapeBinder, "bind", ShapeBinder.bind_by_rules)  # each shape gets its own pages
    monkeypatch.setattr(binder.Binder, "_view", view)
    monkeypatch.setattr(plan.JitPlan, "launch", launch)
