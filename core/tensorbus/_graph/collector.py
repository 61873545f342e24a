"""Pauses Python's garbage collector while a graph is built."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator

_pauses: set[object] = set()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Turn the garbage collector off for a `with` block.

    Building a graph makes many objects and little garbage, so collections would only double its time.
    """
    if not gc.isenabled():
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def _resume_in_child() -> None:
    """Turn the collector on after a fork, since the thread that paused it may not exist in the child."""
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
