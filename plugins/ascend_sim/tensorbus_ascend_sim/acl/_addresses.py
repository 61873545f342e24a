"""Tracks which memory a pointer belongs to, so that every access can be checked.

Memory is either allocated by the simulator, or shown: a Python object whose address `acl.util` gave out. Any
other is unknown.
"""

from __future__ import annotations

import bisect
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tensorbus.plugin import Array
from tensorbus_ascend_sim._status import Status
from tensorbus_ascend_sim.acl._pages import bytes_at, is_accessible, map_pages
from tensorbus_ascend_sim.acl._sanitiser import Misuse, Site, call_site

_GUARD = 4096  # a pointer just past a block is still known as that block's
_FREED_BLOCKS, _FREED_BYTES = 1 << 14, 1 << 36
_SHOWN_OBJECTS, _SHOWN_BYTES, _SHOWN_AT_LEAST = 1024, 64 << 20, 8


class DecodedPicture(NamedTuple):
    """Where and how the JPEG decoder wrote a picture."""

    address: int
    width: int
    height: int
    strides: tuple[int, int]


@dataclass(eq=False)
class Block:
    """Memory whose bounds are known.

    Attributes:
        owner: what keeps its addresses from being used again.
        data: its bytes, until it is freed.
        device: the card that it is on, or None for the host.
        release: gives its room back to the card.
        decoded: the picture that it holds, if the JPEG decoder wrote it last.
    """

    start: int
    size: int
    site: Site
    owner: object
    data: Array | None
    device: int | None = None
    is_shown: bool = False
    is_read_only: bool = False
    release: Callable[[], None] | None = None
    freed_at: Site | None = None
    decoded: DecodedPicture | None = None

    def __str__(self) -> str:
        side = "host" if self.device is None else "device"
        origin = "shown" if self.is_shown else "allocated"
        return f"the {self.size:,} bytes of {side} memory {origin} at {self.site}"


class Span(NamedTuple):
    """Bytes that are safe to touch. `block` is None where their bounds are not known."""

    address: int
    data: Array
    block: Block | None

    @property
    def on_device(self) -> bool:
        return self.block is not None and self.block.device is not None


class AddressSpace:
    """The allocated and shown blocks of a process. It remembers freed ones, to detect their later use."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a script's __del__ may free memory in the middle of any call
        self._starts: list[int] = []
        self._blocks: dict[int, Block] = {}
        self._freed: deque[Block] = deque()
        self._freed_bytes = 0
        self._shown: dict[tuple[int, int], Block] = {}
        self._shown_bytes = 0

    def allocate(
        self, size: int, device: int | None = None, release: Callable[[], None] | None = None
    ) -> Block:
        mapping, data = map_pages(size + _GUARD)
        block = Block(byte_bounds(data)[0], size, call_site(), mapping, data, device, release=release)
        with self._lock:
            self._blocks[block.start] = block
            bisect.insort(self._starts, block.start)
        return block

    def allocation(self, address: int) -> Block:
        """The live block that starts at this address. Raises `Misuse` if there is none to free."""
        _refuse_null(address, "the pointer")
        block, code = self.find(address), Status.ACL_ERROR_RT_MEMORY_FREE
        if block is None or block.is_shown:
            raise Misuse("bad-pointer", f"{address:#x} did not come from malloc or malloc_host", code)
        if block.freed_at is not None:
            raise Misuse("double-free", f"{block} were already freed at {block.freed_at}", code)
        if address != block.start:
            raise Misuse("bad-pointer", f"the pointer is {address - block.start:,} bytes into {block}", code)
        return block

    def free(self, block: Block) -> None:
        with self._lock:
            if block.freed_at is not None:
                return
            block.freed_at, block.data = call_site(), None
            self._freed.append(block)
            self._freed_bytes += block.size
            while len(self._freed) > _FREED_BLOCKS or (
                self._freed_bytes > _FREED_BYTES and len(self._freed) > 1
            ):
                oldest = self._freed.popleft()
                self._freed_bytes -= oldest.size
                del self._starts[bisect.bisect_left(self._starts, oldest.start)]
                del self._blocks[oldest.start]
        if block.release is not None:
            block.release()

    def live(self) -> list[Block]:
        return [block for block in list(self._blocks.values()) if block.freed_at is None]

    def show(self, shown: bytes | Array) -> int:
        """Return an object's address, and keep it alive for a while: scripts pass temporaries."""
        array = np.frombuffer(shown, np.uint8) if isinstance(shown, bytes) else shown
        address: int = array.__array_interface__["data"][0]
        while isinstance(array.base, np.ndarray):  # a pointer to a slice may reach all of its array
            array = array.base
        start, end = byte_bounds(array)
        if self._allocated(address) is not None:
            return address
        # Scripts do receive into bytes objects; any other read-only array may be a read-only mapping.
        is_read_only = not (array.flags.writeable or isinstance(array.base, bytes))
        data = bytes_at(start, end - start, shown)
        block = Block(start, end - start, call_site(), shown, data, is_shown=True, is_read_only=is_read_only)
        with self._lock:
            if self._shown.pop((start, end), None) is None:
                self._shown_bytes += block.size
            self._shown[start, end] = block
            while len(self._shown) > _SHOWN_OBJECTS or (
                self._shown_bytes > _SHOWN_BYTES and len(self._shown) > _SHOWN_AT_LEAST
            ):
                self._shown_bytes -= self._shown.pop(next(iter(self._shown))).size
        return address

    def find(self, address: int) -> Block | None:
        """The block that an address lies in, which may be a freed one, or None if it is unknown."""
        if (block := self._allocated(address)) is not None:
            return block
        around = [key for key in list(self._shown) if key[0] <= address < key[1] or key[0] == address]
        return self._shown.get(max(around, key=lambda key: key[1])) if around else None

    def span(self, address: int, size: int, role: str, *, write: bool, known: Block | None = None) -> Span:
        """Check an access and return its bytes, or raise `Misuse`.

        `role` names the pointer in messages, and `known` is the block that it was seen in earlier.
        """
        _refuse_null(address, role)
        block = known or self.find(address)
        data = None if block is None else block.data
        if block is not None:
            offset = address - block.start
            if data is None:
                raise Misuse("use-after-free", f"{role} is in {block}, which were freed at {block.freed_at}")
            if offset + size > block.size:
                reach = f"{size:,} bytes{f' at offset {offset:,}' if offset else ''}"
                raise Misuse("out-of-bounds", f"{role} needs {reach}, which overrun {block}")
            data = data[offset : offset + size]
        if (block is None or (write and block.is_read_only)) and not is_accessible(address, size, write):
            able = "writable" if write else "readable"
            raise Misuse("bad-pointer", f"{role}, {size:,} bytes at {address:#x}, is not {able} memory")
        return Span(address, bytes_at(address, size) if data is None else data, block)

    def _allocated(self, address: int) -> Block | None:
        with self._lock:
            index = bisect.bisect_right(self._starts, address)
            block = self._blocks[self._starts[index - 1]] if index else None
        return block if block is not None and address < block.start + block.size + _GUARD else None


def _refuse_null(address: int, role: str) -> None:
    if not address:
        raise Misuse("bad-pointer", f"{role} is null", Status.ACL_ERROR_INVALID_PARAM)
