"""Arithmetic, reductions, movement and indexing."""

import numpy as np

from tests.core.frontends.ir_files import ov
from tests.core.frontends.layer_cases.table import (
    DIVISOR,
    IMAGE,
    SPECIAL,
    WHOLE,
    X,
    Y,
    case,
    each,
    f32,
    floats,
    i64,
    ints,
    made,
    op,
    op1,
    op5,
    randint,
)
from tests.helpers import normal

# Elementwise
UNARY = """
absolute acos asin asinh atan atanh ceiling cos cosh erf exp floor hsigmoid hswish identity mish
negative relu sigmoid sign sin sinh softplus softsign tan tanh
"""
for name in UNARY.split():
    case(name, getattr(op, name), np.tanh(X))
for name in ("acosh", "log", "sqrt"):
    case(name, getattr(op, name), abs(X) + 1)
BINARY = """
add subtract multiply divide maximum minimum mod floor_mod squared_difference equal not_equal less
less_equal greater greater_equal
"""
for name in BINARY.split():
    case(name, getattr(op, name), X * 3, Y[0])
    case(f"{name}-int", getattr(op, name), WHOLE, DIVISOR)
for name in ("and", "or", "xor"):
    case(f"logical_{name}", getattr(op, f"logical_{name}"), X > 0, Y > 0)
    case(f"bitwise_{name}", getattr(op, f"bitwise_{name}"), WHOLE, DIVISOR)
    case(f"bitwise_{name}-bool", getattr(op, f"bitwise_{name}"), X > 0, Y > 0)
case("not", lambda x, y: [op.logical_not(x), op.bitwise_not(y)], X > 0, WHOLE)
case("shift", lambda x, y: [op.bitwise_left_shift(x, y), op.bitwise_right_shift(x, y)], WHOLE, abs(DIVISOR))
case("power", op.power, abs(X), Y)
case("select", op.select, X > 0, X, Y[0])
case("classify", lambda x: [op.is_nan(x), op.is_finite(x), op.is_inf(x, {"detect_negative": False})], SPECIAL)
each(
    "round",
    op.round,
    floats(-2.5, -0.5, 0.5, 1.5, 2.5, 0.4, 2.7),
    mode=["half_to_even", "half_away_from_zero"],
)
case("clamp", lambda x, y: [op.clamp(x, -0.5, np.inf), op.clamp(y, -2.5, 7.5)], X, WHOLE)
case("elu", lambda x: [op.elu(x, 0.7), op.selu(x, floats(1.2), floats(0.9))], X)
case("gelu", lambda x: [op.gelu(x, "erf"), op.gelu(x, "tanh"), ov.opset2.gelu(x)], X)
case("swish", lambda x: [op.swish(x), op.swish(x, f32(1.7)), op.hard_sigmoid(x, f32(0.3), f32(0.4))], X)
case("prelu", lambda x: [op.prelu(x, slope) for slope in (floats(0.1), normal(3), normal(3, 1))], X)
each(
    "convert",
    op.convert,
    np.floor(abs(X) * 50) + np.float32(0.75),
    destination_type=["i32", "u8", "i8", "f16", "boolean"],
)
case("convert_like", op.convert_like, X * 5, WHOLE)
case("promote", op.convert_promote_types, X, WHOLE.astype(np.int8))
each("fake_convert", lambda x, to: op.fake_convert(x, f32(3), f32(0.5), to), X, to=["f8e4m3", "f8e5m2"])

# Reductions
for name in ("l1", "l2", "max", "mean", "min", "prod", "sum"):
    each(
        name,
        lambda x, keep, name=name: getattr(op, f"reduce_{name}")(x, ints(0, -1), keep),
        X,
        keep=[True, False],
    )
case("reduce-nothing", lambda x: op.reduce_sum(x, ints()), X)
case("any-all", lambda x: [op.reduce_logical_or(x, i64(1)), op.reduce_logical_and(x, ints(2), True)], X > 0)
each(
    "cum_sum",
    lambda x, **flags: op.cum_sum(x, i64(-2), **flags),
    X,
    exclusive=[True, False],
    reverse=[True, False],
)
each(
    "topk", lambda x, **how: op.topk(x, i64(3), 2, **how), IMAGE, mode=["max", "min"], sort=["value", "index"]
)
case("non_zero", lambda x: op.non_zero(x, "i32"), X > 0)
case("unique", op.unique, randint(0, 5, 12))
each(
    "bucketize", lambda x, right: op.bucketize(x, floats(-3, 0, 7), "i32", right), WHOLE, right=[True, False]
)
each("search_sorted", op.search_sorted, np.sort(WHOLE), WHOLE, right_mode=[True, False])

# Sources
case("shape_of", lambda x: [op.shape_of(x, "i32"), op1.shape_of(x)], X)
each("range", lambda *limits, to: op.range(*limits, to), f32(1), f32(9), f32(2), to=["f32", "i32"])
case(
    "eye",
    lambda n: op.eye(n, np.int32(4), np.int32(-1), "f32", np.array([2], np.int32)),
    np.array(3, np.int32),
)

