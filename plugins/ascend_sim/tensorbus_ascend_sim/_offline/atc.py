"""The offline compiler, with the flags of the vendor's `atc`."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import onnx_ir as ir

from tensorbus.plugin import ConfigError, Runtime, TensorbusWarning, did_you_mean, parse_options
from tensorbus_ascend_sim._hardware.chips import Chip
from tensorbus_ascend_sim._offline import edits
from tensorbus_ascend_sim._offline.aipp_config import read_aipp_config
from tensorbus_ascend_sim._offline.describing import compile_to_inspect, describe_model
from tensorbus_ascend_sim._offline.flags import NUMERIC_FLAGS, TUNING_FLAGS
from tensorbus_ascend_sim._om.file import DEVICE, write_om
from tensorbus_ascend_sim._om.gears import DYNAMIC, Dims
from tensorbus_ascend_sim._options import AscendOptions

_OTHER_FRAMEWORKS = {"0": "Caffe", "1": "MindSpore", "3": "TensorFlow"}
_FORMATS = ("NCHW", "NHWC", "ND", "NCDHW", "NDHWC")
_MODES = {
    "precision_mode": {mode: mode for mode in ("force_fp16", "allow_fp32_to_fp16", "must_keep_origin_dtype")},
    "precision_mode_v2": {"fp16": "force_fp16", "origin": "must_keep_origin_dtype"},
}
# The vendor picks each operator's type in these modes by lists that are not public.
_NEAREST_MODE = "allow_fp32_to_fp16"
_APPROXIMATED_MODES = {
    "precision_mode": (
        "force_fp32",
        "cube_fp16in_fp32out",
        "allow_mix_precision",
        "allow_mix_precision_fp16",
        "allow_mix_precision_bf16",
        "allow_fp32_to_bf16",
    ),
    "precision_mode_v2": (
        "cube_fp16in_fp32out",
        "mixed_float16",
        "mixed_bfloat16",
        "mixed_hif8",
        "cube_hif8",
    ),
}


def build_om(
    model: Any,
    output: str | os.PathLike[str],
    *,
    framework: int | str = 5,
    soc_version: str | None = None,
    input_format: str | None = None,
    input_shape: str | None = None,
    dynamic_batch_size: str | None = None,
    dynamic_image_size: str | None = None,
    dynamic_dims: str | None = None,
    precision_mode: str | None = None,
    precision_mode_v2: str | None = None,
    keep_dtype: str | os.PathLike[str] | None = None,
    output_type: str | None = None,
    input_fp16_nodes: str | None = None,
    out_nodes: str | None = None,
    input_shape_range: str | None = None,
    insert_op_conf: str | os.PathLike[str] | None = None,
    **ignored: object,
) -> Path:
    """Do what `tensorbus atc` does, and return the file's path. The keywords are its flags.

    `model` is anything that `tensorbus.load` takes. `.om` is appended to `output` unless it ends so.
    """
    _check_ignored(ignored)
    if str(framework) != "5":
        kind = _OTHER_FRAMEWORKS.get(str(framework), "no framework")
        raise ConfigError(f"--framework={framework} is {kind}, but only 5 (ONNX) is supported")
    if input_format is not None:
        _choice("input_format", input_format, _FORMATS)
    if dynamic_dims and input_format not in (None, "ND"):
        raise ConfigError(f"--dynamic_dims needs --input_format=ND, not {input_format}")
    if dynamic_dims and insert_op_conf:
        raise ConfigError("--insert_op_conf and --dynamic_dims exclude each other. Keep one.")
    if not os.path.basename(output):
        raise ConfigError(f"--output must end with a file's name, but is {os.fspath(output)!r}")
    path = Path(os.fspath(output).removesuffix(".om") + ".om").expanduser()
    shapes, ranges = _input_shapes("input_shape", input_shape)
    open_shapes, more_ranges = _input_shapes("input_shape_range", input_shape_range)
    shapes, ranges = shapes | open_shapes, ranges | more_ranges
    options: dict[str, Any] = {
        "precision_mode": _precision_mode(precision_mode=precision_mode, precision_mode_v2=precision_mode_v2),
        "keep_dtype": _listed_nodes(Path(keep_dtype)) if keep_dtype else [],
        "dynamic_batch_size": [
            size for gear in _gears("dynamic_batch_size", dynamic_batch_size) for size in gear
        ],
        "dynamic_image_size": _gears("dynamic_image_size", dynamic_image_size),
        "dynamic_dims": _gears("dynamic_dims", dynamic_dims),
        "shape_ranges": ranges,
        **({"soc": soc_version} if soc_version else {}),
    }

    with Runtime() as runtime:
        source = runtime.read_model(model)
        if source.devices:
            raise ConfigError(f"--model must be a source model, but {source.name!r} is built already")
        graph = dataclasses.replace(source, model=source.model.clone(), name=path.stem)
        edits.pin_inputs(graph.model.graph, shapes)
        if out_nodes:
            edits.choose_outputs(graph.model, _items(out_nodes))
        halves = _items(input_fp16_nodes or "")
        edits.take_half(graph.model.graph, halves)
        parsed = parse_options(AscendOptions, options)
        formats = dict.fromkeys(edits.input_shapes(graph.model.graph), input_format or "")
        if insert_op_conf:
            config, channels_last = Path(insert_op_conf), input_format == "NHWC"
            for name in _insert_aipp(graph.model.graph, config, channels_last, parsed.chip(), halves, ranges):
                formats[name] = "NHWC"
        if output_type:
            with compile_to_inspect(runtime, graph) as plain:
                dtypes = {spec.name: spec.dtype for spec in plain.outputs}
            edits.convert_outputs(graph.model.graph, _items(output_type), dtypes)
        if gears := parsed.gears():
            gears.check(edits.input_shapes(graph.model.graph))
        compiled = runtime.compile(graph, [DEVICE], {DEVICE: options})
        description = describe_model(runtime, graph, compiled, DEVICE, formats)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"--output: cannot make the folder {path.parent}: {error.strerror}") from None
    write_om(path, graph, description, options)
    return path


def _check_ignored(flags: dict[str, object]) -> None:
    known = (*TUNING_FLAGS, *NUMERIC_FLAGS)
    for flag, value in flags.items():
        if flag not in known:
            raise TypeError(f"atc has no flag {flag!r}.{did_you_mean(flag, known)}")
        if flag in NUMERIC_FLAGS and str(value).lower() not in ("none", "", "0", "false"):
            _warn(f"--{flag} is ignored. On a chip it {NUMERIC_FLAGS[flag]}, so the numbers may differ.")


def _warn(message: str) -> None:
    warnings.warn(message, TensorbusWarning, stacklevel=4)


def _insert_aipp(
    graph: ir.Graph, config: Path, channels_last: bool, chip: Chip, halves: list[str], ranged: Collection[str]
) -> list[str]:
    """Insert a config's AIPP nodes, and return the names of the inputs that now take pictures."""
    shapes, treated = edits.input_shapes(graph), list[str]()
    for block in read_aipp_config(config):
        name = block.input_among(list(shapes))
        if name in treated:
            raise block.error(f"input {name!r} has two blocks. Set related_input_rank in each.")
        if name in halves or name in ranged:
            raise block.error(f"input {name!r} cannot also have a range, or be in --input_fp16_nodes")
        edits.insert_aipp(
            graph, name, *block.fit(shapes[name], edits.input_type(graph, name), channels_last, chip)
        )
        treated.append(name)
    return treated


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(";") if item.strip()]


