"""The processor that code is generated for."""

from __future__ import annotations

import ctypes
import functools
import sys
from dataclasses import dataclass

from tensorbus.plugin import ConfigError

# Best first: LLVM's name for the level, the features that it needs, float32 lanes and vector registers.
_SSE = frozenset({"sse4.1", "sse4.2", "ssse3", "popcnt", "cx16"})
_AVX2 = _SSE | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_X86_LEVELS = {
    "avx512": ("x86-64-v4", _AVX512, 16, 32),
    "avx2": ("x86-64-v3", _AVX2, 8, 16),
    "sse": ("x86-64-v2", _SSE, 4, 16),
    "portable": ("x86-64", frozenset[str](), 4, 16),
}

_ARM = ("aarch64", "arm64")
# LLVM does not detect these. Each has an entry and a bit in Linux's auxiliary vector, and a name on macOS.
_ARM_FEATURES = {"dotprod": (16, 20, b"FEAT_DotProd"), "bf16": (26, 14, b"FEAT_BF16")}


@dataclass(frozen=True)
class Target:
    """A processor to generate code for.

    Kernels ask for `lanes`, `registers` and `features`, never for the name of the instruction set.
    """

    isa: str
    triple: str
    cpu: str
    features: frozenset[str]
    lanes: int
    registers: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(_ARM)

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def object_triple(self) -> str:
        """The triple to compile for. Windows gets ELF, as LLVM's linker misreads negative COFF addends."""
        return f"{self.triple}-elf" if self.is_windows else self.triple

    @property
    def converts_half(self) -> bool:
        return self.is_arm or "f16c" in self.features


def x86_target(isa: str, triple: str) -> Target:
    """The target for any x86 processor of one level, such as `avx2`."""
    return Target(isa, triple, *_X86_LEVELS[isa])


def _arm_features() -> frozenset[str]:
    def is_present(entry: int, bit: int, name: bytes) -> bool:
        answer, size = ctypes.c_int32(0), ctypes.c_size_t(4)
        if sys.platform == "linux":
            answer.value = ctypes.CDLL(None).getauxval(ctypes.c_ulong(entry)) >> bit & 1
        elif sys.platform == "darwin":
            key, nothing = b"hw.optional.arm." + name, ctypes.c_size_t(0)
            ctypes.CDLL(None).sysctlbyname(key, ctypes.byref(answer), ctypes.byref(size), None, nothing)
        return bool(answer.value == 1)

    return frozenset(feature for feature, where in _ARM_FEATURES.items() if is_present(*where))


@functools.cache
def host_targets() -> dict[str, Target]:
    """What this machine can run, best first."""
    from llvmlite import binding

    triple = binding.get_process_triple()
    if not triple.startswith("x86_64"):
        features = _arm_features() if triple.startswith(_ARM) else frozenset()
        return {"portable": Target("portable", triple, "generic", features, 4, 32)}
    present = frozenset(name for name, found in binding.get_host_cpu_features().items() if found)
    targets = {isa: x86_target(isa, triple) for isa, level in _X86_LEVELS.items() if level[1] <= present}
    best = next(iter(targets.values()))
    targets[best.isa] = Target(best.isa, triple, best.cpu, present, best.lanes, best.registers)
    return targets


def choose_target(isa: str, device_name: str) -> Target:
    """The target that the option `isa` asks for. Raises `ConfigError` if this machine cannot run it."""
    targets = host_targets()
    if isa == "auto":
        return next(iter(targets.values()))
    if isa not in targets:
        raise ConfigError(
            f"this processor cannot run {isa}: set `isa` to auto or to one of {', '.join(targets)}",
            path=("options", device_name, "isa"),
        )
    return targets[isa]
