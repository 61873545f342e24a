"""Instances, chips, memory, gears and the AI CPU."""

import numpy as np
import pytest

import tensorbus
from tensorbus.plugin import Operator, TensorInfo, hookimpl
from tensorbus.testing import DeviceConformance
from tensorbus_ascend_sim import AscendError, Status, chips
from tests.helpers import normal, onnxruntime_outputs, relative_error, text_model
from tests.plugins.ascend_sim.support import dense, graph, half, load, residual


@pytest.mark.thorough
class TestConformance(DeviceConformance):
    device = "ascend_sim"
    depth = "quick"


@pytest.fixture
def tiny_chip(tmp_path):
    path = tmp_path / "chips.yaml"
    path.write_text("version: 1\nchips:\n  Tiny: {base: Ascend310, memory_mib: 1, overflow: infinity}\n")
    return path


def test_there_are_two_instances_unless_more_are_asked_for(monkeypatch):
    def instances():
        return [name for name in tensorbus.Runtime().devices if name.startswith("ascend_sim")]

    assert instances() == ["ascend_sim", "ascend_sim:1"]
    monkeypatch.setenv("TENSORBUS_ASCEND_DEVICES", "4")
    assert len(instances()) == 4
    monkeypatch.setenv("TENSORBUS_ASCEND_DEVICES", "many")
    with pytest.raises(tensorbus.ConfigError, match="TENSORBUS_ASCEND_DEVICES must be a number"):
        load(dense())


def test_a_user_adds_chips_by_option_or_by_environment(tiny_chip, monkeypatch):
    assert load(dense(), soc="tiny", chips=tiny_chip).memory["ascend_sim"].capacity == 1 << 20
    with pytest.raises(tensorbus.ConfigError, match="unknown chip 'Tiny'"):
        load(dense(), soc="Tiny")
    monkeypatch.setenv("TENSORBUS_ASCEND_CHIPS", str(tiny_chip))
    assert (chips()["Tiny"].ai_cores, chips()["Tiny"].overflow) == (2, "infinity")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 1\nchips: {A: {base: Ascend31}}", "Did you mean 'Ascend310'"),
        ("version: 1\nchips: {A: {base: Ascend310, ai_cores: 0}}", "ai_cores: expected at least 1"),
        ("version: 1\nchips: {A: {ai_cores: 1}}", "'vector_cores' is missing"),
        ("version: 2\nchips: {}", "version"),
        ("chips: [", "cannot read the chips"),
    ],
)
def test_a_bad_chip_file_is_explained(tiny_chip, text, message):
    tiny_chip.write_text(text)
    with pytest.raises(tensorbus.ConfigError, match=message):
        load(dense(), chips=tiny_chip)


def test_each_instance_has_bounded_memory_of_its_own(tiny_chip):
    options, large = {"ascend_sim": {"soc": "Tiny", "chips": tiny_chip}}, dense("N", width=20000)
    with tensorbus.Runtime() as runtime:
        first = runtime.compile(large, "ascend_sim", options)
        runtime.compile(large, "ascend_sim:1", options)
        with pytest.raises(tensorbus.OutOfMemoryError):
            runtime.compile(large, "ascend_sim", options)
        first.close()
        assert runtime.compile(large, "ascend_sim", options).memory["ascend_sim"].in_use > 16 * 20000 * 2


def test_what_can_never_fit_goes_to_the_next_device(tiny_chip):
    with pytest.warns(tensorbus.FallbackWarning, match="but Tiny has 1,048,576"):
        model = load(dense(width=40000), ["ascend_sim", "cpu"], soc="Tiny", chips=tiny_chip)
    assert {record.device for record in model.placement} == {"cpu"}


