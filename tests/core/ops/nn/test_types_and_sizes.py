"""Every kernel keeps its inputs' floating-point type, and takes an empty batch."""

import ml_dtypes
import numpy as np
import pytest

from tests.core.ops.nn.harness import Fixed, Random, run
from tests.helpers import relative_error

N = "batch"
IMAGE = (N, 4, 6, 6)
CASES = [
    ("Gemm", [(N, 3), (3, 4), (4,)], {"alpha": 0.5}),
    ("Einsum", [(N, 3), (3, 4)], {"equation": "ij,jk"}),
    *((op, [IMAGE], {}) for op in ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")),
    *((op, [IMAGE], {}) for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")),
    *((op, [IMAGE], {"kernel_shape": [3, 2]}) for op in ("AveragePool", "MaxPool", "LpPool")),
    *((op, [IMAGE], {"blocksize": 2}) for op in ("DepthToSpace", "SpaceToDepth")),
    *((op, [IMAGE, (4, 4, 2, 2), (4,)], {}) for op in ("Conv", "ConvTranspose")),
    ("BatchNormalization", [IMAGE, *[(4,)] * 4], {}),
    ("InstanceNormalization", [IMAGE, (4,), (4,)], {}),
    ("GroupNormalization", [IMAGE, (4,), (4,)], {"num_groups": 2}),
    ("LayerNormalization", [IMAGE, (6,), (6,)], {}),
    ("RMSNormalization", [IMAGE, (6,)], {}),
    ("MeanVarianceNormalization", [IMAGE], {}),
    ("LRN", [IMAGE], {"size": 4}),
    ("Resize", [IMAGE, None, Fixed([1, 1, 2, 0.5], np.float32)], {"mode": "cubic"}),
    ("GridSample", [IMAGE, (N, 2, 3, 2)], {}),
    ("Col2Im", [(N, 4, 4), Fixed([3, 3]), Fixed([2, 2])], {}),
    ("RNN", [(3, N, 2), (1, 2, 2), (1, 2, 2)], {}),
    ("GRU", [(N, 3, 2), (1, 6, 2), (1, 6, 2)], {"layout": 1}),
    ("LSTM", [(N, 3, 2), (1, 8, 2), (1, 8, 2)], {}),
    ("DFT", [(N, 8, 2)], {}),
    ("STFT", [(N, 16, 1), Fixed(4), (8,)], {}),
    ("Attention", [(N, 3, 8), (N, 5, 4), (N, 5, 4)], {"q_num_heads": 4, "kv_num_heads": 2}),
    ("RotaryEmbedding", [(N, 3, 8), (N, 3, 2), (N, 3, 2)], {"num_heads": 2}),
]
cases = pytest.mark.parametrize(("op", "specs", "given"), CASES, ids=[case[0] for case in CASES])


def inputs(specs, batch, dtype):
    """Values that every type holds exactly."""
    random = Random()

    def make(shape):
        values = random.positive(*(batch if dim is N else dim for dim in shape))
        return values.astype(ml_dtypes.bfloat16).astype(dtype)

    return [make(spec) if isinstance(spec, tuple) else spec for spec in specs]


@cases
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_types(op, specs, given, dtype):
    expected = run(op, *inputs(specs, 2, np.float64), opset=23, **given)
    actual = run(op, *inputs(specs, 2, dtype), opset=23, **given)
    assert (actual.dtype, expected.dtype) == (dtype, np.float64)
    assert relative_error(actual, expected) < 2 * float(ml_dtypes.finfo(dtype).eps) + 1e-6


@cases
def test_an_empty_batch(op, specs, given):
    assert run(op, *inputs(specs, 0, np.float32), opset=23, knowledge="dynamic", **given).size == 0
