"""The number formats of accelerators: narrow floats, scaled integers and OCP's microscaling (MX) blocks."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, get_args

import ml_dtypes
import numpy as np

from tensorbus._graph import Array, DType
from tensorbus._schema import KeyPath, setting_error
from tensorbus.errors import InvalidParameterError, did_you_mean

Rounding = Literal["nearest_even", "nearest_away", "toward_zero", "down"]
ScaleRule = Literal["symmetric", "asymmetric", "ocp", "ceil", "even"]
Axes = int | tuple[int, ...]

_FLOATS: dict[str, type[np.generic]] = {
    "float32": np.float32,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "float8_e4m3": ml_dtypes.float8_e4m3fn,
    "float8_e5m2": ml_dtypes.float8_e5m2,
    "float6_e2m3": ml_dtypes.float6_e2m3fn,
    "float6_e3m2": ml_dtypes.float6_e3m2fn,
    "float4_e2m1": ml_dtypes.float4_e2m1fn,
}
_INTEGERS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in range(2, 17)}
_MX = {
    **{f"mxfp{name[5:]}": name for name in _FLOATS if "_e" in name},
    "mxfp8": "float8_e4m3",
    "mxfp6": "float6_e2m3",
    "mxfp4": "float4_e2m1",
    "mxint8": "int8",
}
_ALIASES = {
    **{name.replace("float", "fp"): name for name in _FLOATS if name != "bfloat16"},
    **{f"{name}fn": name for name in _FLOATS if "_e" in name and name != "float8_e5m2"},
    "bf16": "bfloat16",
    "fp8": "float8_e4m3",
    "float8": "float8_e4m3",
}
_NAME = re.compile(r"(.*?)(?:_(tensor|channel|block)([0-9]{0,9}))?", re.DOTALL)
_KNOWN = (
    "The formats are float32, float16, bfloat16, float8_e4m3, float8_e5m2, int2 to int16, uint2 to uint16, "
    "mxfp8, mxfp8_e5m2, mxfp6, mxfp6_e3m2, mxfp4 and mxint8. A name may end in _tensor, _channel or _block32."
)
_finfo: Callable[[DType], Any] = functools.cache(ml_dtypes.finfo)
_normal_axes = functools.lru_cache(np.lib.array_utils.normalize_axis_tuple)
_MX_BLOCK = 32
_MX_EXPONENTS = 127
_ONE, _ZERO = np.ones((), np.float32), np.zeros((), np.float32)
_POWERS_OF_TWO = ("ocp", "ceil", "even")


def _nearest_away(x: Array, out: Array) -> Array:
    whole = np.trunc(x)  # adding a half first would round twice
    np.copyto(out, np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole))
    return out


_ROUNDERS: dict[str, Callable[..., Array]] = {
    "nearest_even": np.rint,
    "nearest_away": _nearest_away,
    "toward_zero": np.trunc,
    "down": np.floor,
}


class Quantized(NamedTuple):
    """The result of `NumberFormat.quantize`, which describes the fields."""

    codes: Array
    scales: Array
    zeros: Array
    saturated: int


@dataclass(frozen=True)
class NumberFormat:
    """A number format of an accelerator, such as bfloat16, int8 or mxfp4, to which tensors can be rounded.

    Create one with `named`. As the type of a device's option, it lets users give a format by its name.

    Attributes:
        element: the type of one element: a float type, or an integer such as `int4` or `uint8`.
        scaling: which elements share a scale. With None, floats have no scale, and integers have one for the
            whole tensor.
        block: the number of elements in a block, along the summed axis.
        rounding: "nearest_even", "nearest_away", "toward_zero" or "down".
        scale_rule: how a scale is chosen. `symmetric` maps the largest magnitude to the largest element, and
            signed integers then leave their lowest code unused. `asymmetric` maps the range to all codes,
            with a zero point. The others give a power of two: `ocp` rounds the largest magnitude down to one,
            `even` first rounds it as an element, and `ceil` takes the smallest scale under which nothing
            saturates.
        saturate: whether a float that is too large becomes the largest one. If not, it becomes infinity or
            NaN where the type has those.
    """

    element: str
    scaling: Literal["tensor", "channel", "block"] | None = None
    block: int = _MX_BLOCK
    rounding: Rounding = "nearest_even"
    scale_rule: ScaleRule = "symmetric"
    saturate: bool = True

    def __post_init__(self) -> None:
        if self.element not in _FLOATS and self.element not in _INTEGERS:
            raise InvalidParameterError(f"unknown element type {self.element!r}. {_KNOWN}")
        choices = {
            "scaling": (None, "tensor", "channel", "block"),
            "rounding": get_args(Rounding),
            "scale_rule": get_args(ScaleRule),
        }
        for key, known in choices.items():
            if getattr(self, key) not in known:
                listed = ", ".join(map(str, known))
                raise InvalidParameterError(f"{key} is one of {listed}, not {getattr(self, key)!r}")
        if self.block < 1:
            raise InvalidParameterError(f"a block has at least 1 element, not {self.block}")
        if self.scale_rule == "asymmetric" and not self.is_integer:
            raise InvalidParameterError(f"{self.element} has no zero point, so it cannot be asymmetric")

    @classmethod
    def named(cls, name: str, **changes: Any) -> Self:
        """The format that has a name such as `mxfp4` or `int4_block32`. Keywords override its attributes."""
        found = _NAME.fullmatch(name.strip().lower().replace("-", "_"))
        assert found is not None
        base, scaling, size = found.groups()
        given: dict[str, Any] = {"element": _ALIASES.get(base, base), "scaling": scaling}
        if base in _MX:
            given = {"element": _MX[base], "scaling": scaling or "block", "scale_rule": "ocp"}
        elif base.startswith("uint"):
            given["scale_rule"] = "asymmetric"
        if given["element"] not in _FLOATS | _INTEGERS or (size and scaling != "block"):
            hint = did_you_mean(base, [*_FLOATS, *_MX, "int4", "int8", "int16"])
            raise InvalidParameterError(f"unknown number format {str(name)!r}.{hint} {_KNOWN}")
        given["block"] = int(size or _MX_BLOCK)
        return cls(**given | changes)

    def __str__(self) -> str:
        is_mx = self.scale_rule in _POWERS_OF_TWO and self.scaling == "block" and self.element in _MX.values()
        base = {element: name for name, element in _MX.items()}[self.element] if is_mx else self.element
        if self.scaling is None or (is_mx and self.block == _MX_BLOCK):
            return base
        return f"{base}_{self.scaling}{self.block if self.scaling == 'block' else ''}"

    @property
    def is_integer(self) -> bool:
        return self.element in _INTEGERS

    @property
    def element_bits(self) -> int:
        return _INTEGERS.get(self.element) or int(_finfo(self.dtype).bits)

    @property
    def bits(self) -> float:
        """The bits that one value takes in memory, including its share of a block's scale and zero point.

        A scale that is a power of two counts as 8 bits, and any other as 16.
        """
        if self.scaling != "block":
            return self.element_bits
        zero = self.element_bits if self.scale_rule == "asymmetric" else 0
        return self.element_bits + (8 if self.scale_rule in _POWERS_OF_TWO else 16 + zero) / self.block

    @functools.cached_property
    def dtype(self) -> DType:
        """The NumPy type of the codes, which are the stored elements. An integer takes one or two bytes."""
        if not self.is_integer:
            return np.dtype(_FLOATS[self.element])
        return np.dtype(f"{self.element[0]}{1 if self.element_bits <= 8 else 2}")

    @functools.cached_property
    def code_range(self) -> tuple[float, float]:
        """The lowest and the highest code in use."""
        if not self.is_integer:
            largest = float(_finfo(self.dtype).max)
            return -largest, largest
        if self.element.startswith("u"):
            return 0, 2**self.element_bits - 1
        half = 2 ** (self.element_bits - 1)
        return -half + (self.scale_rule == "symmetric"), half - 1

    def scale_for(self, low: Array | float, high: Array | float) -> tuple[Array, Array]:
        """The float32 scale and the zero point that cover a range, or each of an array of ranges."""
        low, high = np.minimum(low, 0, dtype=np.float64), np.maximum(high, 0, dtype=np.float64)
        first, last = self.code_range
        peak, zero = np.maximum(-low, high), np.zeros(np.broadcast(low, high).shape, np.float32)
        if self.scale_rule in _POWERS_OF_TWO:
            return self._power_of_two(np.asarray(peak)), zero
        scale = (high - low) / (last - first) if self.scale_rule == "asymmetric" else peak / last
        single = np.finfo(np.float32)
        scale = np.where(scale > 0, np.clip(scale, single.tiny, single.max), 1).astype(np.float32)
        if self.scale_rule == "asymmetric":
            zero = np.asarray(np.clip(np.rint(first - low / scale), first, last), np.float32)
        return scale, zero

    def quantize(
        self, array: Array, axis: Axes = -1, covering: tuple[float, float] | None = None
    ) -> Quantized:
        """Quantise a tensor, and return the named tuple `(codes, scales, zeros, saturated)`.

        The codes stand for `(codes - zeros) * scales`, and `saturated` counts the values that were out of
        range. Scales and zeros are scalars if the whole tensor shares them. Otherwise they have the tensor's
        shape, with one entry for each channel or block along the summed axis. Several summed axes are
        replaced by one, which is last. NaN becomes the code of zero in a type that has no NaN.

        Args:
            axis: the axis that a matrix product sums over, or several in the order of summing. A channel is
                the whole length of it, and a block a part; the last block may be short.
            covering: a calibrated range, for a format with one scale for the tensor. Any other scale comes
                from the finite values that share it.
        """
        groups = _Groups(self, np.asarray(array), axis)
        codes, scales, zeros, saturated = self._encode(groups, covering)
        if self.element_bits < 8 or self.is_integer:
            codes = np.nan_to_num(codes, copy=False)
        if self.is_integer:
            codes += zeros
        tables = (
            groups.table(scales).copy(),
            groups.table(np.broadcast_to(zeros, scales.shape)).astype(self.dtype),
        )
        return Quantized(groups.ungrouped(codes).astype(self.dtype), *tables, saturated)

    def round(
        self, array: Array, axis: Axes = -1, covering: tuple[float, float] | None = None
    ) -> tuple[Array, int]:
        """Round a tensor to this format, and return the rounded values and the number that saturated.

        The values keep the array's float type, and NaN stays NaN. The arguments are those of `quantize`.
        """
        array = np.asarray(array)
        if self.element == "float32" and self.scaling is None and array.dtype.itemsize <= 4:
            return array, 0
        groups = _Groups(self, array, axis)
        codes, scales, _, saturated = self._encode(groups, covering)
        with np.errstate(over="ignore"):
            if self.is_integer or self.scaling:
                codes *= scales
            if self.is_integer and self.scale_rule in _POWERS_OF_TWO:
                codes += 0.0  # an integer has no negative zero
            dtype = array.dtype if "float" in array.dtype.name else codes.dtype
            return groups.ungrouped(codes).astype(dtype, copy=False), saturated

    def _encode(self, groups: _Groups, covering: tuple[float, float] | None) -> Quantized:
        """Quantise in the shape of the groups. The codes are floats, counted from the zero point."""
        x, (low, high) = groups.values, self.code_range
        scales, zeros = _ONE, _ZERO
        with np.errstate(all="ignore"):
            if self.is_integer or self.scaling:
                if covering is not None and self.scaling in (None, "tensor"):
                    scales, zeros = _calibrated_scale(self, *covering)
                elif self.scale_rule == "asymmetric":
                    scales, zeros = self.scale_for(-groups.greatest(-x), groups.greatest(x))
                elif self.scale_rule in _POWERS_OF_TWO:
                    scales = self._power_of_two(groups.greatest(np.abs(x)).astype(np.float64))
                else:
                    scales, zeros = self.scale_for(0, groups.greatest(np.abs(x)))
                x = x / scales
            codes = _ROUNDERS[self.rounding](x, out=x) if self.is_integer else self._to_float_grid(x)
            if self.scale_rule == "asymmetric":
                return self._limited(Quantized(codes, scales, zeros, 0), low - zeros, high - zeros)
            return self._limited(Quantized(codes, scales, zeros, 0), np.float32(low), np.float32(high))

    def _limited(self, encoded: Quantized, low: Any, high: Any) -> Quantized:
        codes = encoded.codes
        if not codes.size or (not low.ndim and codes.min() >= low and codes.max() <= high):
            return encoded
        saturated = int(np.count_nonzero(codes < low) + np.count_nonzero(codes > high))
        if self.saturate or self.is_integer:
            codes.clip(low, high, out=codes)
        else:
            codes = codes.astype(self.dtype).astype(codes.dtype)
        return Quantized(codes, encoded.scales, encoded.zeros, saturated)

    def _to_float_grid(self, x: Array) -> Array:
        """Rounds as if the exponent had no upper limit. ml-dtypes' casts know only one rounding."""
        own, step = _finfo(self.dtype), _leading_power(x)
        step.clip(float(own.smallest_normal), 2.0 ** (_finfo(x.dtype).maxexp - 1), out=step)
        step *= float(own.eps)
        codes = x / step
        _ROUNDERS[self.rounding](codes, out=codes)
        codes *= step
        return np.asarray(codes)

    def _power_of_two(self, peak: Array) -> Array:
        last = self.code_range[1]
        top = math.floor(math.log2(last))
        power = _leading_power(peak)
        if self.scale_rule == "ceil":
            power *= 1 + (peak > power * (last / 2**top))
        elif self.scale_rule == "even":
            step = 2.0**-top if self.is_integer else float(_finfo(self.dtype).eps)
            power *= 1 + (peak >= power * (2 - step / 2))
        shift = top if self.is_integer else 0  # OCP reads an integer as a fraction below 2
        power *= 2.0**-top
        return power.clip(2.0 ** (-_MX_EXPONENTS - shift), 2.0 ** (_MX_EXPONENTS - shift), out=power).astype(
            np.float32
        )

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> Self:
        """Create a format from an option's value. The core calls this when it parses options."""
        if not isinstance(data, str):
            raise setting_error(path, f"expected the name of a number format, got {data!r}. {_KNOWN}")
        try:
            return cls.named(data)
        except InvalidParameterError as error:
            raise setting_error(path, str(error)) from None

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        """The JSON Schema of the option's value."""
        return {"type": "string", "examples": ["float32", "bfloat16", "int8", "int4_block32", "mxfp4"]}

    def replace(self, **changes: Any) -> Self:
        """The same format with some attributes changed."""
        return dataclasses.replace(self, **changes)


