"""Reads the file of `--insert_op_conf`: protobuf text, with an `aipp_op` block for each picture input."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from google.protobuf import text_format  # type: ignore[import-untyped, unused-ignore]

from tensorbus.plugin import ConfigError, did_you_mean
from tensorbus_ascend_sim._hardware.aipp import BYTES_PER_PIXEL, GREY, YUV420SP, Aipp
from tensorbus_ascend_sim._hardware.chips import Chip
from tensorbus_ascend_sim._om.gears import DYNAMIC, Dims
from tensorbus_ascend_sim._om.proto import message_classes

_MATRIX = [f"matrix_r{row}c{column}" for row in range(3) for column in range(3)]
_DEFAULT_MATRIX = (298, 516, 0, 298, -100, -208, 298, 0, 409)
_DEFAULT_BIAS = (16, 128, 128)
_SIDES = [f"{side}_padding_size" for side in ("top", "bottom", "left", "right")]
_RESERVED = ("resize", "support_rotation", "single_line_mode", "cpadding_value")
_LONGEST_SIDE, _MOST_PADDING, _LARGEST_HALF = 4096, 32, 65504


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}_{index}" for index in range(count)]


def _sizes(*stems: str) -> list[str]:
    return [f"{stem}_{axis}" for stem in stems for axis in "hw"]


_FIELDS = {
    "Mode": ["aipp_mode"],
    "Format": ["input_format"],
    "string": ["related_input_name"],
    "bool": ["rbuv_swap_switch", "ax_swap_switch", "crop", "csc_switch", "padding", *_RESERVED[:3]],
    "int32": [
        "related_input_rank",
        "max_src_image_size",
        *_sizes("src_image_size", "load_start_pos", "crop_size", "resize_output"),
        *_SIDES,
        *_numbered("mean_chn", 4),
    ],
    "float": ["padding_value", "cpadding_value", *_numbered("min_chn", 4)],
    "int32*": ["input_edge_idx", *_MATRIX, *_numbered("input_bias", 3), *_numbered("output_bias", 3)],
    "float*": _numbered("var_reci_chn", 4),
}


@functools.cache
def _file_class() -> Any:
    fields = [(name, kind) for kind, names in _FIELDS.items() for name in names]
    block = ", ".join(f"{name} {number} {kind}" for number, (name, kind) in enumerate(fields, 1))
    enums = {"Mode": ("undefined", "static", "dynamic"), "Format": ("UNDEFINED", *BYTES_PER_PIXEL)}
    return message_classes("aipp", {"File": "aipp_op 1 Block*", "Block": block}, enums)["File"]


def read_aipp_config(path: Path) -> list[AippBlock]:
    """Parse a file into its blocks, or raise `ConfigError`."""
    try:
        # Comments come in any encoding, and all that matters is ASCII.
        parsed = text_format.Parse(path.read_text("utf-8-sig", errors="replace"), _file_class()())
    except OSError as error:
        raise ConfigError(f"--insert_op_conf: cannot read {path}: {error.strerror}") from None
    except text_format.ParseError as error:
        problem = "".join(char if char.isprintable() else " " for char in str(error))  # it quotes the line
        raise ConfigError(f"--insert_op_conf: {path}:{problem:.300}{_advice(str(error))}") from None
    if not parsed.aipp_op:
        raise ConfigError(f"--insert_op_conf: {path} has no `aipp_op {{ ... }}` block")
    return [AippBlock(block, path) for block in parsed.aipp_op]


def _advice(problem: str) -> str:
    if not problem.replace("\0", "\ufffd").isascii():
        return " Outside comments the file must be plain ASCII, with no full-width colons, and not UTF-16."
    _, is_unknown, name = problem.partition("has no field named ")
    known = [name for names in _FIELDS.values() for name in names]
    return did_you_mean(name.strip('".'), known) if is_unknown else ""


class AippBlock:
    """One `aipp_op` block. Its sizes are checked against the input that it is for."""

    def __init__(self, fields: Any, path: Path) -> None:
        self._fields = fields
        self._path = path

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"--insert_op_conf: {self._path}: {problem}")

    def input_among(self, names: list[str]) -> str:
        """The name of the input that the block is for."""
        name: str = self._fields.related_input_name
        if name and name not in names:
            raise self.error(f"related_input_name: there is no input {name!r}.{did_you_mean(name, names)}")
        return name or names[int(self._number("related_input_rank", 0, len(names) - 1))]

    def fit(self, shape: Dims, dtype: str, channels_last: bool, chip: Chip) -> tuple[Aipp, Dims]:
        """Check the block against a model's input, and return its preprocessing and its source's shape."""
        fields, source_format = self._fields, self._source_format()
        if len(shape) != 4 or dtype not in ("float32", "float16", "uint8"):
            raise self.error(f"AIPP gives four dimensions of floats or uint8, not {dtype} {list(shape)}")
        batch, channels, *size = (shape[0], shape[3], *shape[1:3]) if channels_last else shape
        self._check_channels(source_format, channels, channels_last)
        source, crop, padding = self._geometry(source_format, size)
        if fields.padding and size[1] > chip.aipp_padded_width:
            raise self.error(f"{chip.name} pads to a width of {chip.aipp_padded_width}, not {size[1]}")
        matrix, bias = self._conversion(source_format) if fields.csc_switch else ([], [])
        lowest, highest = (0, 255) if dtype == "uint8" else (-_LARGEST_HALF, _LARGEST_HALF)
        aipp = Aipp(
            source_format,
            dtype,
            channels,
            mean=[self._number(name, 0, 255) for name in _numbered("mean_chn", channels)],
            minimum=[float(self._number(name, 0, 255)) for name in _numbered("min_chn", channels)],
            scale=[
                self._number(name, -_LARGEST_HALF, _LARGEST_HALF, 1.0)
                for name in _numbered("var_reci_chn", channels)
            ],
            channels_last=channels_last,
            swap=fields.rbuv_swap_switch,
            spare_first=fields.ax_swap_switch,
            crop=crop,
            matrix=matrix,
            bias=bias,
            padding=padding,
            padding_value=self._number("padding_value", lowest, highest, 0.0),
        )
        return aipp, aipp.source_shape(batch, *source)

    def _source_format(self) -> str:
        fields = self._fields
        if fields.aipp_mode != 1:
            raise self.error("aipp_mode must be `static`. Dynamic AIPP is not simulated.")
        if not fields.input_format:
            raise self.error(f"input_format must be one of {', '.join(BYTES_PER_PIXEL)}")
        for name in _RESERVED:
            if getattr(fields, name):
                raise self.error(f"`{name}` is reserved, and no chip supports it. Resize with DVPP.")
        if fields.input_edge_idx:
            raise self.error("input_edge_idx is not simulated: AIPP feeds all that read the input")
        return list(BYTES_PER_PIXEL)[int(fields.input_format) - 1]

    def _check_channels(self, source_format: str, channels: int, channels_last: bool) -> None:
        if source_format == GREY and self._fields.csc_switch:
            raise self.error(f"{GREY} has no colours to convert. Set csc_switch to false.")
        may_be_grey = self._fields.csc_switch or source_format == YUV420SP
        allowed = (1,) if source_format == GREY else (3, 1) if may_be_grey else (3,)
        if channels not in allowed:
            raise self.error(
                f"{source_format} gives {allowed[0]} channel(s), but the input, read as "
                f"{'NHWC' if channels_last else 'NCHW'}, has {channels}. --input_format says how to read it."
            )

    def _geometry(self, source_format: str, size: list[int]) -> tuple[list[int], list[int], list[int]]:
        """The source's height and width, the crop and the padding."""
        fields = self._fields
        source, start, cropped = (
            [self._number(name, 0, _LONGEST_SIDE) for name in _sizes(stem)]
            for stem in ("src_image_size", "load_start_pos", "crop_size")
        )
        padding = [self._number(name, 0, _MOST_PADDING) if fields.padding else 0 for name in _SIDES]
        if DYNAMIC in size:
            if fields.crop or fields.padding or source_format == YUV420SP:
                raise self.error(f"a dynamic height or width allows no crop, padding or {YUV420SP}")
            return size, [], padding
        if (fields.crop or fields.padding) and not all(source):
            raise self.error("crop and padding need src_image_size_w and src_image_size_h")
        source = [given or own for given, own in zip(source, size, strict=True)]
        if not fields.crop:
            start, cropped = [0, 0], source
        elif not fields.padding:
            cropped = [given or own for given, own in zip(cropped, size, strict=True)]
        for axis, whole, first, length in zip("hw", source, start, cropped, strict=True):
            if source_format == YUV420SP and (whole % 2 or first % 2):
                raise self.error(
                    f"{YUV420SP} needs an even src_image_size_{axis} and load_start_pos_{axis}, "
                    f"not {whole} and {first}"
                )
            if not length or first + length > whole:
                raise self.error(
                    f"crop_size_{axis} {length} from load_start_pos_{axis} {first} is no part of "
                    f"src_image_size_{axis} {whole}"
                )
        height, width = cropped[0] + sum(padding[:2]), cropped[1] + sum(padding[2:])
        if [height, width] != size:
            raise self.error(
                f"it gives a height of {height} and a width of {width}, "
                f"but the model takes {size[0]} and {size[1]}"
            )
        return source, [*start, *cropped] if fields.crop else [], padding

    def _conversion(self, source_format: str) -> tuple[list[int], list[int]]:
        biases = _numbered("input_bias" if source_format == YUV420SP else "output_bias", 3)
        matrix = zip(_MATRIX, _DEFAULT_MATRIX, strict=True)
        return (
            [self._number(name, -(2**15), 2**15 - 1, default) for name, default in matrix],
            [
                self._number(name, 0, 255, default)
                for name, default in zip(biases, _DEFAULT_BIAS, strict=True)
            ],
        )

    def _number(self, name: str, lowest: float, highest: float, default: float = 0) -> Any:
        value = getattr(self._fields, name)
        if not isinstance(value, int | float):  # the vendor declares some as lists
            if len(set(value)) > 1:
                raise self.error(f"{name} is given more than once: {list(value)}")
            value = value[0] if value else default
        if not lowest <= value <= highest:
            raise self.error(f"{name} must be from {lowest} to {highest}, not {value:g}")
        return value
