"""Worker threads, and how many the process may use."""

from __future__ import annotations

import atexit
import ctypes
import math
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tensorbus.plugin import aligned_bytes, fork_safe_lock
from tensorbus_cpu._jit import runner
from tensorbus_cpu._jit.entry import address_of
from tensorbus_cpu._jit.library import Library

_WORD = ctypes.c_int64
# Python's own locks work without the GIL, on every platform.
_allocate_lock = ctypes.PYFUNCTYPE(_WORD)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = ctypes.PYFUNCTYPE(ctypes.c_int, _WORD, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_free_lock = ctypes.PYFUNCTYPE(None, _WORD)(("PyThread_free_lock", ctypes.pythonapi))


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The cores in the process's affinity mask, or fewer if a container's quota says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *map(math.ceil, _quotas(cgroups, membership))]))


def _quotas(root: Path, membership: Path) -> Iterator[float]:
    groups = {Path(line.split(":", 2)[-1].lstrip("/")) for line in _read(membership).splitlines()}
    for group in {Path(), *groups, *(parent for own in groups for parent in own.parents)}:
        old = root / "cpu" / group
        for text in (
            _read(root / group / "cpu.max"),
            _read(old / "cpu.cfs_quota_us", old / "cpu.cfs_period_us"),
        ):
            numbers = [int(word) for word in text.split() if word.isdigit()]
            if len(numbers) == 2 and all(numbers):
                yield numbers[0] / numbers[1]


def _read(*paths: Path) -> str:
    try:
        return " ".join(path.read_text() for path in paths)
    except (OSError, ValueError):
        return ""


class Pool:
    """A pool of worker threads, which one run uses at a time. They start when there is work to share."""

    def __init__(self, threads: int, library: Library) -> None:
        self.threads = threads
        self._work = ctypes.CFUNCTYPE(_WORD, _WORD, _WORD)(library.address(runner.Work()))
        self._stop = ctypes.CFUNCTYPE(_WORD, _WORD)(library.address(runner.Stop()))
        self._words = aligned_bytes(8 * (runner.SEATS + threads * runner.SEAT_WORDS)).view(np.int64)
        self._address: int = self._words.ctypes.data
        self._closed = False
        self._forget_workers()
        _pools.add(self)

    def _forget_workers(self) -> None:
        self._guard = fork_safe_lock()
        self._workers: list[threading.Thread] = []
        self._started = False

    def address(self) -> int:
        """The address of the pool's state, for `RunCalls`. The first call starts the workers."""
        if not self._started:
            self._start()
        return self._address

    def _start(self) -> None:
        with self._guard:
            if self._started:
                return
            words = self._words
            words[:] = 0
            words[runner.THREADS] = self.threads
            words[runner.ACQUIRE] = address_of(ctypes.pythonapi.PyThread_acquire_lock)
            words[runner.RELEASE] = address_of(ctypes.pythonapi.PyThread_release_lock)
            if sys.platform == "win32":
                words[runner.YIELD] = address_of(ctypes.windll.kernel32.SwitchToThread)
            else:
                words[runner.YIELD] = address_of(ctypes.CDLL(None).sched_yield)
            for seat in range(1, 1 if self._closed else self.threads):
                lock = _allocate_lock()
                _acquire_lock(lock, 0)
                weakref.finalize(words, _free_lock, lock).atexit = False
                words[runner.SEATS + seat * runner.SEAT_WORDS + runner.LOCK] = lock
                worker = threading.Thread(
                    target=_serve, args=(self._work, words, seat), name=f"tensorbus-cpu-{seat}", daemon=True
                )
                try:
                    worker.start()
                except RuntimeError:  # no more threads to be had: the others take this seat's chunks
                    break
                self._workers.append(worker)
            self._started = True

    def close(self) -> None:
        """Stop the workers and wait for them. Runs go on, each on its own thread."""
        with self._guard:
            self._closed = True
            workers, self._workers = self._workers, []
        if workers:
            self._stop(self._address)
        for worker in workers:
            if worker is not threading.current_thread():
                worker.join()

    def __del__(self) -> None:
        if getattr(self, "_workers", None):
            self._stop(self._address)


def _serve(work: Any, words: Any, seat: int) -> None:
    """Run a worker's loop. It holds the pool's memory but not the pool, which can thus be collected."""
    work(words.ctypes.data, seat)


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


@atexit.register
def _close_pools() -> None:
    for pool in list(_pools):
        pool.close()


def _restart_pools() -> None:
    for pool in _pools:
        pool._forget_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_pools)
