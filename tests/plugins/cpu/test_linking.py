"""Kernels link and run wherever in the address space their code and constants land."""

import subprocess
import sys

import pytest

from tensorbus_cpu._jit import library, target
from tests.project.commands import ROOT

# When a kernel is linked, one page is free above a mapping of 5 GiB, and all other room is below it.
CHILD = """
import mmap, sys
import numpy as np
import tensorbus
from tensorbus_cpu._jit import library, target
from tests.helpers import normal, onnxruntime_outputs, text_model

if sys.argv[1] == "as on Windows":
    library._linker = library.functools.cache(lambda: library._llvm().create_lljit_compiler())
    target.Target.is_windows, target.Target.object_triple = True, property(lambda self: self.triple)
library._linker()
above = [mmap.mmap(-1, 4096) for _ in range(100)]
large, link = mmap.mmap(-1, 5 << 30, mmap.MAP_PRIVATE, mmap.PROT_READ), library._link

def address(mapping):
    return np.frombuffer(mapping, np.uint8).ctypes.data

if address(above[-1]) < address(large):
    sys.exit(77)

def link_beside_a_large_mapping(code):
    while address(page := mmap.mmap(-1, 4096)) > address(large):
        above.append(page)
    above.pop().close()
    return link(code)

library._link = link_beside_a_large_mapping
feed = {"x": np.abs(normal(8, 37))}
for name in "Tanh Erf Sigmoid Exp Log Softplus LogSoftmax Mish Sin Cos Elu Softmax".split():
    model = text_model(f"g (float[8, 37] x) => (float[8, 37] y) {{ y = {name}(x) }}")
    actual = tensorbus.load(model, options={"cpu": {"cache": False}}).run(feed)["y"]
    np.testing.assert_allclose(actual, onnxruntime_outputs(model, feed)["y"], rtol=1e-4, atol=1e-5)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the address space is laid out as Linux does it")
@pytest.mark.parametrize("way", ["as it is", "as on Windows"])
def test_kernels_link_beside_large_mappings(way):
    child = subprocess.run([sys.executable, "-c", CHILD, way], cwd=ROOT, capture_output=True, text=True)
    if child.returncode == 77:
        pytest.skip("new mappings lie above older ones here, as under QEMU")
    assert child.returncode == 0, child.stderr[-2000:]


def test_code_for_windows_is_elf():
    from tensorbus_cpu._jit.runner import RunCalls

    library._llvm().initialize_all_targets()
    library._llvm().initialize_all_asmprinters()
    code = library.compile_routine(RunCalls(), target.x86_target("avx2", "x86_64-pc-windows-msvc"))
    assert code[:4] == b"\x7fELF"
