import itertools

import numpy as np
import pytest

from benchmarks.npu import AMPLE_MEMORY, layer_model, scale_sim_errors
from tests.helpers import text_model
from tests.plugins.npu_sim.chips import on_chip

DATAFLOWS = ("weight_stationary", "output_stationary", "input_stationary")
BYTES = {"weights": "float8_e4m3", "activations": "float8_e4m3"}


def estimate(sizes, **chip):
    (step,) = on_chip(layer_model("MatMul", sizes), **BYTES | chip).steps
    return step.estimate


@pytest.mark.parametrize("dataflow", DATAFLOWS)
def test_cycles_are_scale_sims_with_ample_memory(dataflow):
    errors = list(scale_sim_errors(dataflow))
    assert len(errors) == 20
    assert max(map(abs, errors)) < 0.01


def test_an_adder_tree_gives_a_row_of_sums_in_each_cycle():
    found = estimate([100, 130, 40], array=[64, 16], dataflow="adder_tree", clock_mhz=500, **AMPLE_MEMORY)
    assert (found.cycles, found.bound) == (100 * 3 * 3 + 6, "array")
    assert found.seconds == pytest.approx(906 / 500e6)
    assert found.utilization == pytest.approx(100 * 130 * 40 / (1024 * 906))


def test_an_adder_tree_sums_one_tap_at_a_time():
    chip = {"array": [64, 16], "dataflow": "adder_tree", **BYTES, **AMPLE_MEMORY}
    (step,) = on_chip(layer_model("Conv", [12, 12, 3, 4, 16, 1]), **chip).steps
    assert step.estimate.cycles == 100 * 9 + 6


@pytest.mark.parametrize(("weights", "bits"), [("int8", 8), ("int4", 4.5), ("mxfp4", 4.25), ("float32", 32)])
def test_one_row_waits_for_its_weights(weights, bits):
    found = estimate([1, 512, 256], weights=weights, dram_gb_per_s=2)
    assert found.memory_bytes == 512 * 256 * bits / 8 + 512 + 256
    assert (found.cycles, found.bound) == (found.memory_bytes / 2, "memory")


@pytest.mark.parametrize("dataflow", [*DATAFLOWS, "adder_tree"])
def test_less_sram_costs_traffic_and_never_saves_time(dataflow):
    found = [
        estimate([512] * 3, dataflow=dataflow, sram_kib=kib, dram_gb_per_s=1) for kib in (4096, 128, 32, 8)
    ]
    assert found[0].memory_bytes == 3 * 512**2
    for roomy, tight in itertools.pairwise(found):
        assert tight.memory_bytes > roomy.memory_bytes
        assert tight.cycles > roomy.cycles
    # No order of the work needs less than this (Irony, Toledo and Tiskin, 2004).
    assert found[-1].memory_bytes >= 512**3 / (8 * 8192) ** 0.5 - 8192


def test_an_activation_stays_on_the_chip_if_it_fits():
    body = "a = MatMul(x, w) r = Relu(a) y = MatMul(r, w)"
    model = text_model(f"g (float[1024, 64] x) => (y) {{ {body} }}", w=np.ones((64, 64), np.float32))

    def traffic(kib, **chip):
        return [step.estimate.memory_bytes for step in on_chip(model, sram_kib=kib, **BYTES, **chip).steps]

    assert traffic(512) == [65536 + 4096] * 2
    assert traffic(64) == traffic(512, keeps_activations=False) == [2 * 65536 + 4096] * 2


def test_the_vector_unit_bounds_a_softmax():
    model = on_chip(
        text_model("g (float[n, 100] x) => (y) { y = Softmax(x) }"), vector_lanes=10, **AMPLE_MEMORY
    )
    for rows in (1, 30):
        model.run({"x": np.ones((rows, 100), np.float32)})
        (step,) = model.steps
        assert (step.unit, step.estimate.bound, step.estimate.cycles) == ("vector", "vector", rows * 70)
