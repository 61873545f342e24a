"""Throughputs that Huawei has published, from the READMEs under ACL_PyTorch in Ascend/ModelZoo-PyTorch.

Of each network's table these are the batches 1, 8 and 32 on a 310P3 and 1 and 8 on a 310B1, or else the
few that it lists. Some of the first networks also have other batches and chips.

The cost model is fitted to some networks and judged on the others, whole networks at a time. A network is
unfitted only while its errors have shaped neither the model nor its constants. To mend what those errors
show, move all of them to FITTED, and list new networks here before working out any estimate for them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple


class Published(NamedTuple):
    """Samples a second on one chip. With `aipp`, the recipe feeds bytes through AIPP."""

    network: str
    soc: str
    batch: int
    throughput: int
    aipp: bool


def _rows(
    network: str, throughputs: dict[int, int], soc: str = "Ascend310P3", aipp: bool = False
) -> Iterator[Published]:
    return (Published(network, soc, batch, each, aipp) for batch, each in throughputs.items())


FITTED = (
    *_rows("ResNet-18", {1: 2865, 8: 9450, 16: 9706, 32: 9678}, aipp=True),
    *_rows("ResNet-18", {1: 788, 16: 1510}, "Ascend310"),
    *_rows("ResNet-50", {64: 4250}, aipp=True),
    *_rows("ResNet-50 int8", {1: 4089, 8: 9403, 32: 7020, 64: 12141}, aipp=True),
    *_rows("ResNet-101", {1: 972, 8: 2548, 16: 2454, 32: 2404}, aipp=True),
    *_rows("ResNet-101", {1: 248, 16: 401}, "Ascend310"),
    *_rows("VGG-16", {1: 466, 8: 1188, 16: 1425, 32: 1339}),
    *_rows("VGG-16", {1: 115, 16: 260}, "Ascend310"),
    *_rows("VGG-16", {1: 109, 8: 223, 16: 244}, "Ascend310B1"),
    *_rows("MobileNetV2", {4: 7072}, aipp=True),
    *_rows("MobileNetV2", {4: 1488}, "Ascend310B1", aipp=True),
    *_rows("DenseNet-121", {1: 1088, 8: 2195, 16: 1671, 32: 1412}),
    *_rows("Swin-T", {1: 340, 8: 565, 32: 434}),
    *_rows("BERT-base, 512 tokens", {1: 178, 4: 222, 8: 218, 32: 218}),
    *_rows("AlexNet", {1: 1266, 8: 7266, 32: 11055}),
    *_rows("GoogLeNet", {1: 2334, 8: 6308, 32: 5116}, aipp=True),
    *_rows("GoogLeNet", {1: 1134, 8: 1255}, "Ascend310B1", aipp=True),
    *_rows("MobileNetV1", {1: 4076, 8: 10374, 32: 13990}),
    *_rows("MobileNetV1", {1: 1466, 8: 2294}, "Ascend310B1"),
    *_rows("RegNetY-1.6GF", {1: 1316, 8: 3999, 32: 4036}),
    *_rows("ResNet-34", {1: 1775, 8: 5140, 32: 5528}),
    *_rows("SE-ResNet-50", {32: 2690}, aipp=True),
    *_rows("SqueezeNet 1.1", {1: 4850, 8: 19546, 32: 15469}, aipp=True),
    *_rows("SqueezeNet 1.1", {1: 3147, 8: 3872}, "Ascend310B1", aipp=True),
    *_rows("Wide ResNet-101", {1: 470, 8: 1119, 32: 1124}),
    *_rows("BEiT-B", {1: 296, 8: 516, 32: 361}),
    *_rows("ERNIE 3.0 base, 128 tokens", {1: 517, 8: 1313, 32: 1097}),
    *_rows("TinyBERT, 64 tokens", {1: 1325, 8: 5872, 32: 10523}),
    *_rows("ViT-S/16", {1: 435, 8: 1013, 32: 778}),
    *_rows("EfficientNet-B0", {1: 1245, 8: 2489, 32: 2416}, aipp=True),
    *_rows("EfficientNet-B0", {1: 582, 8: 738}, "Ascend310B1", aipp=True),
    *_rows("MnasNet", {1: 3382, 8: 9910, 32: 9632}),
    *_rows("RegNetX-1.6GF", {1: 1698, 8: 5427, 32: 4072}),
    *_rows("ResNet-152", {1: 723, 8: 1844, 32: 1577}, aipp=True),
    *_rows("ResNeXt-101", {1: 607, 8: 1251, 32: 1158}),
    *_rows("ShuffleNetV2", {1: 2036, 8: 5125, 32: 7736}, aipp=True),
    *_rows("VGG-19", {1: 419, 8: 970, 32: 1094}),
    *_rows("VGG-19", {1: 97, 8: 187}, "Ascend310B1"),
    *_rows("Wide ResNet-50", {1: 748, 8: 1951, 32: 2098}),
    *_rows("BERT-large, 512 tokens", {1: 63, 8: 75, 32: 74}),
    *_rows("RoBERTa-base, 16 tokens", {1: 602, 64: 8649}),
    *_rows("RoBERTa-base, 64 tokens", {1: 405, 32: 2413}),
    *_rows("RoBERTa-base, 128 tokens", {1: 418, 32: 1100}),
    *_rows("ViT-B/8", {1: 76, 8: 98}),
    *_rows("ViT-B/16", {1: 342, 16: 661}),
    *_rows("ViT-B/32", {1: 432, 64: 1680}),
)

UNFITTED = (
    *_rows("EfficientNet-B1", {1: 838, 8: 1410, 32: 1305}),
    *_rows("EfficientNet-B3", {1: 482, 8: 695, 32: 723}),
    *_rows("MobileNetV3-large", {1: 2249, 8: 6991, 32: 5240}, aipp=True),
    *_rows("ResNeXt-50", {1: 1490, 8: 3560, 32: 3749}, aipp=True),
    *_rows("Xception", {1: 799, 8: 1492, 32: 1424}),
    *_rows("BERT-base with its word head, 384 tokens", {1: 175, 8: 254, 32: 246}),
    *_rows("ERNIE 1.0 large with its word head, 128 tokens", {1: 165, 8: 343, 32: 328}),
    *_rows("Swin-B, 384 pixels", {1: 104, 8: 132, 32: 129}),
    *_rows("ViT-B/16, 384 pixels", {1: 109, 8: 151}),
    *_rows("ViT-B/32, 384 pixels", {1: 267, 32: 597}),
)