def _choice(flag: str, given: str, choices: Any) -> None:
    if given not in choices:
        raise ConfigError(
            f"--{flag}={given} is not supported.{did_you_mean(given, choices)} It takes {', '.join(choices)}."
        )


def _precision_mode(**flags: str | None) -> str:
    given = {flag: mode for flag, mode in flags.items() if mode is not None}
    if len(given) > 1:
        raise ConfigError("--precision_mode and --precision_mode_v2 exclude each other. Keep one.")
    for flag, mode in given.items():
        _choice(flag, mode, (*_MODES[flag], *_APPROXIMATED_MODES[flag]))
        if mode not in _MODES[flag]:
            _warn(f"--{flag}={mode} is simulated as {_NEAREST_MODE}, so a chip's numbers may differ.")
        return _MODES[flag].get(mode, _NEAREST_MODE)
    return "force_fp16"


def _listed_nodes(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(
            f"--keep_dtype names a file of node names, but {path} cannot be read: {error}"
        ) from None


def _gears(flag: str, text: str | None) -> list[Dims]:
    try:
        return [tuple(int(size) for size in gear.split(",")) for gear in _items(text or "")]
    except ValueError:
        raise ConfigError(
            f"--{flag}={text}: expected whole numbers, separated by commas and semicolons"
        ) from None


def _input_shapes(flag: str, text: str | None) -> tuple[dict[str, Dims], dict[str, list[tuple[int, int]]]]:
    """Each input's shape, with -1 for a range, and the ranges of the inputs that have any."""
    shapes, ranges = {}, {}
    for item in _items(text or ""):
        name, colon, dims = (part.strip() for part in item.rpartition(":"))
        if dims.startswith("[") and dims.endswith("]"):
            dims = dims[1:-1]
        try:
            ends = [_ends(dim) for dim in dims.split(",")] if dims.strip() else []
        except ValueError:
            colon = ""
        if not colon or name in shapes:
            raise ConfigError(f"--{flag}: expected each input once, as in name:1,-1,2~8, but got {item!r}")
        shapes[name] = tuple(low if low == high else DYNAMIC for low, high in ends)
        if "~" in dims:
            ranges[name] = ends
    return shapes, ranges


def _ends(dim: str) -> tuple[int, int]:
    """The lowest and highest size of a dimension that is written as `8`, `2~8` or `-1`."""
    first, tilde, last = dim.partition("~")
    low, high = int(first), int(last if tilde else first)
    if (low, tilde) == (DYNAMIC, ""):
        return 0, DYNAMIC
    if low < 0 or low > high != DYNAMIC or max(low, high) >= 2**63:
        raise ValueError(dim)
    return low, high