def _leading_power(x: Array) -> Array:
    """The greatest power of two that each magnitude reaches, by clearing all bits but the exponent's."""
    wide = _finfo(x.dtype)
    return np.asarray(x.view(f"i{x.itemsize}") & (((1 << wide.nexp) - 1) << wide.nmant)).view(x.dtype)


@functools.lru_cache(maxsize=4096)
def _calibrated_scale(number_format: NumberFormat, low: float, high: float) -> tuple[Array, Array]:
    return number_format.scale_for(low, high)


class _Groups:
    """A tensor as [before, groups, members, after], where the members of a group share a scale."""

    def __init__(self, number_format: NumberFormat, array: Array, axis: Axes) -> None:
        array = array.astype(np.float64 if array.dtype.itemsize > 4 else np.float32, copy=False)
        self._is_whole = number_format.scaling in (None, "tensor") or not array.ndim
        self._moved: tuple[int, ...] = ()
        if self._is_whole:
            self._shape, self._length = array.shape, array.size
            self.values = array.reshape(1, 1, array.size, 1)
            return
        axes = _normal_axes(axis, array.ndim)
        start = axes[0]
        if len(axes) > 1:
            self._moved, start = axes, array.ndim - len(axes)
            array = np.moveaxis(array, axes, range(start, array.ndim))
        self._shape = array.shape
        self._around = array.shape[:start], array.shape[start + len(axes) :]
        self._length = length = math.prod(array.shape[start : start + len(axes)])
        before, after = map(math.prod, self._around)
        members = max(min(number_format.block, length) if number_format.scaling == "block" else length, 1)
        lines = array.reshape(before, length, after)
        if length % members:
            lines = np.pad(lines, ((0, 0), (0, -length % members), (0, 0)))
        self.values = lines.reshape(before, lines.shape[1] // members, members, after)

    @staticmethod
    def greatest(values: Array) -> Array:
        """Each group's greatest finite value, or zero if that is greater."""
        if values.shape[3] == 1 and values.shape[2] <= 2 * _MX_BLOCK:  # NumPy is slow along short rows
            values = np.ascontiguousarray(values.transpose(2, 0, 1, 3)).transpose(1, 2, 0, 3)
        found: Array = values.max(2, keepdims=True, initial=0)
        if not math.isfinite(found.max(initial=0)):
            found = np.where(np.isfinite(values), values, 0).max(2, keepdims=True, initial=0)
        return found

    def ungrouped(self, grouped: Array) -> Array:
        before, groups, members, after = grouped.shape
        array = grouped.reshape(before, groups * members, after)[:, : self._length].reshape(self._shape)
        if self._moved:
            array = np.moveaxis(array, range(array.ndim - len(self._moved), array.ndim), self._moved)
        return np.asarray(array, order="C")

    def table(self, entries: Array) -> Array:
        """One entry for each group, in the tensor's own axes."""
        if self._is_whole:
            return entries.reshape(())
        return entries.reshape(*self._around[0], self.values.shape[1], *self._around[1])
