"""The description of a chip, and the checks that it is consistent."""

# ruff: noqa: RUF009
# `_setting` makes a field, so no default is shared.

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from tensorbus.plugin import Calibration, ConfigError, NumberFormat, did_you_mean, parse_options
from tensorbus_npu_sim._operators import KNOWN
from tensorbus_npu_sim._tiling import Dataflow, Widths, smallest_tile_bytes

FLOAT32 = NumberFormat("float32")
_INT8 = NumberFormat("int8")


def _setting(default: Any, meaning: str, **limits: float) -> Any:
    metadata = {"help": meaning, **limits}
    if default is dict:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


class ArrayShape(NamedTuple):
    """The size of the array of multipliers, written as `[32, 16]` or as `32x16`."""

    rows: int
    columns: int

    @classmethod
    def parse_setting(cls, data: Any, path: tuple[str | int, ...], base: Path | None) -> Self:
        sides = re.split("[xX,*\N{MULTIPLICATION SIGN}]", data) if isinstance(data, str) else data
        return cls(*parse_options(_Sides, {"array": sides}, path=path[:-1]).array)

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        pair = {"type": "array", "items": {"type": "integer", "minimum": 1}, "minItems": 2, "maxItems": 2}
        return {"anyOf": [pair, {"type": "string"}]}


@dataclass(frozen=True)
class _Sides:
    array: tuple[int, int] = _setting(None, "rows and columns", min=1, max=1 << 16)


@dataclass(frozen=True)
class Limits:
    """The largest sizes that the chip accepts for one operator."""

    kernel: int | None = _setting(None, "the largest size of a window along any axis", min=1)
    stride: int | None = _setting(None, "the largest stride of a window", min=1)
    dilation: int | None = _setting(None, "the largest dilation of a window", min=1)
    groups: int | None = _setting(None, "the most groups in a convolution", min=1)
    rank: int | None = _setting(None, "the most axes in any input or output", min=0)
    dimension: int | None = _setting(None, "the greatest length of any axis of an input or output", min=1)
    elements: int | None = _setting(None, "the most elements in any input or output", min=1)


@dataclass(frozen=True)
class LayerFormats:
    """The number formats that override the chip's for some layers. A single name sets both."""

    weights: NumberFormat | None = None
    activations: NumberFormat | None = None

    @classmethod
    def parse_setting(cls, data: Any, path: tuple[str | int, ...], base: Path | None) -> Self:
        if isinstance(data, str | NumberFormat):
            both = data if isinstance(data, NumberFormat) else NumberFormat.parse_setting(data, path, base)
            return cls(both, both)
        return parse_options(cls, data, path=path, base=base)

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        name = NumberFormat.setting_schema()
        return {"anyOf": [name, {"type": "object", "properties": {"weights": name, "activations": name}}]}


