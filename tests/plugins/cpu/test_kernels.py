"""Generated kernels against ONNX Runtime."""

import dataclasses

import numpy as np
import pytest

import tensorbus
from tensorbus_cpu._jit import entry, library, target
from tests.helpers import onnxruntime_outputs
from tests.plugins.cpu.graphs import GRAPHS


def check(graph, **options):
    proto = graph.model()
    with tensorbus.load(proto, options={"cpu": options}) as model:
        compiled = len(library._loaded)
        for feed in graph.feeds:
            actual = model.run(feed)
            for name, expected in onnxruntime_outputs(proto, feed).items():
                assert (actual[name].dtype, actual[name].shape) == (expected.dtype, expected.shape), name
                slack = graph.tolerance * float(np.abs(expected.astype(np.float64)).max(initial=0))
                np.testing.assert_allclose(actual[name], expected, rtol=0, atol=slack, err_msg=name)
        assert [record.op for record in model.placement if record.kernel != "jit"] == []
        assert len(library._loaded) == compiled, "a new shape compiled something"


@pytest.mark.parametrize("name", GRAPHS)
def test_one_thread_between_guard_pages(name, isa, guarded):
    check(GRAPHS[name], isa=isa, threads=1)


@pytest.mark.parametrize("name", GRAPHS)
def test_two_threads_that_share_every_call(name, isa, shared_calls):
    check(GRAPHS[name], isa=isa, threads=2)


@pytest.mark.parametrize(
    ("foreign", "machine"),
    [
        (target.x86_target("avx512", "x86_64-unknown-linux-gnu"), 62),
        (target.Target("portable", "aarch64-unknown-linux-gnu", "generic", frozenset(), 4, 32), 183),
    ],
    ids=["avx512", "aarch64"],
)
def test_kernels_compile_for_other_processors(foreign, machine, monkeypatch):
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    routines = set()
    shaped = dataclasses.replace(target.choose_target("auto", "cpu"), lanes=foreign.lanes, registers=32)
    monkeypatch.setattr(target, "host_targets", lambda: {"auto": shaped})
    monkeypatch.setattr(library.Library, "address", lambda self, routine: routines.add(routine) or 0)
    for name in ("attention", "depthwise", "half", "resize"):
        tensorbus.load(GRAPHS[name].model(), options={"cpu": {"threads": 2}}).close()
    assert len(routines) > 10
    for routine in routines:
        code = library.compile_routine(routine, foreign)
        assert (code[:4], code[18]) == (b"\x7fELF", machine)


@pytest.mark.parametrize(
    ("name", "wrong"), [("_ARRAY_DATA", 0), ("_ARRAY_DATA", 1 << 30), ("_IMPORTS", ("PyGone",))]
)
def test_ctypes_takes_over_where_python_or_numpy_is_not_as_assumed(name, wrong, monkeypatch, shared_calls):
    assert entry._assumptions_hold()
    monkeypatch.setattr(entry, name, wrong)
    assert not entry._assumptions_hold()
    check(GRAPHS["attention"], threads=2)
