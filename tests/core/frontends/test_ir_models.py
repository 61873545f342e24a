"""Real models, converted by OpenVINO, against OpenVINO and against their ONNX twins."""

import pytest

import tensorbus
from benchmarks.models import ALL_CASES, CASES, EXTRA_CASES, answer_error
from tests.core.frontends.ir_files import openvino_outputs, ov

pytestmark = pytest.mark.models

HEAVY = {
    "Conv",
    "ConvTranspose",
    "MatMul",
    "Gemm",
    "LSTM",
    "LayerNormalization",
    "Softmax",
    "Gelu",
    "Resize",
    "MaxPool",
}


def tiers(model):
    """The tiers that each heavy operator runs on. An IR does not tell Gemm from MatMul and Add."""
    found = {}
    for record in model.placement:
        if record.op in HEAVY:
            found.setdefault(record.op.replace("Gemm", "MatMul"), set()).add(record.kernel)
    return found


@pytest.fixture(scope="module", params=[c.name for c in (CASES | EXTRA_CASES).values() if not c.float_case])
def twin(request):
    case = ALL_CASES[request.param]
    with tensorbus.load(case.path()) as model:
        return case, ov.convert_model(case.path()), tiers(model)


@pytest.mark.parametrize("fp16", [False, True], ids=["f32", "fp16"])
def test_converted_model(twin, fp16, tmp_path):
    case, converted, twin_tiers = twin
    ov.save_model(converted, path := tmp_path / "model.xml", compress_to_fp16=fp16)
    inputs = case.inputs()
    names = [output.any_name for output in converted.outputs]
    expected = dict(zip(names, openvino_outputs(path, inputs), strict=True))
    with tensorbus.load(path) as model:
        assert answer_error(model.run(inputs), expected) <= case.allowed_error
        assert [record.node for record in model.placement if record.kernel == "reference"] == []
        assert tiers(model) == twin_tiers
    for file in tmp_path.iterdir():
        file.unlink()
