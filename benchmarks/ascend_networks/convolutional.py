"""ImageNet classifiers, as their papers give them. Relu stands for Relu6, which costs the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from onnx_ir import Value

from benchmarks.ascend_networks.builder import Network

CLASSES = 1000


def _classify(net: Network, x: Value) -> Value:
    return net.dense(net.op("Flatten", net.op("GlobalAveragePool", x)), net.channels(x), CLASSES)


def _three_dense_layers(net: Network, x: Value, inputs: int) -> Value:
    x = net.op("Relu", net.dense(net.op("Flatten", x), inputs, 4096))
    return net.dense(net.op("Relu", net.dense(x, 4096, 4096)), 4096, CLASSES)


def _relu(net: Network, x: Value) -> Value:
    return net.op("Relu", x)


def _swish(net: Network, x: Value) -> Value:
    return net.op("Mul", x, net.op("Sigmoid", x))


def _excite(net: Network, x: Value, width: int, activate: Callable[[Network, Value], Value] = _relu) -> Value:
    squeezed = activate(net, net.conv(net.op("GlobalAveragePool", x), width, 1))
    return net.op("Mul", x, net.op("Sigmoid", net.conv(squeezed, net.channels(x), 1)))


def _residual(net: Network, x: Value, y: Value, stride: int) -> Value:
    if stride > 1 or net.channels(x) != net.channels(y):
        x = net.conv(x, net.channels(y), 1, stride)
    return net.op("Relu", net.op("Add", y, x))


def _resnet(
    net: Network, depths: Sequence[int], inner: int = 64, groups: int = 1, excited: bool = False
) -> Value:
    """`inner` is the first bottleneck's width, or 0 for basic blocks."""
    x = net.max_pool(net.conv_relu(net.image(), 64, 7, 2), pad=1)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if inner:
                y = net.conv_relu(net.conv_relu(x, inner << stage, 1), inner << stage, 3, stride, groups)
                y = net.conv(y, 256 << stage, 1)
            else:
                y = net.conv(net.conv_relu(x, 64 << stage, 3, stride), 64 << stage, 3)
            x = _residual(net, x, _excite(net, y, 16 << stage) if excited else y, stride)
    return _classify(net, x)


