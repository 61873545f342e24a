"""Products, windows, normalisation, sequences, signals and detection."""

import numpy as np

from tests.core.frontends.ir_files import ov
from tests.core.frontends.layer_cases.table import (
    IMAGE,
    X,
    Y,
    case,
    each,
    f32,
    floats,
    i64,
    ints,
    op,
    op1,
    op8,
)
from tests.helpers import normal

# Products
each(
    "matmul",
    op.matmul,
    normal(2, 4, 4),
    normal(4, 4, seed=1),
    transpose_a=[True, False],
    transpose_b=[True, False],
)
case("matmul-vector", lambda x: op.add(op.matmul(x, normal(5, 4), True, True), normal(5)), normal(4))
case("matmul-bias", lambda x: op.add(op.matmul(x, normal(5, 4), False, True), normal(1, 1, 5)), X)
each(
    "gemm",
    lambda x, a, b: op.add(op.matmul(x, Y[1, :, :3], a, b), normal(1, 3)),
    X[0, :, :3],
    a=[True, False],
    b=[True, False],
)
case("global-mean", lambda x: op.reduce_mean(x, ints(-1, 2), True), IMAGE)
case("einsum", lambda x, y: op.einsum([x, y], "aBc,adc->aBd"), X, Y)
QKV = normal(2, 2, 3, 4), normal(2, 2, 5, 4, seed=1), normal(2, 2, 5, 4, seed=2)
each("attention", op.scaled_dot_product_attention, *QKV, causal=[True, False])
case("attention-mask", lambda *x: op.scaled_dot_product_attention(*x, f32(0.3)), *QKV, normal(2, 1, 3, 5))
case("attention-bool", op.scaled_dot_product_attention, *QKV, np.tri(3, 5, 1, bool)[None, None])

# Convolution and pooling
PADS = ["explicit", "same_upper", "same_lower", "valid"]
for name, weights, channels in (("convolution", (6, 4, 3, 2), 6), ("group_convolution", (2, 3, 2, 3, 2), 6)):

    def convolve(x, pad, name=name, weights=weights, channels=channels):
        result = getattr(op, name)(x, normal(*weights), [2, 1], [1, 0], [2, 1], [1, 2], pad)
        return op.add(result, normal(1, channels, 1, 1))

    each(name, convolve, IMAGE, pad=PADS)
for name, weights in (("convolution", (4, 6, 3, 3)), ("group_convolution", (2, 2, 3, 3, 3))):

    def spread(x, pad, shape, name=name, weights=weights):
        pads = (
            {"pads_begin": [1, 0], "pads_end": [0, 1], "output_padding": [1, 0]} if pad == "explicit" else {}
        )
        shape = shape and ints(*shape)
        result = getattr(op, f"{name}_backprop_data")(
            x, normal(*weights), [2, 2], shape, auto_pad=pad, **pads
        )
        return op.add(result, normal(1, 6, 1, 1))

    each(f"{name}-transposed", spread, IMAGE, pad=PADS[:3], shape=[None, (14, 12)])
case(
    "conv-add-along-width",
    lambda x: op.add(op.convolution(x, normal(6, 4, 1, 1), [1, 1], [0, 0], [0, 0], [1, 1]), normal(6)),
    IMAGE,
)
case(
    "conv-read-twice",
    lambda x: [y := op.convolution(x, normal(5, 3, 2), [1], [0], [0], [1]), op.add(y, normal(1, 5, 1))],
    X,
)
case(
    "deformable",
    lambda x, shifts: op.deformable_convolution(
        x, shifts, normal(3, 4, 3, 3), [1, 1], [1, 1], [1, 1], [1, 1], bilinear_interpolation_pad=True
    ),
    *(IMAGE, normal(2, 18, 7, 6)),
)
case("col2im", lambda x: op.col2im(x, ints(4, 4), ints(2, 2), [2, 2]), normal(2, 8, 4))
each("patches", lambda x, pad: op.extract_image_patches(x, [2, 3], [2, 1], [1, 2], pad), IMAGE, pad=PADS[1:])
WINDOWS = {"kernel": [(3, 3), (2, 2)], "rounding": ["floor", "ceil", "ceil_torch"]}
each(
    "max_pool",
    lambda x, kernel, rounding: op.max_pool(x, [2, 2], [1, 1], [1, 1], [1, 1], kernel, rounding).output(0),
    abs(IMAGE),
    kernel=[(3, 3)],
    rounding=WINDOWS["rounding"],
)
each(
    "max_pool", lambda x, pad: op1.max_pool(x, [2, 2], [0, 0], [0, 0], [2, 3], "floor", pad), IMAGE, pad=PADS
)
each(
    "max_pool-indices",
    lambda x, axis: op8.max_pool(x, [2, 1], [1, 2], [0, 0], [0, 0], [2, 2], axis=axis),
    IMAGE,
    axis=[0, 2],
)
each(
    "avg_pool",
    lambda x, kernel, rounding, exclude: ov.opset14.avg_pool(
        x, [2, 2], [1, 1], [1, 1], kernel, exclude, rounding
    ),
    IMAGE,
    **WINDOWS,
    exclude=[True, False],
)
each(
    "adaptive",
    lambda x, to: [
        op.adaptive_avg_pool(x, ints(*to)),
        op.relu(op.adaptive_max_pool(x, ints(*to), "i32").output(0)),
    ],
    IMAGE,
    to=[(1, 1), (3, 4), (9, 2)],
)

