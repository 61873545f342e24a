"""Lets a public module export names that are imported on first use."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any


def export_lazily(namespace: dict[str, Any], homes: Mapping[str, str]) -> None:
    """Give the module whose `globals()` these are a `__getattr__` and a `__dir__`.

    `homes` maps each name to its module, relative to `tensorbus`. A name that is its own home is that module.
    """

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        module = importlib.import_module(f"tensorbus.{homes[name]}")
        namespace[name] = module if homes[name] == name else getattr(module, name)
        return namespace[name]

    namespace.update(__getattr__=load, __dir__=lambda: sorted(namespace["__all__"]))