def _regnet(net: Network, stages: Sequence[tuple[int, int]], excited: bool = False) -> Value:
    x = net.conv_relu(net.image(), 32, 3, 2)
    for width, depth in stages:
        for block in range(depth):
            stride = 1 if block else 2
            y = net.conv_relu(net.conv_relu(x, width, 1), width, 3, stride, width // 24)
            y = _excite(net, y, net.channels(x) // 4) if excited else y
            x = _residual(net, x, net.conv(y, width, 1), stride)
    return _classify(net, x)


def _vgg(net: Network, deep: int) -> Value:
    x = net.image()
    for width, depth in ((64, 2), (128, 2), (256, deep), (512, deep), (512, deep)):
        for _ in range(depth):
            x = net.conv_relu(x, width, 3)
        x = net.max_pool(x, 2)
    return _three_dense_layers(net, x, 512 * 7 * 7)


def _alexnet(net: Network) -> Value:
    x = net.max_pool(net.conv_relu(net.image(), 64, 11, 4, pad=2))
    x = net.max_pool(net.conv_relu(x, 192, 5))
    for width in (384, 256, 256):
        x = net.conv_relu(x, width, 3)
    return _three_dense_layers(net, net.max_pool(x), 256 * 6 * 6)


def _squeezenet(net: Network) -> Value:
    x = net.conv_relu(net.image(), 64, 3, 2, pad=0)
    for widths in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = net.max_pool(x, ceil=1)
        for width in widths:
            x = net.conv_relu(x, width, 1)
            x = net.concat(net.conv_relu(x, 4 * width, 1), net.conv_relu(x, 4 * width, 3))
    return net.op("Flatten", net.op("GlobalAveragePool", net.conv_relu(x, CLASSES, 1)))


def _googlenet(net: Network) -> Value:
    stages = (
        ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
        (
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ),
        ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
    )
    x = net.max_pool(net.conv_relu(net.image(), 64, 7, 2), ceil=1)
    x = net.conv_relu(net.conv_relu(x, 64, 1), 192, 3)
    for blocks in stages:
        x = net.max_pool(x, ceil=1)
        for direct, wide_in, wide, narrow_in, narrow, pooled in blocks:
            x = net.concat(
                net.conv_relu(x, direct, 1),
                net.conv_relu(net.conv_relu(x, wide_in, 1), wide, 3),
                net.conv_relu(net.conv_relu(x, narrow_in, 1), narrow, 3),
                net.conv_relu(net.max_pool(x, 3, 1, 1), pooled, 1),
            )
    return _classify(net, x)


def _densenet(net: Network) -> Value:
    def activated(x: Value) -> Value:
        statistics = (net.constant(net.channels(x)) for _ in range(4))
        return net.op("Relu", net.op("BatchNormalization", x, *statistics))

    x = net.max_pool(net.conv_relu(net.image(), 64, 7, 2), pad=1)
    for stage, depth in enumerate((6, 12, 24, 16)):
        if stage:
            x = net.conv(activated(x), net.channels(x) // 2, 1)
            x = net.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
        features = [x]
        for _ in range(depth):
            features.append(net.conv(net.conv_relu(activated(x), 128, 1), 32, 3))
            x = net.concat(*features)
    return _classify(net, activated(x))


def _mobilenet_v1(net: Network) -> Value:
    x = net.conv_relu(net.image(), 32, 3, 2)
    for width in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        stride = 2 if 64 < width != net.channels(x) else 1
        x = net.conv_relu(net.conv_relu(x, net.channels(x), 3, stride, net.channels(x)), width, 1)
    return _classify(net, x)


def _inverted_residuals(net: Network, stages: str, efficient: bool = False, side: int = 224) -> Value:
    """Each stage is its expansion, window, width, depth and stride. `efficient` adds Swish and gates."""
    activate = _swish if efficient else _relu
    table = [[*map(int, stage.split())] for stage in stages.split(",")]
    x = activate(net, net.conv(net.image(side), 16 + table[0][2], 3, 2))
    for expansion, window, width, depth, stride in table:
        for block in range(depth):
            inner = expansion * net.channels(x)
            y = activate(net, net.conv(x, inner, 1)) if expansion > 1 else x
            y = activate(net, net.conv(y, inner, window, 1 if block else stride, inner))
            y = net.conv(_excite(net, y, net.channels(x) // 4, _swish) if efficient else y, width, 1)
            x = net.op("Add", y, x) if block else y
    return _classify(net, activate(net, net.conv(x, 4 * net.channels(x), 1)))


def _mobilenet_v3(net: Network) -> Value:
    def hard_swish(net: Network, x: Value) -> Value:
        return net.op("Mul", x, net.op("HardSigmoid", x))

    # The window, the inner width, the width, the stride, and the width of the excitation.
    blocks = (
        "3 16 16 1 0, 3 64 24 2 0, 3 72 24 1 0, 5 72 40 2 24, 5 120 40 1 32, 5 120 40 1 32, 3 240 80 2 0, "
        "3 200 80 1 0, 3 184 80 1 0, 3 184 80 1 0, 3 480 112 1 120, 3 672 112 1 168, 5 672 160 2 168, "
        "5 960 160 1 240, 5 960 160 1 240"
    )
    x = hard_swish(net, net.conv(net.image(), 16, 3, 2))
    for index, block in enumerate(blocks.split(",")):
        window, inner, width, stride, squeezed = map(int, block.split())
        activate = _relu if index < 6 else hard_swish
        y = activate(net, net.conv(x, inner, 1)) if index else x
        y = activate(net, net.conv(y, inner, window, stride, inner))
        y = net.conv(_excite(net, y, squeezed) if squeezed else y, width, 1)
        x = net.op("Add", y, x) if stride == 1 and width == net.channels(x) else y
    x = net.op("GlobalAveragePool", hard_swish(net, net.conv(x, 960, 1)))
    return net.dense(net.op("Flatten", hard_swish(net, net.conv(x, 1280, 1))), 1280, CLASSES)


def _xception(net: Network) -> Value:
    def separable(x: Value, width: int) -> Value:
        return net.conv(net.conv(_relu(net, x), net.channels(x), 3, 1, net.channels(x)), width, 1)

    x = net.conv(net.conv_relu(net.image(299), 32, 3, 2, pad=0), 64, 3, pad=0)
    for widths in ((128, 128), (256, 256), (728, 728), *[(728, 728, 728)] * 8, (728, 1024)):
        y = reduce(separable, widths, x)
        if len(widths) == 2:
            x, y = net.conv(x, widths[-1], 1, 2), net.max_pool(y, pad=1)
        x = net.op("Add", y, x)
    return _classify(net, _relu(net, reduce(separable, (1536, 2048), x)))


def _shufflenet(net: Network) -> Value:
    def depthwise_then_pointwise(x: Value, width: int, stride: int) -> Value:
        return net.conv_relu(net.conv(x, net.channels(x), 3, stride, net.channels(x)), width, 1)

    x = net.max_pool(net.conv_relu(net.image(), 24, 3, 2), pad=1)
    for half, depth, side in ((58, 4, 28), (116, 8, 14), (232, 4, 7)):
        for block in range(depth):
            kept = net.slice(x, 1, 0, half) if block else depthwise_then_pointwise(x, half, 2)
            y = net.conv_relu(net.slice(x, 1, half, 2 * half) if block else x, half, 1)
            x = net.concat(kept, depthwise_then_pointwise(y, half, 1 if block else 2))
            x = net.transpose(net.reshape(x, -1, 2, half, side, side), 0, 2, 1, 3, 4)
            x = net.reshape(x, -1, 2 * half, side, side)
    return _classify(net, net.conv_relu(x, 1024, 1))


CONVOLUTIONAL: dict[str, Callable[[Network], Value]] = {
    "AlexNet": _alexnet,
    "DenseNet-121": _densenet,
    "EfficientNet-B0": partial(
        _inverted_residuals,
        stages="1 3 16 1 1, 6 3 24 2 2, 6 5 40 2 2, 6 3 80 3 2, 6 5 112 3 1, 6 5 192 4 2, 6 3 320 1 1",
        efficient=True,
    ),
    "EfficientNet-B1": partial(
        _inverted_residuals,
        stages="1 3 16 2 1, 6 3 24 3 2, 6 5 40 3 2, 6 3 80 4 2, 6 5 112 4 1, 6 5 192 5 2, 6 3 320 2 1",
        efficient=True,
        side=240,
    ),
    "EfficientNet-B3": partial(
        _inverted_residuals,
        stages="1 3 24 2 1, 6 3 32 3 2, 6 5 48 3 2, 6 3 96 5 2, 6 5 136 5 1, 6 5 232 6 2, 6 3 384 2 1",
        efficient=True,
        side=300,
    ),
    "GoogLeNet": _googlenet,
    "MnasNet": partial(
        _inverted_residuals,
        stages="1 3 16 1 1, 3 3 24 3 2, 3 5 40 3 2, 6 5 80 3 2, 6 3 96 2 1, 6 5 192 4 2, 6 3 320 1 1",
    ),
    "MobileNetV1": _mobilenet_v1,
    "MobileNetV2": partial(
        _inverted_residuals,
        stages="1 3 16 1 1, 6 3 24 2 2, 6 3 32 3 2, 6 3 64 4 2, 6 3 96 3 1, 6 3 160 3 2, 6 3 320 1 1",
    ),
    "MobileNetV3-large": _mobilenet_v3,
    "RegNetX-1.6GF": partial(_regnet, stages=((72, 2), (168, 4), (408, 10), (912, 2))),
    "RegNetY-1.6GF": partial(_regnet, stages=((48, 2), (120, 6), (336, 17), (888, 2)), excited=True),
    "ResNet-18": partial(_resnet, depths=(2, 2, 2, 2), inner=0),
    "ResNet-34": partial(_resnet, depths=(3, 4, 6, 3), inner=0),
    "ResNet-50": partial(_resnet, depths=(3, 4, 6, 3)),
    "ResNet-101": partial(_resnet, depths=(3, 4, 23, 3)),
    "ResNet-152": partial(_resnet, depths=(3, 8, 36, 3)),
    "ResNeXt-50": partial(_resnet, depths=(3, 4, 6, 3), inner=128, groups=32),
    "ResNeXt-101": partial(_resnet, depths=(3, 4, 23, 3), inner=256, groups=32),
    "SE-ResNet-50": partial(_resnet, depths=(3, 4, 6, 3), excited=True),
    "ShuffleNetV2": _shufflenet,
    "SqueezeNet 1.1": _squeezenet,
    "VGG-16": partial(_vgg, deep=3),
    "VGG-19": partial(_vgg, deep=4),
    "Wide ResNet-50": partial(_resnet, depths=(3, 4, 6, 3), inner=128),
    "Wide ResNet-101": partial(_resnet, depths=(3, 4, 23, 3), inner=128),
    "Xception": _xception,
}
