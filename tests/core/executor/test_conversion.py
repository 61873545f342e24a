"""Inputs, constants and samples are converted by one rule for what a type can hold."""

import ml_dtypes
import numpy as np
import pytest

from tensorbus._tensors import cast, shape_fits


@pytest.mark.parametrize(
    ("values", "source", "target", "lost"),
    [
        ([255, 256, -1], np.int64, np.uint8, [False, True, True]),
        ([2**63 - 1, 2**63], np.uint64, np.int64, [False, True]),
        ([7, -8], ml_dtypes.int4, np.uint32, [False, True]),
        ([2.0, 2.5, np.nan], np.float32, np.int32, [False, True, True]),
        ([0.1, 65504, 65520, np.inf, np.nan], np.float64, np.float16, [False, False, True, False, False]),
        ([6.0, np.inf], np.float32, ml_dtypes.float4_e2m1fn, [False, True]),
        ([0, 1, 2], np.int8, np.bool_, [False, False, True]),
    ],
)
def test_a_cast_marks_what_the_type_cannot_hold(values, source, target, lost):
    converted, mask = cast(np.array(values, source), np.dtype(target))
    assert (converted.dtype, mask.tolist()) == (target, lost)


def test_only_the_rank_and_fixed_sizes_must_match():
    assert shape_fits((2, 3, 4), ("batch", 3, None))
    assert shape_fits((None, 3), (2, 3))
    assert shape_fits((2, 3), None)
    assert not shape_fits((2, 4), ("batch", 3))
    assert not shape_fits((3,), ("batch", 3))