# Movement
case("reshape", lambda x: [op.reshape(x, ints(0, -1), True), op.reshape(x, np.int32([4, 6]), False)], X)
case("squeeze", lambda x: [op1.squeeze(x, ints(0, -2)), op.unsqueeze(x, i64(-1))], normal(1, 3, 1, 2))
case("squeeze-skip", lambda x: op.relu(op.squeeze(x, ints(0), True)), normal(1, 3))
case("transpose", lambda x: [op.transpose(x, ints(1, 2, 0)), op.transpose(x, ints())], X)
case("concat", lambda x, y: op.concat([x, y], -2), X, Y)
case("split", lambda x: [op.split(x, i64(-1), 2), op.variadic_split(x, i64(2), ints(1, -1, 1))], X)
case("broadcast", lambda x: op.broadcast(x, ints(2, 1, 5), broadcast_spec="BIDIRECTIONAL"), normal(3, 1))
case("broadcast-explicit", lambda x: op.broadcast(x, ints(2, 3, 5), ints(1), "EXPLICIT"), normal(3))
case("tile", lambda x: [op.tile(x, ints(2)), op.tile(x, ints(2, 1, 2, 3))], X)
each(
    "pad",
    lambda x, mode: op.pad(x, ints(0, 2, 1), ints(1, 0, 3), mode),
    X,
    mode=["constant", "edge", "reflect", "symmetric"],
)
case("pad-negative", lambda x: op.pad(x, ints(0, -1, 1), ints(1, 0, -2), "constant", f32(5)), X)
case("reverse", lambda x: made("Reverse", 1, x, ints(0, 2), mode="index"), X)
case("reverse_sequence", lambda x: op.reverse_sequence(x, np.int32([1, 3, 2, 3]), 2, 1), X)
case("roll", lambda x: op.roll(x, ints(5, -1), ints(2, -2)), X)
case("shuffle_channels", lambda x: op.shuffle_channels(x, 1, 2), IMAGE)
for shape in ((2, 8, 4, 6), (1, 8, 2, 4, 2)):
    for name in ("depth_to_space", "space_to_depth"):
        each(
            f"{name}-{len(shape)}",
            getattr(op, name),
            normal(*shape),
            mode=["blocks_first", "depth_first"],
            block_size=[2],
        )
case(
    "space_to_batch",
    lambda x: op.space_to_batch(x, ints(1, 1, 2, 3), ints(0, 0, 1, 0), ints(0, 0, 0, 3)),
    IMAGE,
)
case(
    "batch_to_space",
    lambda x: op.batch_to_space(x, ints(1, 1, 2, 3), ints(0, 0, 1, 0), ints(0, 0, 0, 2)),
    normal(12, 2, 3, 2),
)

# Indexing
case("slice", lambda x: op.slice(x, ints(-1, 1), ints(-99, 99), ints(-2, 1), ints(2, 1)), IMAGE)
for label, (begin, end, steps, *masks) in {
    "plain": ((0, 1, 5), (2, -1, 0), (1, 2, -2), [], [], [], [], []),
    "open": ((1, 1, 1), (1, 2, 1), (-1, 1, -1), [1, 0, 1], [1, 1, 0], [], [], []),
    "shrink": ((-1, 0, 2), (0, 0, 3), (1, 1, 1), [0, 1, 0], [0, 1, 0], [], [1, 0, 1], []),
    "ellipsis": ((0, 0, 0, 1), (0, 0, 0, 4), (1, 1, 1, 2), [0] * 4, [0] * 4, [1, 0, 1, 0], [], [0, 1, 0, 0]),
}.items():
    bounds = (ints(*begin), ints(*end), ints(*steps), *masks)
    case(f"strided_slice-{label}", lambda x, bounds=bounds: op.strided_slice(x, *bounds), IMAGE)
case(
    "slice_scatter",
    lambda x, y: op.slice_scatter(x, y, ints(1), ints(4), ints(2), ints(2)),
    X,
    normal(2, 3, 2),
)
each(
    "gather",
    lambda x, i, axis, batch: op.gather(x, i, i64(axis), batch),
    IMAGE,
    randint(-4, 4, 2, 5),
    axis=[1, -2],
    batch=[0, 1, -1],
)
case("gather_elements", lambda x, i: op.gather_elements(x, i, -1), X, randint(0, 4, 2, 3, 2))
case(
    "gather_nd",
    lambda x, i: [op.gather_nd(x, i, 2), op5.gather_nd(x, i, 2)],
    IMAGE,
    randint(0, 6, 2, 4, 3, 1),
)
case("scatter_update", lambda x, y: op.scatter_update(x, ints(3, 0)[None], y, i64(-1)), X, normal(2, 3, 1, 2))
each(
    "scatter_nd",
    lambda x, y, how: op.scatter_nd_update(x, ints([0, 1], [1, 2]), y, how),
    X,
    normal(2, 4),
    how=["none", "sum", "sub", "prod", "min", "max"],
)
each(
    "scatter_elements",
    lambda x, y, how, keeps: op.scatter_elements_update(x, ints([0, 0, 2], [1, 3, 1]), y, i64(1), how, keeps),
    *(X[0], normal(2, 3, seed=2)),
    how=["sum", "prod", "min", "max", "mean"],
    keeps=[True, False],
)
each(
    "one_hot",
    lambda x, axis: op1.one_hot(x, i64(4), f32(2), f32(-1), axis),
    randint(-2, 6, 2, 3),
    axis=[0, 1, -1],
)
TABLE, ROWS = normal(6, 3), np.int32([0, 2, 3, 4, 5])
case(
    "bags-packed", lambda t, w: op.embedding_bag_packed(t, np.int32([[0, 2], [1, 5]]), w), TABLE, normal(2, 2)
)
each(
    "bags-offsets",
    lambda t, how: op.embedding_bag_offsets(t, ROWS, np.int32([0, 2, 2]), reduction=how),
    TABLE,
    how=["sum", "mean"],
)
case(
    "bags-segments",
    lambda t, w: op.embedding_segments_sum(t, ROWS, np.int32([0, 0, 2, 2, 2]), np.int32(4), np.int32(1), w),
    TABLE,
    normal(5),
)
