"""IR files as OpenVINO's quantiser wrote them for GNA run wholly on gna_sim, with no calibration."""

import numpy as np
import pytest

import tensorbus
from tests.core.frontends.ir_files import ov, save_function
from tests.core.frontends.test_ir_precision import specified
from tests.helpers import normal, relative_error
from tests.plugins.gna_sim.models import layers

pytestmark = pytest.mark.filterwarnings("error::tensorbus.errors.TensorbusWarning")

op = ov.opset8


def in_openvino(x, levels, low, high):
    return op.fake_quantize(x, *map(np.float32, (low, high, low, high)), levels)


def as_specified(x, levels, low, high):
    return specified(x.astype(np.float64), low, high, low, high, levels)


@pytest.mark.parametrize("peak", [0.05, 3000])
@pytest.mark.parametrize(
    ("levels", "low", "count"),
    [
        (255, -1, 2),
        (256, -128 / 127, 2),
        (65535, -1, 2),
        (65536, -32768 / 32767, 2),
        (256, -1, None),
        (65536, -0.4, None),
    ],
)
def test_the_levels_set_the_scale_factors(levels, low, count, peak, tmp_path):
    """Some inputs lie beyond the levels. The first weights are large enough to stay in the file."""
    first, second = normal(160, 128) / np.float32(4 * peak), normal(8, 160, seed=1) / 8
    largest = np.abs(first).max(1, keepdims=True)

    def network(x, fake=in_openvino, product=lambda x, w: op.matmul(x, w, False, True), tanh=op.tanh):
        x = product(fake(x, levels, low * peak, peak), fake(first, levels, low * largest, largest))
        x = fake(tanh(fake(x, 2**32 - 1, -4, 4)), levels, low, 1)
        return product(x, fake(second, 255, -0.5, 0.5))

    path, inputs = save_function(tmp_path, network, normal(4, 128) * np.float32(peak / 2))
    expected = network(inputs["x0"], as_specified, lambda x, w: x @ w.T, np.tanh)
    with tensorbus.load(path, ["gna_sim"]) as model:
        (result,) = model.run(inputs).values()
        assert relative_error(result, expected) < (1e-2 if levels <= 256 else 1e-3)
        assert count in (None, len(layers(model)))
