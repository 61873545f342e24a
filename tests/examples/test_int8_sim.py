"""The simulator in C."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorbus
from benchmarks.models import CASES
from tensorbus.errors import DeviceError, OutOfMemoryError, TensorbusWarning
from tests.helpers import normal, onnxruntime_outputs, relative_error, text_model
from tests.project.commands import ROOT, run

pytestmark = pytest.mark.thorough

DEVICES = ["int8_sim", "cpu"]


@pytest.fixture(autouse=True)
def _installed(install):
    install("int8_sim")


@pytest.fixture
def chip():
    from tensorbus_int8_sim.chip import Chip

    chip = Chip(1024)
    yield chip
    chip.power_off()


def calibrated(**samples):
    return {"int8_sim": {"calibration": samples}}


def convolution(weight, attributes=""):
    axes = ",".join("?" * weight.ndim)
    graph = f"g (float[{axes}] x) => (float[{axes}] y) {{ [conv] y = Conv {attributes} (x, w, b) }}"
    return text_model(graph, w=weight, b=np.arange(len(weight), dtype=np.float32))


@pytest.mark.parametrize(
    ("shape", "weight", "attributes"),
    [
        ((2, 3, 9, 8), (5, 3, 3, 2), "<pads=[2,0,1,1], strides=[2,1]>"),
        ((2, 6, 9, 8), (4, 3, 2, 3), "<group=2, dilations=[3,2]>"),
        ((1, 4, 7, 7), (4, 1, 2, 2), '<group=4, auto_pad="SAME_LOWER">'),
        ((3, 2, 17), (3, 2, 4), "<pads=[3,1], strides=[2], dilations=[2]>"),
    ],
)
def test_it_is_within_half_a_step_where_operands_need_no_rounding(shape, weight, attributes):
    rng = np.random.default_rng(0)
    x = rng.integers(-55, 201, shape).astype(np.float32)
    x.flat[:2] = -55, 200
    w = rng.integers(-127, 128, weight).astype(np.float32)
    w.reshape(len(w), -1)[:, 0] = 127
    model = convolution(w, attributes)
    exact = onnxruntime_outputs(model, {"x": x})["y"]
    with tensorbus.load(model, "int8_sim", calibrated(x=x)) as loaded:
        y = loaded.run({"x": x})["y"]
    assert len(np.unique(y)) <= 256
    assert np.abs(y - exact).max() <= 0.501 * np.ptp(exact) / 255


def block(outputs):
    graph = f"""g (float[n,3,8,8] x) => ({outputs}) {{
        c = Conv <pads=[1,1,1,1]> (x, w)
        b = BatchNormalization(c, scale, shift, mean, variance)
        r = Relu(b)
        y = Conv(r, v)
    }}"""
    statistics = {name: normal(6, seed=seed) for seed, name in enumerate(["scale", "shift", "mean"])}
    variance = np.linspace(0.5, 9, 6, dtype=np.float32)
    return text_model(graph, w=normal(6, 3, 3, 3), v=normal(4, 6, 1, 1), variance=variance, **statistics)


@pytest.mark.parametrize(
    ("outputs", "kernels"),
    [
        ("float[n,4,8,8] y", ["Conv+BatchNormalization+Relu", "Conv"]),
        ("float[n,4,8,8] y, float[n,6,8,8] r", ["Conv+BatchNormalization+Relu", "Conv"]),
        ("float[n,4,8,8] y, float[n,6,8,8] b", ["Conv+BatchNormalization", "Conv"]),
        ("float[n,4,8,8] y, float[n,6,8,8] c", ["Conv", "Conv"]),
    ],
)
def test_it_fuses_what_nothing_else_needs_for_each_shape(outputs, kernels):
    model, samples = block(outputs), normal(5, 3, 8, 8)
    with tensorbus.load(model, DEVICES, calibrated(x=samples)) as loaded:
        assert [record.kernel for record in loaded.placement if record.op == "Conv"] == kernels
        for x in (samples[:1], samples[:0], samples):
            actual = loaded.run({"x": x})
            for name, expected in onnxruntime_outputs(model, {"x": x}).items():
                assert relative_error(actual[name], expected) < 0.05


def test_it_counts_what_the_calibration_did_not_cover():
    model = convolution(np.ones((1, 1, 1), np.float32))
    with tensorbus.load(model, "int8_sim", calibrated(x=np.float32([[[0, 1]]]))) as loaded:
        y = loaded.run({"x": np.float32([[[0.4, 3, -2, 9]]])})["y"]
        np.testing.assert_allclose(y, [[[0.4, 1, 0, 1]]], rtol=1e-6)
        assert loaded.counters == {"saturation": {"conv": 3}}


def test_without_calibration_it_says_so():
    with pytest.warns(TensorbusWarning, match="calibration"):
        loaded = tensorbus.load(convolution(normal(2, 2, 3)), DEVICES)
    with loaded:
        assert [record.device for record in loaded.placement] == ["cpu"]


@pytest.mark.filterwarnings("ignore::tensorbus.errors.TensorbusWarning")
@pytest.mark.parametrize(
    ("weight", "reason"),
    [
        (normal(1, 1, 2, 2, 2), "one or two axes, not 3"),
        (normal(1, 65537, 1), "not 65,537"),
        (np.full((1, 1, 1), np.inf, np.float32), "NaN or infinity"),
    ],
)
def test_it_refuses_with_the_limit(weight, reason):
    with tensorbus.load(convolution(weight), DEVICES, calibrated(x=normal(*weight.shape))) as loaded:
        assert reason in loaded.placement[0].reason


def test_the_chip_guards_its_memory(chip):
    first, second = chip.allocate(512), chip.allocate(512)
    with pytest.raises(OutOfMemoryError):
        chip.allocate(1)
    with pytest.raises(DeviceError, match="no allocation"):
        chip.write(first, np.zeros(513, np.int8))
    chip.free(first)
    with pytest.raises(DeviceError, match="no allocation"):
        chip.free(first)
    chip.free(second)
    assert chip.allocate(1024) == 0


def errors_from_threads(concurrency, requests):
    """Run two models of one chip side by side, until it fails or each thread has made its requests."""
    x, errors, start = normal(1, 32, 32, 32), [], threading.Barrier(4)

    def work(model):
        start.wait()
        for _ in range(requests):
            if errors:
                return
            try:
                model.run({"x": x})
            except DeviceError as error:
                errors.append(str(error))

    with tensorbus.Runtime() as runtime, ThreadPoolExecutor(4) as pool:
        runtime.device("int8_sim").concurrency = concurrency
        graph = convolution(normal(64, 32, 3, 3))
        models = [runtime.compile(graph, "int8_sim", calibrated(x=x)) for _ in range(2)]
        list(pool.map(work, models * 2))
    return errors


def test_the_core_never_re_enters_the_chip():
    assert errors_from_threads(concurrency=1, requests=25) == []


@pytest.mark.filterwarnings("ignore::tensorbus.errors.TensorbusWarning")
def test_the_chip_notices_re_entry_once_the_core_is_told_not_to_serialise():
    assert "re-entered" in errors_from_threads(concurrency=None, requests=1000)[0]


FAULTY_CHIP = """
#define chip_convolve sound_convolve
#include "chip.c"
#undef chip_convolve

