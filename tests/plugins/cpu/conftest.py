import dataclasses

import pytest

from tensorbus_cpu._jit import plan, target
from tests.plugins.cpu.guard_pages import guard_every_tensor


@pytest.fixture(params=["avx512", "avx2", "sse", "portable"])
def isa(request, monkeypatch):
    """Every instruction set. One that the host lacks has its kernels' shapes run on what the host has."""
    real = target.host_targets()
    if request.param not in real:
        wanted = target.x86_target(request.param, "x86_64")
        best = next(iter(real.values()))
        stand_in = dataclasses.replace(best, isa=wanted.isa, lanes=wanted.lanes, registers=wanted.registers)
        monkeypatch.setattr(target, "host_targets", lambda: {**real, wanted.isa: stand_in})
    return request.param


@pytest.fixture
def guarded(monkeypatch):
    guard_every_tensor(monkeypatch)


@pytest.fixture
def shared_calls(monkeypatch):
    """Threads share even the smallest call."""
    monkeypatch.setattr(plan, "_CYCLES_PER_CHUNK", 1)
    monkeypatch.setattr(plan, "_CYCLES_TO_WAKE", 0)
