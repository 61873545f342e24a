"""Transformers for text and for images, with the reshapes and transposes that their exports have."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from onnx_ir import DataType, Value

from benchmarks.ascend_networks.builder import Network


def _linear(net: Network, x: Value, inputs: int, outputs: int) -> Value:
    return net.op("Add", net.op("MatMul", x, net.constant(inputs, outputs)), net.constant(outputs))


def _norm(net: Network, x: Value, width: int) -> Value:
    return net.op("LayerNormalization", x, net.constant(width), net.constant(width))


def _feed_forward(net: Network, x: Value, width: int, inner: int) -> Value:
    return _linear(net, net.op("Gelu", _linear(net, x, width, inner)), inner, width)


def _attention(
    net: Network, x: Value, length: int, width: int, heads: int, bias: Value | None, is_packed: bool
) -> Value:
    """`is_packed`: one product gives the queries, keys and values, as in models for images."""
    if is_packed:
        packed = net.reshape(_linear(net, x, width, 3 * width), -1, length, 3, heads, width // heads)
        packed = net.transpose(packed, 2, 0, 3, 1, 4)
        query, key, value = (
            net.reshape(net.slice(packed, 0, n, n + 1), -1, heads, length, width // heads) for n in range(3)
        )
        key = net.transpose(key, 0, 1, 3, 2)
    else:
        query, key, value = (
            net.transpose(
                net.reshape(_linear(net, x, width, width), -1, length, heads, width // heads), *order
            )
            for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
        )
    scores = net.op("Mul", net.op("MatMul", query, key), net.constant())
    weights = net.op("Softmax", scores if bias is None else net.op("Add", scores, bias), axis=-1)
    mixed = net.transpose(net.op("MatMul", weights, value), 0, 2, 1, 3)
    return _linear(net, net.reshape(mixed, -1, length, width), width, width)


def _bert(
    net: Network,
    length: int,
    depth: int = 12,
    width: int = 768,
    heads: int = 12,
    inner: int = 3072,
    outputs: int = 2,
) -> Value:
    tokens, mask = (net.input(name, DataType.INT64, length) for name in ("tokens", "mask"))
    x = net.op("Gather", net.constant(30522, width), tokens)
    x = _norm(net, net.op("Add", x, net.constant(length, width)), width)
    bias = net.op(
        "Mul", net.op("Cast", net.reshape(mask, -1, 1, 1, length), to=DataType.FLOAT), net.constant()
    )
    for _ in range(depth):
        x = _norm(net, net.op("Add", _attention(net, x, length, width, heads, bias, False), x), width)
        x = _norm(net, net.op("Add", _feed_forward(net, x, width, inner), x), width)
    return _linear(net, x, width, outputs)


def _patches(net: Network, width: int, patch: int, pixels: int) -> Value:
    x = net.conv(net.image(pixels), width, patch, patch, pad=0)
    return net.transpose(net.reshape(x, net.batch, width, -1), 0, 2, 1)


def _vit(
    net: Network, patch: int, width: int = 768, pixels: int = 224, has_position_bias: bool = False
) -> Value:
    length, heads = (pixels // patch) ** 2 + 1, width // 64
    x = net.op("Concat", net.constant(net.batch, 1, width), _patches(net, width, patch, pixels), axis=1)
    x = net.op("Add", x, net.constant(length, width))
    for _ in range(12):
        bias = net.constant(heads, length, length) if has_position_bias else None
        x = net.op("Add", _attention(net, _norm(net, x, width), length, width, heads, bias, True), x)
        x = net.op("Add", _feed_forward(net, _norm(net, x, width), width, 4 * width), x)
    return net.dense(net.reshape(net.slice(_norm(net, x, width), 1, 0, 1), -1, width), width, 1000)


def _rolled(net: Network, x: Value, side: int, shift: int) -> Value:
    for axis in (1, 2):
        x = net.op("Concat", net.slice(x, axis, shift, side), net.slice(x, axis, 0, shift), axis=axis)
    return x


def _swin_block(net: Network, x: Value, side: int, width: int, window: int, is_shifted: bool) -> Value:
    count, heads, length = side // window, width // 32, window**2
    y = net.reshape(_norm(net, x, width), -1, side, side, width)
    y = _rolled(net, y, side, window // 2) if is_shifted else y
    y = net.transpose(net.reshape(y, -1, count, window, count, window, width), 0, 1, 3, 2, 4, 5)
    y = _attention(
        net,
        net.reshape(y, -1, length, width),
        length,
        width,
        heads,
        net.constant(heads, length, length),
        True,
    )
    y = net.transpose(net.reshape(y, -1, count, count, window, window, width), 0, 1, 3, 2, 4, 5)
    y = net.reshape(y, -1, side, side, width)
    y = _rolled(net, y, side, side - window // 2) if is_shifted else y
    x = net.op("Add", net.reshape(y, -1, side * side, width), x)
    return net.op("Add", _feed_forward(net, _norm(net, x, width), width, 4 * width), x)


def _swin(net: Network, first_width: int = 96, deep: int = 6, pixels: int = 224) -> Value:
    x, window = _norm(net, _patches(net, first_width, 4, pixels), first_width), pixels // 32
    for stage, depth in enumerate((2, 2, deep, 2)):
        side, width = pixels // 4 >> stage, first_width << stage
        if stage:
            x = net.reshape(x, -1, 2 * side, 2 * side, width // 2)
            rows = [net.slice(x, 1, start, 2 * side, 2) for start in (0, 1)]
            corners = [net.slice(row, 2, start, 2 * side, 2) for start in (0, 1) for row in rows]
            x = net.reshape(net.op("Concat", *corners, axis=-1), -1, side * side, 2 * width)
            x = _linear(net, _norm(net, x, 2 * width), 2 * width, width)
        for block in range(depth):
            x = _swin_block(net, x, side, width, window, block % 2 == 1 and side > window)
    return net.dense(net.op("ReduceMean", _norm(net, x, width), net.integers(1), keepdims=0), width, 1000)


_large_bert = partial(_bert, depth=24, width=1024, heads=16, inner=4096)

TRANSFORMERS: dict[str, Callable[[Network], Value]] = {
    "BEiT-B": partial(_vit, patch=16, has_position_bias=True),
    "BERT-base, 512 tokens": partial(_bert, length=512),
    "BERT-base with its word head, 384 tokens": partial(_bert, length=384, outputs=21128),
    "BERT-large, 512 tokens": partial(_large_bert, length=512),
    "ERNIE 1.0 large with its word head, 128 tokens": partial(_large_bert, length=128, outputs=18000),
    "ERNIE 3.0 base, 128 tokens": partial(_bert, length=128),
    **{f"RoBERTa-base, {length} tokens": partial(_bert, length=length) for length in (16, 64, 128)},
    "Swin-B, 384 pixels": partial(_swin, first_width=128, deep=18, pixels=384),
    "Swin-T": _swin,
    "TinyBERT, 64 tokens": partial(_bert, length=64, depth=4, width=312, inner=1200),
    **{f"ViT-B/{patch}": partial(_vit, patch=patch) for patch in (8, 16, 32)},
    **{f"ViT-B/{patch}, 384 pixels": partial(_vit, patch=patch, pixels=384) for patch in (16, 32)},
    "ViT-S/16": partial(_vit, patch=16, width=384),
}
