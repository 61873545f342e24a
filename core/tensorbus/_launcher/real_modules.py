"""Finds and imports the real module behind a stand-in."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import PurePath
from types import ModuleType

from tensorbus._locks import fork_safe_lock

# Stand-ins are known by their folder's last names, so that another installation's do not pass for real.
STAND_IN_FOLDER = ("provided", "modules")

_hidden: dict[str, dict[str, ModuleType]] = {}
_lock = fork_safe_lock()


def find_real(name: str) -> ModuleSpec | None:
    """What `import name` would find without the stand-ins. A mere folder of that name is nothing."""
    path = [entry for entry in sys.path if not _holds_stand_ins(entry)]
    for finder in sys.meta_path:
        # pytest's finder passes the path on to PathFinder, and the others need none.
        searches_path = finder is PathFinder or type(finder).__module__.startswith("_pytest")
        spec = finder.find_spec(name, path if searches_path else None)
        if spec is not None and spec.origin and not _holds_stand_ins(os.path.dirname(spec.origin)):
            return spec
    return None


def import_real(name: str) -> ModuleType:
    """Import a top-level module as it is installed, even while a stand-in answers to its name."""
    with _lock:
        if is_real(name):
            return sys.modules[name]
        if name not in sys.modules and not any(map(_holds_stand_ins, sys.path)):
            return __import__(name)
        stand_ins = take_modules(name)
        try:
            load_real(name)
            return sys.modules[name]
        finally:
            hide_real(name)
            sys.modules.update(stand_ins)


def is_real(name: str) -> bool:
    """Whether the real module is imported. A stand-in has a name of its own."""
    return getattr(sys.modules.get(name), "__name__", None) == name


def load_real(name: str) -> None:
    """Put the real module in `sys.modules`. It is executed only once, since native code may insist."""
    if restore_real(name):
        return
    spec = find_real(name)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        take_modules(name)
        raise


def hide_real(name: str) -> None:
    """Take the real module out of `sys.modules`, if it is there, and keep it for `import_real`."""
    if is_real(name):
        _hidden[name] = take_modules(name)


def restore_real(name: str) -> bool:
    """Undo `hide_real`. Returns whether there was anything to restore."""
    modules: Mapping[str, ModuleType] = _hidden.pop(name, {})
    sys.modules.update(modules)
    return bool(modules)


def take_modules(name: str) -> dict[str, ModuleType]:
    """Remove a package and its submodules from `sys.modules`."""
    return {key: sys.modules.pop(key) for key in list(sys.modules) if key.partition(".")[0] == name}


def _holds_stand_ins(entry: str) -> bool:
    return PurePath(entry).parts[-2:] == STAND_IN_FOLDER
