"""Copying, filling and freeing memory, with the sanitiser's checks."""

from __future__ import annotations

import numpy as np

from tensorbus_ascend_sim._status import Status
from tensorbus_ascend_sim.acl._calls import invalid
from tensorbus_ascend_sim.acl._constants import CopyKind
from tensorbus_ascend_sim.acl._machine import Machine
from tensorbus_ascend_sim.acl._sanitiser import Misuse
from tensorbus_ascend_sim.acl._streams import Stream


def copy(
    state: Machine, dst: int, dest_max: int, src: int, count: int, kind: int, stream: Stream | None
) -> int:
    """Check and do a `memcpy`: at once, or in its turn on a stream."""
    state.context()
    if not min(CopyKind) <= kind <= max(CopyKind):
        raise invalid(f"{kind} is no kind of copy")
    if not _has_bytes(count, dest_max):
        return 0
    source = state.addresses.span(src, count, "the source", write=False)
    target = state.addresses.span(dst, count, "the destination", write=True)
    actual = CopyKind(2 * source.on_device + target.on_device)
    if kind not in (actual, CopyKind.DEFAULT) and not state.shares_memory:
        state.sanitiser.warn(
            "direction",
            f"the kind is {kind} (ACL_MEMCPY_{CopyKind(kind).name}), but these pointers need "
            f"{actual.value} (ACL_MEMCPY_{actual.name})",
        )
    state.run(lambda: np.copyto(target.data, source.data), [source], [target], stream)
    return 0


def fill(state: Machine, address: int, max_count: int, value: int, count: int, stream: Stream | None) -> int:
    """Check and do a `memset`: at once, or in its turn on a stream."""
    state.context()
    if _has_bytes(count, max_count):
        target = state.addresses.span(address, count, "the destination", write=True)
        state.run(lambda: target.data.fill(value & 0xFF), [], [target], stream)
    return 0


def free(state: Machine, address: int, *, on_device: bool) -> int:
    """Check and free a block of device or host memory."""
    state.context()
    block = state.addresses.allocation(address)
    if (block.device is not None) != on_device and not state.shares_memory:
        right = "free_host" if on_device else "free"
        raise Misuse("bad-pointer", f"{block} need acl.rt.{right}", Status.ACL_ERROR_RT_INVALID_MEMORY_TYPE)
    whole = state.addresses.span(address, block.size, "the pointer", write=True)
    state.addresses.free(block)
    state.races.check([], [whole], verb="frees")
    return 0


def _has_bytes(count: int, most: int) -> bool:
    if count < 0:
        raise invalid(f"the count is {count}")
    if count > most:
        raise Misuse("out-of-bounds", f"the count, {count:,}, is more than the destination's size, {most:,}")
    return count > 0