@pytest.mark.parametrize(
    ("shape", "options", "allowed", "refused", "code"),
    [
        ("N, 8, 6, 6", {"dynamic_batch_size": [1, 4]}, [(1, 8, 6, 6), (4, 8, 6, 6)], (2, 8, 6, 6), 145013),
        ("1, 8, H, W", {"dynamic_image_size": [[4, 6], [8, 8]]}, [(1, 8, 4, 6)], (1, 8, 6, 4), 145021),
        ("N, 8, H, 6", {"dynamic_dims": [[1, 5], [2, 7]]}, [(2, 8, 7, 6)], (1, 8, 7, 6), 145021),
        (
            "N, 8, 6, 6",
            {"shape_ranges": {"x": [[2, 3], [8, 8], [6, 6], [6, 6]]}},
            [(2, 8, 6, 6), (3, 8, 6, 6)],
            (4, 8, 6, 6),
            145021,
        ),
    ],
)
def test_gears_and_ranges_admit_only_their_shapes(shape, options, allowed, refused, code):
    source = residual(shape)
    model = load(source, **options)
    for inputs in ({"x": normal(*each)} for each in allowed):
        assert relative_error(model.run(inputs)["y"], onnxruntime_outputs(source, inputs)["y"]) < 3e-3
    with pytest.raises(tensorbus.InvalidParameterError) as raised:
        model.run({"x": normal(*refused)})
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        ("N", {"dynamic_batch_size": [4]}, "2 to 100 gears"),
        ("N", {"dynamic_batch_size": [0, 1]}, "positive"),
        ("N", {"dynamic_dims": [[1, 2], [3, 4]]}, "1 dynamic dimension"),
        ("N", {"dynamic_image_size": [[1, 2], [3, 4]]}, "height and the width"),
        ("N", {"dynamic_batch_size": [1, 2], "dynamic_dims": [[1], [2]]}, "exclude each other"),
        ("N", {"soc": "Ascend310B4", "shape_ranges": {"x": [[1, 2], [16, 16]]}}, "takes no ranges"),
        ("N", {"precision_mode": "force_fp61"}, "Did you mean 'force_fp16'"),
    ],
)
def test_bad_options_are_explained(batch, options, message):
    with pytest.raises(tensorbus.ConfigError, match=message):
        load(dense(batch), **options)


@pytest.fixture
def runtime():
    with tensorbus.Runtime() as runtime:
        yield runtime


def test_custom_kernels_are_registered_per_context(runtime):
    source = graph("g (float[3] x) => (float[3] y) { a = Abs(x) y = LeakyRelu<alpha=0.5>(a) }")
    runtime.device("ascend_sim").aicpu.register(
        "LeakyRelu", lambda x, alpha: x + np.float32(alpha), context=7
    )
    custom = runtime.compile(source, "ascend_sim", {"ascend_sim": {"context": 7}})
    plain, x = runtime.compile(source, "ascend_sim"), normal(3)
    assert [record.kernel for record in custom.placement] == ["vector", "aicpu custom"]
    np.testing.assert_array_equal(custom.run({"x": x})["y"], half(abs(x)) + 0.5)
    np.testing.assert_array_equal(plain.run({"x": x})["y"], half(abs(x)))


def test_a_custom_kernel_may_size_its_own_output(runtime):
    class Operators:
        @hookimpl
        def tensorbus_operators(self):
            return [
                Operator("my.Pick", lambda x: TensorInfo(x.dtype, None), lambda x: x, data_dependent=True)
            ]

    runtime.register(Operators())
    runtime.device("ascend_sim").aicpu.register("my.Pick", lambda x: x[x > 0])
    source = text_model("g (float[3] x) => (float[?] y) { y = my.Pick(x) }")
    source.opset_import.add(domain="my", version=1)
    assert runtime.compile(source, "ascend_sim").run({"x": [1, -2, 3]})["y"].tolist() == [1, 3]


def test_a_custom_kernel_is_held_to_the_shape_rule(runtime):
    runtime.device("ascend_sim").aicpu.register("Relu", lambda x: x[:1])
    with pytest.raises(AscendError, match=r"gave float32 \[1, 32\]") as raised:
        runtime.compile(dense(), "ascend_sim").run({"x": normal(2, 16)})
    assert raised.value.code == Status.ACL_ERROR_RT_AICPU_EXCEPTION


def test_launching_and_deleting_custom_kernels(runtime):
    aicpu = runtime.device("ascend_sim").aicpu
    assert aicpu.launch() == aicpu.launch("deleteCustOp") == {}
    aicpu.register("Abs", abs)
    aicpu.register("Abs", abs, context=1)
    aicpu.launch("deleteCustOp")
    assert (aicpu.kernels(), aicpu.kernels(1)) == ({}, {"Abs": abs})


def test_destroying_a_session_succeeds_whether_or_not_it_exists(runtime):
    aicpu, model = runtime.device("ascend_sim").aicpu, runtime.compile(dense(), "ascend_sim")
    (session,) = aicpu.sessions
    aicpu.destroy_session(session + 1)
    assert aicpu.sessions == {session}
    aicpu.destroy_session(session)
    model.close()
    assert not aicpu.sessions
