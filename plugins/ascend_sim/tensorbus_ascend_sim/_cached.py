"""A cached property that a forked child can read."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from tensorbus.plugin import fork_safe_lock

T = TypeVar("T")


class fork_safe_cached_property(functools.cached_property[T]):
    """Python 3.11 computes a cached property under one plain lock for all instances. This replaces that."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = fork_safe_lock()
