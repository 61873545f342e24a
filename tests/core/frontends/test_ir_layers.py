"""Each type of layer computes what OpenVINO computes."""

import pytest

import tensorbus
from tests.core.frontends.ir_files import ON_ARM, assert_same, openvino_outputs, save_function
from tests.core.frontends.layer_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_layer_agrees_with_openvino(name, tmp_path):
    if ON_ARM and name in ("avg_pool-(3,3)-ceil_torch-False", "dft-(4,7)", "idft-(4,7)", "softplus"):
        pytest.skip("OpenVINO for Arm differs here from OpenVINO for x86")
    build, arrays = CASES[name]
    static, inputs = save_function(tmp_path, build, *arrays)
    # Only the static file is put to OpenVINO, which runs fewer layers, and some wrongly, with dynamic shapes.
    expected = openvino_outputs(static, inputs)
    (tmp_path / "dynamic").mkdir()
    dynamic, _ = save_function(tmp_path / "dynamic", build, *arrays, dynamic=True)
    for path in (static, dynamic):
        with tensorbus.load(
            path, options={"cpu": {"jit": False, "reference": name == "deformable"}}
        ) as model:
            assert_same(list(model.run(inputs).values()), expected)