# Normalisation
case("softmax", lambda x: [op.softmax(x, -2), op1.softmax(x, 2), op.log_softmax(x, 0)], X)
each(
    "mvn",
    lambda x, axes, mode: op.mvn(x, ints(*axes), True, 0.1, mode),
    IMAGE,
    axes=[(-1,), (2, 3), (1, 2, 3), (1,)],
    mode=["inside_sqrt", "outside_sqrt"],
)
case("mvn-centre", lambda x: op.mvn(x, ints(1), False, 0.1, "inside_sqrt"), X)
each("mvn-2", ov.opset2.mvn, IMAGE, across_channels=[True, False], normalize_variance=[True], eps=[0.1])
each(
    "mvn-scaled",
    lambda x, axes, shape: op.add(
        op.multiply(op.mvn(x, ints(*axes), True, 1e-5, "inside_sqrt"), normal(*shape)), normal(*shape, seed=1)
    ),
    IMAGE,
    axes=[(3,), (2, 3)],
    shape=[(1, 1, 1, 6), (4, 1, 1), (1,)],
)
case("batch_norm", lambda x: op.batch_norm_inference(x, *normal(3, 4), abs(normal(4)), 0.01), IMAGE)
case("group_norm", lambda x: op.group_normalization(x, *normal(2, 4), 2, 0.01), IMAGE)
case(
    "l2",
    lambda x: [
        op.normalize_l2(x, ints(1), 0.5, "add"),
        op.normalize_l2(x, ints(1), 2.0, "max"),
        op.grn(x, 0.5),
    ],
    IMAGE,
)
each("lrn", lambda x, axes: op.lrn(x, ints(*axes), 0.5, 0.75, 2.0, 3), IMAGE, axes=[(1,), (2, 3)])

# Resampling
each(
    "interpolate",
    lambda x, **how: op.interpolate(x, ints(11, 4), shape_calculation_mode="sizes", axes=ints(2, 3), **how),
    IMAGE,
    mode=["nearest", "linear", "linear_onnx", "cubic"],
    coordinate_transformation_mode=["half_pixel", "asymmetric", "align_corners", "tf_half_pixel_for_nn"],
)
each(
    "nearest",
    lambda x, how: op.interpolate(
        x,
        floats(1, 1, 1.5, 0.7),
        "nearest",
        "scales",
        nearest_mode=how,
        coordinate_transformation_mode="asymmetric",
    ),
    IMAGE,
    how=["floor", "ceil", "simple"],
)
each(
    "pillow",
    lambda x, mode: op.interpolate(x, ints(3, 9), mode, "sizes", axes=ints(2, 3), cube_coeff=-0.5),
    IMAGE,
    mode=["bilinear_pillow", "bicubic_pillow"],
)
case(
    "interpolate-4",
    lambda x: ov.opset10.interpolate(
        x, ints(1, 1), floats(2, 2), "linear_onnx", "scales", [0, 0, 1, 0], axes=ints(2, 3)
    ),
    IMAGE,
)
each(
    "interpolate-1",
    lambda x, **how: op1.interpolate(x, ints(9, 12), {"axes": [2, 3], **how}),
    IMAGE,
    mode=["linear", "nearest"],
    align_corners=[True, False],
)
each(
    "grid_sample",
    lambda x, grid, **how: op.grid_sample(x, grid, how),
    IMAGE,
    normal(2, 3, 3, 2),
    mode=["bilinear", "bicubic", "nearest"],
    padding_mode=["zeros", "reflection"],
)
each(
    "roi_align",
    lambda x, mode, aligned: op.roi_align(
        x, floats([1, 1, 9, 8], [0, 2, 6, 11]), np.int32([1, 0]), 2, 3, 2, 0.5, mode, aligned
    ),
    abs(IMAGE),
    mode=["avg", "max"],
    aligned=["asymmetric", "half_pixel_for_nn", "half_pixel"],
)

