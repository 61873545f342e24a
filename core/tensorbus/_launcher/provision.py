"""Provides modules and programs to a process and its children."""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from tensorbus._launcher.real_modules import (
    STAND_IN_FOLDER,
    find_real,
    hide_real,
    is_real,
    load_real,
    restore_real,
    take_modules,
)

_KILLED = 128


@dataclass(frozen=True)
class Provision:
    """Stand-ins for a vendor's modules and programs.

    Attributes:
        package: a folder with `provided/modules`, which has one file for each module that calls `stand_in`,
            and perhaps `provided/programs`. A program finds this Python in `TENSORBUS_PYTHON`.
        modules: for each name, the module that stands in for it.
        shadows: whether the stand-ins come before a real installation, which otherwise wins.
    """

    package: Path
    modules: Mapping[str, str]
    shadows: bool = False

    def environment(self) -> dict[str, str]:
        """The variables that give a process the stand-ins."""
        programs = self._folder.with_name("programs")
        variables = {"PYTHONPATH": self._search_path(os.environ.get("PYTHONPATH", ""), self._folder)}
        if programs.is_dir():
            variables["PATH"] = self._search_path(os.environ.get("PATH", os.defpath), programs)
            variables["TENSORBUS_PYTHON"] = sys.executable
        return variables

    def real_module(self, name: str) -> ModuleSpec | None:
        """What `import name` would find without the stand-ins."""
        return find_real(name)

    def stand_in(self, name: str, *, as_main: bool = False) -> None:
        """Put the stand-in in `sys.modules`, or a real module that wins. `as_main` runs it as `-m` does."""
        if not self.shadows and find_real(name) is not None:
            load_real(name)
        else:
            _register(name, importlib.import_module(self.modules[name]))
        if as_main:
            import runpy

            runpy.run_module(name, run_name="__main__", alter_sys=True)

    def run(self, command: Sequence[str], variables: Mapping[str, str]) -> int:
        """Run a command with the stand-ins and these variables, and return its status as a shell would."""
        environment = {**os.environ, **self.environment(), **variables}
        # Descriptors stay open, for the command's `<(...)` and `3<file`.
        with subprocess.Popen(command, env=environment, close_fds=False) as child:
            # The terminal sends Ctrl-C to the command too, which decides what that means.
            handlers = {
                signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
                signal.SIGTERM: signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number)),
            }
            try:
                status = child.wait()
            finally:
                for number, handler in handlers.items():
                    signal.signal(number, handler)
        return status if status >= 0 else _KILLED - status

    @contextlib.contextmanager
    def provided(self, variables: Mapping[str, str]) -> Iterator[None]:
        """Give this process and its children the stand-ins, and these variables, for a while."""
        folder, variables = str(self._folder), {**self.environment(), **variables}
        before = {name: os.environ.get(name) for name in variables}
        is_outermost = folder not in sys.path
        os.environ.update(variables)
        if is_outermost:
            sys.path.insert(0 if self.shadows else len(sys.path), folder)
            for name in self.modules if self.shadows else ():
                hide_real(name)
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
                for name in self.modules:
                    if not is_real(name):
                        take_modules(name)
                        restore_real(name)

    @property
    def _folder(self) -> Path:
        return self.package.joinpath(*STAND_IN_FOLDER)

    def _search_path(self, inherited: str, folder: Path) -> str:
        entries = inherited.split(os.pathsep) if inherited else []
        ordered = [str(folder), *entries] if self.shadows else [*entries, str(folder)]
        return os.pathsep.join(dict.fromkeys(ordered))


def _register(name: str, module: ModuleType) -> None:
    """Enter a stand-in in `sys.modules`, with its public submodules, which would else be loaded twice."""
    sys.modules[name] = module
    for attribute in vars(module).get("__all__", ()):
        if isinstance(part := vars(module).get(attribute), ModuleType):
            _register(f"{name}.{attribute}", part)
