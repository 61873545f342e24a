"""Models that are made from others: quantised, halved, or given a head that picks boxes."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_SUPPRESSION = """
<ir_version: 8, opset_import: ["": 17]>
suppress (float[1, 100, 4] all_boxes, float[1, 91, 100] all_scores)
    => (float[found, 4] kept_boxes, float[found] kept_scores, int64[found] kept_classes)
    <int64[1] most = {3}, float[1] overlap = {0.5}, float[1] least = {0.002},
     int64 class_column = {1}, int64[2] box_columns = {0, 2}>
{
    picks = NonMaxSuppression<center_point_box = 1>(all_boxes, all_scores, most, overlap, least)
    box_picks = Gather<axis = 1>(picks, box_columns)
    kept_boxes = GatherND(all_boxes, box_picks)
    kept_scores = GatherND(all_scores, picks)
    kept_classes = Gather<axis = 1>(picks, class_column)
}
"""


def quantize_statically(source: Path, target: Path, samples: Iterable[dict[str, Any]]) -> None:
    """Write the QDQ form, with a scale for each filter, with ONNX Runtime's quantiser."""
    from onnxruntime.quantization import quantize_static

    remaining = iter(samples)
    quantize_static(source, target, SimpleNamespace(get_next=lambda: next(remaining, None)), per_channel=True)


def to_half(source: Path, target: Path) -> None:
    """Write the model in float16 throughout, outputs too, with ONNX Runtime's converter."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = convert_float_to_float16(onnx.load(source))
    OnnxModel(model).topological_sort()  # the converter appends its casts
    onnx.save(model, target)


def with_float_activations(source: Path, target: Path) -> None:
    """Write the same packed weights without ``accuracy_level``, so that no product rounds its input."""
    import onnx

    model = onnx.load(source)
    for node in model.graph.node:
        for attribute in [each for each in node.attribute if each.name == "accuracy_level"]:
            node.attribute.remove(attribute)
    onnx.save(model, target, save_as_external_data=True, location=f"{target.name}.data")


def with_suppression(source: Path, target: Path) -> None:
    """Write a detector whose ``boxes`` and ``scores`` go on through NonMaxSuppression."""
    import onnx

    model, head = onnx.load(source), onnx.parser.parse_model(_SUPPRESSION)
    joints = [("boxes", "all_boxes"), ("scores", "all_scores")]
    onnx.save(onnx.compose.merge_models(model, head, joints), target)
