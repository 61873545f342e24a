"""The ways to run a graph: instruction set, threads, guard pages and a split between devices."""

import contextlib
import functools
import itertools
import zlib
from dataclasses import dataclass

import numpy as np
import pytest

import tensorbus
from tensorbus.testing import MockDevice
from tensorbus_cpu._jit import plan
from tensorbus_cpu._jit.target import host_targets
from tests.plugins.cpu import guard_pages


@dataclass(frozen=True)
class Setup:
    """`guard` is the side on which every tensor touches a forbidden page. `split` seeds the mocks."""

    isa: str = "auto"
    threads: int = 1
    guard: str | None = None
    split: int | None = None
    jit: bool = True

    @contextlib.contextmanager
    def load(self, proto):
        runtime, mocks = _runtime()
        chosen = [] if self.split is None else np.random.default_rng(self.split).permutation(len(mocks))[:2]
        mocks = [mocks[index] for index in chosen]
        options = {"cpu": {"isa": self.isa, "threads": self.threads, "jit": self.jit}}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(plan, "_CYCLES_PER_CHUNK", 1)  # threads share even the smallest call
            patch.setattr(plan, "_CYCLES_TO_WAKE", 0)
            patch.setattr(_Picky, "seed", self.split)
            if self.guard:
                guard_pages.guard_every_tensor(patch)
                patch.setattr(guard_pages, "_sides", itertools.repeat(self.guard == "after"))
            with runtime.compile(proto, [*(mock.name for mock in mocks), "cpu"], options) as model:
                yield model
        for mock in mocks:
            mock.calls.clear()
            mock.assert_no_leak()


class _Picky(MockDevice):
    """Takes about a quarter of the nodes."""

    seed = None

    def supports(self, node, session):
        chosen = zlib.crc32(f"{self.seed} {node.name} {self.name}".encode()) % 101 < 25
        return chosen and super().supports(node, session)


@functools.cache
def _runtime():
    runtime = tensorbus.Runtime()
    mocks = [
        _Picky("one"),
        _Picky("other"),
        _Picky("hosted", host_memory=True),
        _Picky("static", static_shapes=True),
    ]
    for mock in mocks:
        runtime.register(mock)
    return runtime, mocks


def setups_for(seed, isa=None):
    """A seed keeps to one instruction set, since generating code costs more than all the rest."""
    rng = np.random.default_rng([seed, 2])
    drawn = str(rng.choice(list(host_targets())))
    isa = isa or drawn
    return [
        Setup(isa, 1, guard="after"),
        Setup(isa, 1, guard="before"),
        Setup(isa, 2),
        Setup(isa, int(rng.integers(1, 3)), split=seed),
    ]


def setups_without_code(seed):
    """Many times quicker, for faults in the core."""
    return [Setup(split=seed, jit=False)]
