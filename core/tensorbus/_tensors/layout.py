"""The layout in which host arrays are given to devices."""

from __future__ import annotations

import numpy as np

from tensorbus._graph import Array


def frozen(array: Array) -> Array:
    """A read-only view in `host_layout`, for an array that many runs share."""
    view = host_layout(array).view()
    view.flags.writeable = False
    return view


def host_layout(array: Array) -> Array:
    """The array as devices expect it, C-contiguous and aligned. It is copied only if it is not so already."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else np.array(array, order="C")
