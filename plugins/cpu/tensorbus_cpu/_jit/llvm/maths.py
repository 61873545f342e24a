"""Vector forms of libm's functions, for float32. They keep NaN and infinity, and err by a few last places.

The polynomials are fitted here, to Python's own functions, when a kernel first needs them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tensorbus_cpu._jit.llvm.types import F32, I32
from tensorbus_cpu._jit.llvm.values import Value, fma, maximum, minimum, select

_LN2_HIGH = 355 / 512  # so few bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
ROUNDER = 1.5 * 2**23
"""Adding this to a float32 leaves the nearest integer in its low bits."""
_ERFC_END = 4.0  # from here on, erf rounds to 1

_GELU_END = 6.5  # from here on, GELU is within 1e-9 of Relu

_Real = Callable[[float], float]


@functools.cache
def _fit(function: _Real, low: float, high: float, degree: int, weight: _Real | None) -> list[float]:
    """Least squares on Chebyshev's nodes, which is close to the best fit. Highest power first."""
    nodes = low + (high - low) * (np.polynomial.chebyshev.chebpts1(128) + 1) / 2
    weights = None if weight is None else [weight(x) for x in nodes]
    fitted = np.polynomial.Polynomial.fit(nodes, [function(x) for x in nodes], degree, w=weights)
    return [float(coefficient) for coefficient in fitted.convert().coef[::-1]]


def _approximate(
    function: _Real, x: Value, low: float, high: float, degree: int, weight: _Real | None = None
) -> Value:
    first, *rest = _fit(function, low, high, degree, weight)
    return functools.reduce(lambda total, coefficient: fma(total, x, coefficient), rest, x.like(first))


def _twice_exp_slope(x: float) -> float:
    return 2 * math.expm1(x) / x


def _tanh_ratio(square: float) -> float:
    return math.tanh(math.sqrt(square)) / math.sqrt(square)


def _erf_ratio(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _atanh_ratio(square: float) -> float:
    return math.atanh(math.sqrt(square)) / math.sqrt(square)


def _log_erfc_slope(x: float) -> float:
    return math.log(math.erfc(x)) / x


def _erfc_sensitivity(x: float) -> float:
    return x * math.erfc(x) + 1e-5


def greater_of(left: Value, right: Value) -> Value:
    """The maximum, or NaN if either is."""
    return select(right.is_nan(), right, maximum(left, right)) if left.type.is_float else maximum(left, right)


def lesser_of(left: Value, right: Value) -> Value:
    """The minimum, or NaN if either is."""
    return select(right.is_nan(), right, minimum(left, right)) if left.type.is_float else minimum(left, right)


def exp(x: Value) -> Value:
    """e**x, as 2**(n - 1) times 2 exp(r). The halved power stays finite right up to the largest result."""
    x = minimum(maximum(x, -87.5), 88.8)
    shifted = fma(x, 1 / math.log(2), ROUNDER + 126)
    n = shifted - (ROUNDER + 126)
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return fma(_approximate(_twice_exp_slope, r, -0.35, 0.35, 5), r, 2.0) * (shifted.view(I32) << 23).view(
        F32
    )


def log(x: Value) -> Value:
    """The natural logarithm. With x = m 2**n and m near 1, log m is 2 atanh((m - 1) / (m + 1))."""
    raw = x.view(I32)
    subnormal = raw < 1 << 23
    bits = select(subnormal, raw.to(F32).view(I32), raw)
    exponent = (bits - x.like(math.sqrt(0.5)).view(I32)) >> 23
    m = (bits - (exponent << 23)).view(F32)
    n = select(subnormal, exponent - 149, exponent).to(F32)
    s = (m - 1.0) / (m + 1.0)
    result = fma(n, _LN2_HIGH, fma(s + s, _approximate(_atanh_ratio, s * s, 0, 0.03, 3), n * _LN2_LOW))
    result = select(raw < 0, math.nan, select(x < math.inf, result, x))
    return select((raw << 1).eq(0), -math.inf, result)


def log1p(x: Value) -> Value:
    """log(1 + x), for finite x. The quotient makes up for the rounding of the sum."""
    total = x + 1.0
    return select(total.eq(1.0), x, log(total) * (x / (total - 1.0)))


def expm1(x: Value) -> Value:
    return select(abs(x) < 0.35, _approximate(_twice_exp_slope, x, -0.35, 0.35, 5) * (x * 0.5), exp(x) - 1.0)


def sigmoid(x: Value) -> Value:
    return 1.0 / (exp(-x) + 1.0)


def softplus(x: Value) -> Value:
    return maximum(x, 0.0) + log1p(exp(-abs(x)))


def tanh(x: Value) -> Value:
    size = abs(x)
    far = 1.0 - 2.0 / (exp(size + size) + 1.0)
    return select(size < 0.5, x * _approximate(_tanh_ratio, x * x, 0, 0.25, 4), far.apply("copysign", x))


def _erfc(size: Value) -> Value:
    """1 - erf(x) for x that is not negative, with a small absolute error."""
    slope = _approximate(_log_erfc_slope, size, 0, _ERFC_END, 7, _erfc_sensitivity)
    return select(size > _ERFC_END, 0.0, exp(slope * size))


def erf(x: Value) -> Value:
    size = abs(x)
    far = (1.0 - _erfc(size)).apply("copysign", x)
    return select(size < 0.75, x * _approximate(_erf_ratio, x * x, 0, 0.5625, 5), far)


def _log2_normal_tail(x: float) -> float:
    return math.log2(math.erfc(x * math.sqrt(0.5)) / 2)


def _gelu_sensitivity(x: float) -> float:
    return (x + 0.5) * 2 ** _log2_normal_tail(x) + 1e-6


def _exp2_slope(x: float) -> float:
    return math.expm1(x * math.log(2)) / x


def _exp2(x: Value) -> Value:
    """2**x, for x from -127, which gives 0, up to 127."""
    shifted = x + (ROUNDER + 127)
    r = x - (shifted - (ROUNDER + 127))
    power = fma(_approximate(_exp2_slope, r, -0.5, 0.5, 4, abs), r, 1.0)
    return power * (shifted.view(I32) << 23).view(F32)


def exp_of_negative(x: Value) -> Value:
    """A cheaper `exp` for x <= 0, as in softmax. Its error is small beside 1, not beside a tiny result."""
    return _exp2(maximum(x * (1 / math.log(2)), -127.0))


def gelu(x: Value) -> Value:
    """GELU, which is x P(x) for the normal distribution P.

    x P(x) is (x + |x|) / 2 - |x| P(-|x|), and the normal distribution's tail has a smooth logarithm.
    """
    size = minimum(abs(x), _GELU_END)
    tail = _exp2(_approximate(_log2_normal_tail, size, 0, _GELU_END, 6, _gelu_sensitivity))
    return fma(-size, tail, fma(abs(x), 0.5, x * 0.5))
