"""Checks a shape against one that a model declares."""

from __future__ import annotations

from collections.abc import Sequence


def shape_fits(sizes: Sequence[object], declared: Sequence[object] | None) -> bool:
    """Whether the ranks are equal, and each size is the declared one wherever that is an int.

    None stands for any size in `sizes`, and for any rank as `declared`.
    """
    if declared is None:
        return True
    if len(sizes) != len(declared):
        return False
    for size, dim in zip(sizes, declared, strict=True):
        if size != dim and isinstance(dim, int) and size is not None:
            return False
    return True
