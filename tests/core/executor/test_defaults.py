"""Inputs that have a default, given at run time."""

import numpy as np
import pytest

import tensorbus
from tests.helpers import assert_outputs_match, onnxruntime_outputs, text_model

X = np.float32([1, 2, 3, 4])
MODEL = text_model(
    """g (float[4] x, float[N] gain, int64[2] shape) => (float[A, B] y) {
        twice = Add(gain, gain)  scaled = Mul(x, twice)  y = Reshape(scaled, shape) }""",
    gain=np.float32([0.5]),
    shape=np.array([2, 2]),
)


def test_a_run_may_replace_any_default_and_later_runs_keep_it():
    with tensorbus.load(MODEL) as model:
        assert [[spec.name for spec in specs] for specs in (model.inputs, model.defaulted_inputs)] == [
            ["x"],
            ["gain", "shape"],
        ]
        for given in (
            {"gain": X},
            {},
            {"shape": np.array([4, 1])},
            {"gain": X[3:], "shape": np.array([1, 4])},
            {},
        ):
            assert_outputs_match(model.run({"x": X} | given), onnxruntime_outputs(MODEL, {"x": X} | given))
        assert model.variables["ge_global_step"].item() == 5
        with pytest.raises(tensorbus.InputError, match="'shape': expected int64"):
            model.run({"x": X, "shape": [4]})
    with pytest.raises(tensorbus.TensorbusError, match="is closed"):
        model.run({"x": X, "gain": X})


def test_a_frozen_default_cannot_be_replaced():
    with pytest.raises(tensorbus.InputError, match="unknown input 'gain'"):
        tensorbus.load(MODEL, constants={"gain": [2.0]}).run({"x": X, "gain": X})


@pytest.mark.parametrize("device", ["cpu", "ascend_sim"])
def test_state_carries_on_through_such_a_run(device):
    counter = text_model(
        """g (float[1] total, float[1] step) => (float[1] y, float[1] next) {
            next = Add(total, step)  y = Neg(next) }""",
        step=np.float32([1]),
    )
    with tensorbus.load(counter, [device], state={"total": "next"}) as model:
        assert [model.run(given)["y"].item() for given in ({}, {"step": [10]}, {})] == [-1, -11, -12]


def test_the_manager_passes_it_on():
    with tensorbus.Runtime() as runtime:
        number = runtime.models.load(MODEL)
        runtime.models.start(number)
        assert runtime.models.submit(number, {"x": X, "gain": [2]}).result()["y"].sum() == 40
