"""Provides modules and programs to a process and its children. It imports nothing heavy."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


@dataclass(frozen=True)
class Provision:
    """Stand-ins for a vendor's modules and programs. A real installation always comes first.

    Attributes:
        folder: holds `modules`, with one file for each module that calls `stand_in`, and `programs`.
            A program finds this Python in `TENSORBUS_PYTHON`.
        modules: for each name, the module that stands in for it.
    """

    folder: Path
    modules: Mapping[str, str]

    def environment(self) -> dict[str, str]:
        """The variables that give a process the stand-ins."""
        return {
            "PYTHONPATH": _appended(os.environ.get("PYTHONPATH", ""), self.folder / "modules"),
            "PATH": _appended(os.environ.get("PATH", os.defpath), self.folder / "programs"),
            "TENSORBUS_PYTHON": sys.executable,
        }

    def real_module(self, name: str) -> ModuleSpec | None:
        """What `import name` would find without the stand-ins. A mere folder of that name is nothing."""
        path = [entry for entry in sys.path if not self._is_ours(entry)]
        for finder in sys.meta_path:
            # pytest's finder passes the path on to PathFinder, and the others need none.
            searches_path = finder is PathFinder or type(finder).__module__.startswith("_pytest")
            spec = finder.find_spec(name, path if searches_path else None)
            if spec is not None and spec.origin and not self._is_ours(os.path.dirname(spec.origin)):
                return spec
        return None

    def stand_in(self, name: str, *, as_main: bool = False) -> None:
        """Put the real module in `sys.modules`, or else its stand-in. `as_main` then runs it as `-m` does."""
        if (spec := self.real_module(name)) is not None and spec.loader is not None:
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            _register(name, importlib.import_module(self.modules[name]))
        if as_main:
            import runpy

            runpy.run_module(name, run_name="__main__", alter_sys=True)

    @contextlib.contextmanager
    def provided(self, variables: Mapping[str, str]) -> Iterator[None]:
        """Give this process and its children the stand-ins, and these variables, for a while."""
        folder, variables = str(self.folder / "modules"), {**self.environment(), **variables}
        before = {name: os.environ.get(name) for name in variables}
        is_outermost = folder not in sys.path
        os.environ.update(variables)
        if is_outermost:
            sys.path.append(folder)
        try:
            yield
        finally:
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value
            if is_outermost:
                sys.path[:] = [entry for entry in sys.path if entry != folder]
                self._forget()

    def _forget(self) -> None:
        for name, stand_in in self.modules.items():
            if getattr(sys.modules.get(name), "__name__", None) == stand_in:
                for key in [key for key in sys.modules if key.partition(".")[0] == name]:
                    del sys.modules[key]

    def _is_ours(self, entry: str) -> bool:
        """By the last names alone, so that another installation's stand-ins do not pass for real."""
        return Path(entry).parts[-3:] == (self.folder / "modules").parts[-3:]


def _appended(search_path: str, folder: Path) -> str:
    entries = search_path.split(os.pathsep) if search_path else []
    return os.pathsep.join(dict.fromkeys([*entries, str(folder)]))


def _register(name: str, module: ModuleType) -> None:
    """Its public submodules too, or importing them under the new name would load second copies."""
    sys.modules[name] = module
    for attribute in vars(module).get("__all__", ()):
        if isinstance(part := vars(module).get(attribute), ModuleType):
            _register(f"{name}.{attribute}", part)