@dataclass(frozen=True)
class Chip:
    """The description of a chip. Its fields are the keys of a chip's YAML file."""

    version: Literal[1] = _setting(1, "the version of the format of a chip's YAML file")
    array: ArrayShape = _setting(
        ArrayShape(32, 32), "the rows and columns of the array of multipliers, as [32, 32] or 32x32"
    )
    dataflow: Dataflow = _setting(
        "weight_stationary",
        "which operand stays in the systolic array, or adder_tree for a design like NVDLA",
    )
    clock_mhz: float = _setting(1000, "the clock frequency in MHz", min=1e-3, max=1e9)
    sram_kib: float = _setting(
        2048, "the size in KiB of the on-chip memory, which holds tiles and activations", min=0, max=1e12
    )
    keeps_activations: bool = _setting(True, "whether a result may stay in the SRAM for later steps")
    dram_gb_per_s: float = _setting(8, "the bandwidth of the off-chip memory in GB/s", min=1e-6)
    dram_mib: int = _setting(4096, "the size in MiB of the off-chip memory for weights", min=1)
    vector_lanes: int | None = _setting(
        None, "the elements that the vector unit handles per cycle; by default the array's columns", min=1
    )
    transcendental_cycles: int = _setting(
        4, "the cycles that a vector lane takes for one Exp, Tanh or similar function", min=1
    )

    weights: NumberFormat = _setting(
        _INT8, "the number format of the weights of convolutions and matrix products"
    )
    activations: NumberFormat = _setting(
        _INT8, "the number format of the computed inputs of convolutions and matrix products"
    )
    intermediates: NumberFormat | None = _setting(
        None,
        "the number format of the vector unit's inputs; by default that of `activations`, "
        "or bfloat16 if that has block or channel scales",
    )
    layers: dict[str, LayerFormats] = _setting(
        dict, "number formats for single layers, by node name or by a pattern with wildcards"
    )
    accumulator_bits: int | None = _setting(
        None,
        "the bits of an integer accumulator; by default 32, or 48 if an operand has over 8 bits",
        min=4,
        max=64,
    )
    rounding: Literal["nearest_even", "nearest_away", "toward_zero", "down"] = _setting(
        "nearest_even", "the rounding mode for converting values to the number formats"
    )
    zero_points: bool = _setting(True, "whether signed integer activations have a zero point")
    mx_scales: Literal["ocp", "even", "ceil"] = _setting(
        "ocp", "the rule that picks each block's scale in the MX formats"
    )
    calibration: Calibration | None = _setting(
        None, "typical inputs, as an .npz file or a data set, which set the activations' ranges"
    )
    ranges: Literal["min_max", "percentile", "least_error"] = _setting(
        "min_max", "how a tensor's range is chosen from its calibration values"
    )
    percentile: float = _setting(99.99, "the percentile at which `ranges: percentile` clips", min=51, max=100)

    operators: tuple[str, ...] | None = _setting(
        None, "the only operators that the chip has; by default all that npu_sim models"
    )
    without: tuple[str, ...] = _setting((), "operators that the chip lacks")
    limits: dict[str, Limits] = _setting(
        dict, "by operator, the largest sizes that the chip accepts, as in {Conv: {kernel: 7}}"
    )

    def __post_init__(self) -> None:
        for key in ("operators", "without", "limits"):
            _check_operators(key, getattr(self, key) or ())
        for layer in (LayerFormats(), *self.layers.values()):
            self._check_formats(*self.formats(layer))

    def __str__(self) -> str:
        array = f"{self.array[0]} x {self.array[1]} {self.dataflow}"
        return f"{array}, {self.sram_kib:g} KiB, {self.weights} weights, {self.activations} activations"

    @property
    def sram_bytes(self) -> int:
        return int(self.sram_kib * 1024)

    @property
    def lanes(self) -> int:
        return self.vector_lanes or self.array[1]

    def has(self, operator: str) -> bool:
        return (
            operator in (KNOWN if self.operators is None else self.operators) and operator not in self.without
        )

    def formats(self, layer: LayerFormats) -> tuple[NumberFormat, NumberFormat]:
        """The formats of a layer's weights and activations, with the chip's rules for scales and rounding."""
        weights = layer.weights or self.weights
        if weights.is_integer and weights.scaling is None:
            weights = weights.replace(scaling="channel" if weights.element_bits > 4 else "block")
        return self._with_rules(weights), self._for_activations(layer.activations or self.activations)

    def vector_format(self, layer: LayerFormats) -> NumberFormat:
        """The format in which the vector unit reads a layer's activations.

        It falls back to bfloat16 for block and channel scales: those run along a summed axis, which only a
        product has.
        """
        if self.intermediates is not None and layer.activations is None:
            return self._for_activations(self.intermediates)
        activations = self.formats(layer)[1]
        if activations.scaling in (None, "tensor"):
            return activations
        return self._with_rules(NumberFormat("bfloat16"))

    def sum_bits(self, left: NumberFormat, right: NumberFormat) -> int:
        """The width of a product's sums. Floats sum in float32."""
        if not (left.is_integer and right.is_integer):
            return 32
        return self.accumulator_bits or (32 if max(left.element_bits, right.element_bits) <= 8 else 48)

    def _for_activations(self, named: NumberFormat) -> NumberFormat:
        if named.is_integer and named.scale_rule == "symmetric" and self.zero_points:
            named = named.replace(scale_rule="asymmetric")
        return self._with_rules(named)

    def _with_rules(self, named: NumberFormat) -> NumberFormat:
        rule = self.mx_scales if named.scale_rule == "ocp" else named.scale_rule
        return named.replace(rounding=self.rounding, scale_rule=rule)

    def _check_formats(self, weights: NumberFormat, activations: NumberFormat) -> None:
        sum_bits, one_product = (
            self.sum_bits(weights, activations),
            weights.element_bits + activations.element_bits,
        )
        if weights.is_integer and activations.is_integer and sum_bits < one_product:
            raise _impossible(
                "accumulator_bits",
                f"{sum_bits} bits cannot hold one product of {weights.element} and {activations.element}. "
                f"Give at least {one_product}, or use narrower formats.",
            )
        widths = Widths(activations.bits / 8, weights.bits / 8, sum_bits / 8)
        needed = smallest_tile_bytes(self.array, self.dataflow, widths)
        if needed > self.sram_bytes:
            raise _impossible(
                "sram_kib",
                f"{self.sram_kib:g} KiB cannot hold the smallest tile of a {self.array[0]} x {self.array[1]} "
                f"array with {weights} weights and {activations} activations. "
                f"Give at least {math.ceil(needed / 1024)}, or a smaller `array`.",
            )


def _check_operators(key: str, names: Iterable[str]) -> None:
    for name in names:
        if name not in KNOWN:
            advice = did_you_mean(name, KNOWN) or f" Leave it out. It knows {', '.join(sorted(KNOWN))}."
            raise _impossible(key, f"npu_sim does not model the operator {name!r}.{advice}")


def _impossible(key: str, problem: str) -> ConfigError:
    return ConfigError(f"{key}: {problem}", path=(key,))
