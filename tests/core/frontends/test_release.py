"""Closing a model unmaps its files, which Windows will not replace or delete until then."""

import gc
import sys
from pathlib import Path

import onnx
import pytest

import tensorbus
from tests.core.frontends.ir_files import ov
from tests.helpers import normal, text_model

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="macOS does not show what is mapped")


@pytest.fixture(params=["inline", "external", "ir"])
def path(request, tmp_path):
    model = text_model(
        """g (float[1, 256] x, float[1, 256] h) => (float[1, 256] y, float[1, 256] next) {
            a = MatMul(x, w)  y = Add(a, h)  next = Tanh(y) }""",
        w=normal(256, 256) / 16,
    )
    if request.param == "ir":
        ov.save_model(ov.Core().read_model(model.SerializeToString()), tmp_path / "model.xml")
    else:
        onnx.save(model, tmp_path / "model.onnx", save_as_external_data=request.param == "external")
    gc.disable()
    yield tmp_path / ("model.xml" if request.param == "ir" else "model.onnx")
    gc.enable()


def is_mapped(path):
    if sys.platform == "linux":
        return str(path.parent) in Path("/proc/self/maps").read_text()
    try:
        for file in path.parent.iterdir():
            file.write_bytes(file.read_bytes())
    except OSError:
        return True
    return False


@pytest.mark.parametrize(
    ("device", "state"), [("cpu", {}), ("cpu", {"h": "next"}), ("ascend_sim", {}), ("gna_sim", {})]
)
def test_closing_a_model(path, device, state):
    with tensorbus.load(path, [device], state=state) as model:
        model.run({spec.name: normal(1, 256) for spec in model.inputs})
        assert is_mapped(path)
    assert not is_mapped(path)


def test_unloading_it_from_a_runtime_that_stays_open(path):
    with tensorbus.Runtime() as runtime:
        runtime.models.unload(runtime.models.load(path))
        assert not is_mapped(path)
