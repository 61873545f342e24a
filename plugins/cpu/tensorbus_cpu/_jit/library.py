"""Compile routines and load them into the process.

Loaded code is immutable and is never freed, so no thread can be caught inside it. No routine is specialised
on the size of an input, so there are only so many.
"""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import threading
from abc import ABC, abstractmethod
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

from tensorbus_cpu._jit.cache import ObjectCache
from tensorbus_cpu._jit.llvm import Function
from tensorbus_cpu._jit.target import Target

_SYMBOL = "routine"
_PYTHON_ABI = (EXTENSION_SUFFIXES[0], object.__basicsize__)  # the entry point reads Python's objects

_lock = threading.Lock()
_loaded: dict[tuple[Target, Routine], int] = {}
_trackers: list[Any] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Routine(ABC):
    """One native function. Subclasses are frozen dataclasses whose `repr` says all that shapes the code."""

    @abstractmethod
    def generate(self, target: Target) -> Function: ...


class Library:
    """Gives the address of each routine: from this process, or else from disk, or else compiled."""

    def __init__(self, target: Target, cache: ObjectCache | None) -> None:
        self.target = target
        self._cache = cache

    def address(self, routine: Routine) -> int:
        key = (self.target, routine)
        if (address := _loaded.get(key)) is not None:
            return address
        with _lock:
            if key not in _loaded:
                _loaded[key] = _link(self._object_code(routine))
            return _loaded[key]

    def _object_code(self, routine: Routine) -> bytes:
        if self._cache is None:
            return compile_routine(routine, self.target)
        key = hashlib.sha256(f"{_fingerprint(self.target)} {routine!r}".encode()).hexdigest()[:40]
        code = self._cache.read(key)
        if code is None:
            code = compile_routine(routine, self.target)
            self._cache.write(key, code)
        return code


def compile_routine(routine: Routine, target: Target) -> bytes:
    """Compile a routine to object code. Kernels are vectorised by hand, so SROA is the only pass."""
    llvm, machine = _llvm(), _machine(target)
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(routine.generate(target).module(_SYMBOL), context) as module,
    ):
        module.triple = target.object_triple
        module.data_layout = str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        code: bytes = machine.emit_object(module)
    return code


def _link(code: bytes) -> int:
    builder = _llvm().JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(_SYMBOL)
    _trackers.append(builder.link(_linker(), f"tensorbus{len(_trackers)}"))
    return int(_trackers[-1][_SYMBOL])


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@functools.cache
def _linker() -> Any:
    """The process's one JIT linker.

    JITLink keeps a routine's code and constants together, so that 32-bit offsets reach between them.

    Windows has only the older linker, which may put them on either side of a large mapping: see `_machine`.
    """
    return _llvm().create_lljit_compiler(use_jit_link=sys.platform != "win32")


@functools.cache
def _machine(target: Target) -> Any:
    features = ",".join(f"+{name}" for name in sorted(target.features))
    reloc, model = ("static", "large") if target.is_windows else ("pic", "small")  # large: 64-bit addresses
    return (
        _llvm()
        .Target.from_triple(target.object_triple)
        .create_target_machine(cpu=target.cpu, features=features, opt=2, reloc=reloc, codemodel=model)
    )


@functools.cache
def _fingerprint(target: Target) -> str:
    """What else decides a routine's code: the generator's sources, the processor, LLVM and Python's ABI."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    processor = (target.triple, target.cpu, sorted(target.features), target.lanes, target.registers)
    return f"{digest.hexdigest()} {processor} {_llvm().llvm_version_info} {_PYTHON_ABI}"