chip_status chip_convolve(chip *self, const chip_convolution *job, int64_t *saturated) {
    if (job->batch == 13) *(volatile int *)0 = 1;
    for (volatile int64_t batch = job->batch; batch == 14;) continue;
    return sound_convolve(self, job, saturated);
}
"""


@pytest.mark.parametrize("registered", [False, True])
def test_isolated_it_survives_a_segmentation_fault_and_an_endless_loop(
    built, tmp_path, monkeypatch, registered
):
    shutil.copytree(built["int8_sim"], tmp_path, dirs_exist_ok=True)
    (tmp_path / "faulty.c").write_text(FAULTY_CHIP)
    library, sources = tmp_path / "tensorbus_int8_sim" / "libchip.so", ROOT / "examples/plugins/int8_sim/src"
    run(
        os.environ.get("CC", "cc"),
        "-shared",
        "-fPIC",
        "-I",
        sources,
        tmp_path / "faulty.c",
        "-o",
        library,
        "-lm",
    )
    x, name = normal(14, 3, 9), "int8_sim:1" if registered else "int8_sim"
    sources = [convolution(normal(2, 3, 3, seed=seed)) for seed in (1, 2)]
    with tensorbus.Runtime() as runtime:
        expected = [
            runtime.compile(each, DEVICES, calibrated(x=x)).run({"x": x[:2]})["y"] for each in sources
        ]
        if registered:
            device = type(runtime.device("int8_sim"))(capacity=1 << 20)
            device.index = 1
            runtime.register(device)
        monkeypatch.syspath_prepend(tmp_path)  # only the device's process imports the package anew
        models = [runtime.compile(each, name, calibrated(x=x), isolate=["int8_sim"]) for each in sources]
        for batch, timeout, error in ((13, None, "died of Segmentation fault"), (14, 1, "did not finish")):
            with pytest.raises(DeviceError, match=error):
                models[0].run({"x": x[:batch]}, timeout=timeout)
            for index in (1, 0):
                np.testing.assert_array_equal(models[index].run({"x": x[:2]})["y"], expected[index])


@pytest.mark.models
def test_it_runs_every_convolution_of_resnet50():
    case = CASES["resnet50"]
    samples = np.concatenate([case.inputs(seed)["pixel_values"] for seed in range(1, 5)])
    with tensorbus.load(case.path(), DEVICES, calibrated(pixel_values=samples)) as model:
        logits = model.run(case.inputs())["logits"]
        assert [record.device for record in model.placement if record.op == "Conv"] == ["int8_sim"] * 53
    expected = onnxruntime_outputs(case.path(), case.inputs())["logits"]
    assert relative_error(logits, expected) < 0.06
    # The logits share a large offset, so a constant would do well above. Here it would score 1.
    assert relative_error(logits - logits.mean(), expected - expected.mean()) < 0.3
    assert logits.argmax() in np.argsort(expected[0])[-3:]
