"""Makes `import acl` find the simulator, here and in child processes. It imports nothing heavy."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

SETTINGS_VARIABLE = "TENSORBUS_ACL"
SIMULATOR = "tensorbus_ascend_sim.acl"

_FOLDER = str(Path(__file__).with_name("_acl_path"))


def other_acl() -> ModuleSpec | None:
    """The module that `import acl` would find without Tensorbus. A mere folder of that name is none."""
    from importlib.machinery import PathFinder

    path = [entry for entry in sys.path if not _is_ours(entry)]
    for finder in sys.meta_path:
        # pytest's finder passes the path on to PathFinder, and the others need none.
        searches_path = finder is PathFinder or type(finder).__module__.startswith("_pytest")
        spec = finder.find_spec("acl", path if searches_path else None)
        if spec is not None and spec.origin and not _is_ours(os.path.dirname(spec.origin)):
            return spec
    return None


def import_acl() -> None:
    """Put the real `acl` in `sys.modules` if there is one, and else the simulator."""
    import importlib.util

    if (spec := other_acl()) is not None and spec.loader is not None:
        module = sys.modules["acl"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return
    simulator = sys.modules["acl"] = importlib.import_module(SIMULATOR)
    for name, part in vars(simulator).items():
        if isinstance(part, type(sys)) and name in simulator.__all__:
            sys.modules[f"acl.{name}"] = part


def child_environment(settings: Mapping[str, Any]) -> dict[str, str]:
    """The variables that give a process the `acl` module, with these settings on top of inherited ones."""
    path = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return {
        "PYTHONPATH": os.pathsep.join(dict.fromkeys([*path, _FOLDER])),
        SETTINGS_VARIABLE: json.dumps({**inherited_settings(), "version": 1, **settings}, default=os.fspath),
    }


def inherited_settings() -> dict[str, Any]:
    try:
        return dict(json.loads(os.environ.get(SETTINGS_VARIABLE) or "{}"))
    except (ValueError, TypeError) as error:
        from tensorbus.plugin import ConfigError

        raise ConfigError(f"{SETTINGS_VARIABLE} must hold a JSON object: {error}") from None


@contextlib.contextmanager
def provided(settings: Mapping[str, Any]) -> Iterator[None]:
    """Let `import acl` work for a while."""
    variables = child_environment(settings)
    before = {name: os.environ.get(name) for name in variables}
    is_outermost = _FOLDER not in sys.path
    os.environ.update(variables)
    if is_outermost:
        sys.path.append(_FOLDER)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if is_outermost:
            sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
            if getattr(sys.modules.get("acl"), "__name__", None) == SIMULATOR:
                for name in [name for name in sys.modules if name.partition(".")[0] == "acl"]:
                    del sys.modules[name]


def _is_ours(folder: str) -> bool:
    return os.path.basename(folder) == os.path.basename(_FOLDER)