# Recurrent
for direction, count in (("forward", 1), ("reverse", 1), ("bidirectional", 2)):
    state, lengths = normal(2, count, 5), np.int32([3, 2])

    def weights(gates, biases, count=count):
        return (
            normal(count, gates * 5, 4) / 2,
            normal(count, gates * 5, 5, seed=1) / 2,
            normal(count, biases * 5),
        )

    lstm, gru, late, rnn = ((*weights(*gates), 5, direction) for gates in ((4, 4), (3, 3), (3, 4), (1, 1)))
    case(f"lstm-{direction}", lambda *x, rest=lstm: op.lstm_sequence(*x, *rest), X, state, -state, lengths)
    case(f"gru-{direction}", lambda *x, rest=gru: op.gru_sequence(*x, *rest), X, state, lengths)
    case(
        f"gru-late-{direction}",
        lambda *x, rest=late: op.gru_sequence(*x, *rest, linear_before_reset=True),
        X,
        state,
        lengths,
    )
    case(f"rnn-{direction}", lambda *x, rest=rnn: op.rnn_sequence(*x, *rest, ["relu"]), X, state, lengths)
STEP = X[0], normal(3, 5)
case(
    "lstm_cell",
    lambda *x: op.lstm_cell(*x, normal(20, 4), normal(20, 5), normal(20), 5),
    *STEP,
    normal(3, 5, seed=1),
)
case("gru_cell", lambda *x: op.gru_cell(*x, normal(15, 4), normal(15, 5), normal(15), 5), *STEP)
case(
    "rnn_cell", lambda *x: op.rnn_cell(*x, normal(5, 4), normal(5, 5), normal(5), 5, ["tanh"], [], []), *STEP
)

# Signals
for name, array in (
    ("dft", normal(3, 6, 5, 2)),
    ("idft", normal(3, 6, 5, 2)),
    ("rdft", normal(3, 6, 5)),
    ("irdft", normal(3, 6, 5, 2)),
):
    each(
        name,
        lambda x, sizes, name=name: getattr(op, name)(x, ints(1, -1), sizes and ints(*sizes)),
        array,
        sizes=[None, (4, 4 if name == "rdft" else 7)],
    )
WINDOW = np.hanning(8)[1:-1].astype(np.float32)
each(
    "stft", lambda x, turned: op.stft(x, WINDOW, i64(8), i64(3), turned), normal(2, 20), turned=[True, False]
)
each(
    "istft",
    lambda x, **how: op.istft(x, WINDOW, i64(8), i64(2), **how),
    normal(2, 5, 6, 2),
    center=[True, False],
    normalized=[True, False],
)
each("ctc", op.ctc_greedy_decoder_seq_len, normal(2, 9, 3), np.int32([9, 6]), merge_repeated=[True, False])
case("ctc-mask", op.ctc_greedy_decoder, normal(9, 2, 3), (np.arange(9)[:, None] < [9, 6]).astype(np.float32))

# Detection
CORNERS = np.sort(np.random.default_rng(0).random((2, 12, 2, 2), np.float32), axis=2).reshape(2, 12, 4)
SCORES = np.random.default_rng(1).random((2, 3, 12), np.float32)
each(
    "nms",
    lambda *x, ranked: op.non_max_suppression(*x, i64(4), f32(0.3), f32(0.2), sort_result_descending=ranked),
    CORNERS,
    SCORES,
    ranked=[True, False],
)
PRIORS = {"offset": 0.5, "variance": [0.1, 0.1, 0.2, 0.2]}
SIZES = ints(3, 4), ints(30, 44)
each(
    "prior_box",
    lambda x, **how: op.prior_box(
        *map(op.constant, SIZES),
        {**PRIORS, "min_size": [8.0], "max_size": [15.0], "aspect_ratio": [2.0], "flip": True, **how},
    ),
    X,
    step=[0.0, 9.0],
    clip=[True, False],
    min_max_aspect_ratios_order=[True, False],
)
case(
    "prior_box-dense",
    lambda *x: op.prior_box(
        *x, {**PRIORS, "fixed_size": [16.0], "density": [2.0], "fixed_ratio": [2.0], "step": 9.0}
    ),
    *SIZES,
)
case(
    "prior_box-clustered",
    lambda *x: op.prior_box_clustered(
        *x, {**PRIORS, "width": [5.0, 9.0], "height": [7.0, 3.0], "clip": False}
    ),
    *SIZES,
)
each(
    "region_yolo",
    lambda x, softmax: op.region_yolo(x, 4, 3, 2, softmax, [0, 1], 1, 3),
    normal(1, 16, 3, 3),
    softmax=[True, False],
)
each(
    "detection_output",
    lambda *x, code, keep, top: op.detection_output(
        *x,
        {
            "code_type": f"caffe.PriorBoxParameter.{code}",
            "keep_top_k": [keep],
            "top_k": top,
            "nms_threshold": 0.4,
        }
        | {"confidence_threshold": 0.3, "normalized": True, "background_label_id": 0, "share_location": True},
    ),
    *(
        normal(2, 48) / 9,
        SCORES.reshape(2, 36),
        np.stack([CORNERS[0].ravel(), np.full(48, 0.1, np.float32)])[None],
    ),
    code=["CORNER", "CENTER_SIZE"],
    keep=[5, 40],
    top=[-1, 6],
)
