"""The hardware's arithmetic.

vectors.json holds this project's own inputs, with the outputs that Intel's software emulation (library 3.0,
generic mode, as generation 2.0) gave for them. The worked examples here come from that emulation too.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from tensorbus_gna_sim._arithmetic import COMPOUND_BIAS, INT32, SEGMENT, Pooling, Pwl, round_away
from tensorbus_gna_sim._compiler.layers import Buffer, Layer
from tensorbus_gna_sim._compiler.lowering import Lowered
from tensorbus_gna_sim._compiler.quantise import Constants
from tensorbus_gna_sim._compiler.segments import Design, design
from tensorbus_gna_sim._hardware import GENERATIONS
from tensorbus_gna_sim._image import Image
from tensorbus_gna_sim._loading import StoredLayer

VECTORS = json.loads(Path(__file__).with_name("vectors.json").read_text())


def table(segments):
    return np.array([tuple(segment) for segment in segments], SEGMENT)


def run_layer(op, x, bias, w=None, filters=None, mult=None, segs=None, stride=1, pool=None, **_):
    """Run one layer as the device does, from an arena. `x` and the result are in the hardware's order."""
    x, bias, pooling = np.array(x), np.array(bias, np.int32), None
    weights = np.array(w or filters, np.int8 if mult else np.int16)
    if mult:
        bias = np.array(list(zip(bias, mult, strict=True)), COMPOUND_BIAS)
    if op == "conv1d":
        x, weights = x.reshape(1, 1, -1, 1), weights[:, None, :, None]
        sums_shape = shape = (1, 1, (x.size - weights[0].size) // stride + 1, len(weights))
        if pool:
            pooling = Pooling(pool[0], (1, pool[1]), (1, pool[2]), first=True)
            shape = (*pooling.counts(shape[1:3]), len(weights))
    else:
        x = x.T
        sums_shape = shape = (len(x), len(weights))
    source, output = Buffer(1, x.size, "inputs"), Buffer(2, np.prod(shape), "outputs", wide=not segs)
    layer = Layer(
        op, output, source.whole, x.shape, sums_shape, weights, strides=(1, stride), pooling=pooling
    )
    image = Image(Lowered([layer], [], [], [output, source]), True, None)
    constants = Constants(weights, bias, Design(table(segs), 0, INT32) if segs else None)
    stored = StoredLayer(layer, constants, image, GENERATIONS["2.0"])
    image.arena.commit()
    image.view(source.whole)[:] = x.ravel()
    saturations = stored.kernel({})()
    result = image.view(output.whole).reshape(-1, len(weights))
    return (result if op == "conv1d" else result.T).tolist(), saturations > 0


def test_there_are_36_vectors():
    assert len(VECTORS) == 36


@pytest.mark.parametrize("case", VECTORS, ids=lambda case: case["op"])
def test_a_layer_gives_the_bits_of_intels_emulation(case):
    assert run_layer(**case) == (case["out"], case["saturated"])


@pytest.mark.parametrize(("inputs", "result"), [(1536, 0), (1544, -2147221509)])
def test_sums_are_clamped_after_each_chunk(inputs, result):
    x = np.zeros((inputs, 9), int)
    x[:4], x[-4:] = 32767, -32767
    # The ninth of the batch is a group of its own, whose chunks are longer.
    assert run_layer("affine", x, [0], [[32767] * inputs]) == ([[*[result] * 8, 0]], result != 0)


def test_segments_floor_and_saturate():
    pwl = Pwl(table([(-1000, -50, 256), (1, 7, -3000), (4096, 30000, 512)]))
    values, saturations = pwl(np.array([-2000, -999, -1, 0, 1, 100, 4095, 4096, 5000, 6000], float))
    assert (values.tolist(), saturations) == ([-50, -49, 949, 7, 6, 2, -181, 30000, 31808, 32767], 1)


def test_segments_in_float64_equal_the_integer_formula():
    rng = np.random.default_rng(0)
    starts = np.sort(rng.integers(-(2**31), 2**31, 128))
    segments = table(zip(starts, *rng.integers(-32768, 32768, (2, 128)), strict=True))
    sums = np.r_[rng.integers(starts[0], 2**31, 20_000), starts + 5]
    chosen = segments[(starts & ~3).searchsorted(sums, "right") - 1]
    base = chosen["x_base"].astype(np.int64)
    expected = chosen["y_base"] + ((sums - (base & ~3)) * chosen["slope"] >> 8 * ((base & 3) + 1))
    np.testing.assert_array_equal(Pwl(segments)(sums.astype(float))[0], expected.clip(-32768, 32767))


def test_ties_round_away_from_zero():
    assert round_away(np.array([-2.5, -0.5, 0.4, 0.5, 2.5])).tolist() == [-3, -1, 0, 1, 3]


FUNCTIONS = {
    "sigmoid": lambda x: 0.5 + 0.5 * np.tanh(x / 2),
    "tanh": np.tanh,
    "softsign": lambda x: x / (1 + np.abs(x)),
    "leaky": lambda x: np.maximum(np.maximum(x, 0.2 * x), -0.4) / 8,
    "falling": lambda x: -x / 9,
}


@pytest.mark.parametrize("error", [3, 30, 300])
@pytest.mark.parametrize("scale", [3e4, 5.1e6, 1e8])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_table_keeps_to_its_stated_error(name, scale, error):
    def function(sums):
        return FUNCTIONS[name](sums / scale) * 16384

    found = design(function, (-8 * scale, 8 * scale), error)
    sums = np.round(np.linspace(-8, 8, 40_001) * scale)
    assert 2 <= len(found.segments) <= 128
    assert found.error <= error or len(found.segments) == 128
    assert np.abs(Pwl(found.segments)(sums)[0] - function(sums)).max() <= found.error + 1.5  # and rounding


def test_relu_rounds_exactly():
    found = design(lambda sums: np.maximum(sums, 0) / 1024, (-(2**24), 2**24), 2)
    sums = np.arange(-(2**24), 2**24, 997.0)
    assert len(found.segments) <= 4
    np.testing.assert_array_equal(Pwl(found.segments)(sums)[0], round_away(np.maximum(sums, 0) / 1024))
    assert found.valid == (INT32[0], pytest.approx(32760 * 1024, rel=1e-3))
