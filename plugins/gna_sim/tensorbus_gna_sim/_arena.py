"""The device's memory allocator. Requests are queued, and all get their addresses at commit."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorbus.plugin import Array, InvalidParameterError, Lifetime, aligned_bytes, plan_memory


class ArenaError(InvalidParameterError):
    """An arena got an invalid request, or a call that came too early or too late for its commit."""


class Handle:
    """Identifies a request to an arena, whose address is known only after commit.

    Create one yourself to bind to a request that has not been made yet.
    """

    __slots__ = ("name",)

    def __init__(self, name: str = "") -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"handle {self.name!r}" if self.name else "an unnamed handle"


@dataclass(slots=True, eq=False)
class _Block:
    """A request that owns its bytes."""

    nbytes: int
    contents: Array | None
    alignment: int
    read_only: bool
    region: str
    lifetime: tuple[int, int] | None
    size: int = 0  # with growth and padding
    start: int = 0


@dataclass(slots=True)
class _Bind:
    """A request that is an alias of another's bytes."""

    target: Handle
    offset: int
    nbytes: int | None
    lifetime: tuple[int, int] | None


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Arena:
    """A memory allocator that queues requests, and lays them all out at `commit`.

    The memory has a read-write section and then a read-only one, each in request order.

    Every request returns its handle, which is `handle` if one is given. An `alignment` rounds the request's
    size up with zeros, and `region` labels it in `regions`. `page` rounds up each of the two sections.
    """

    def __init__(self, page: int = 1) -> None:
        self._page = _count(page, "the page size", 1)
        self._requests: dict[Handle, _Block | _Bind] = {}
        self._places: dict[Handle, tuple[_Block, int, int]] = {}
        self._blocks: list[_Block] = []
        self._read_write_bytes = 0
        self._memory: tuple[Array, Array] | None = None  # writable, and the same bytes frozen

    def push(
        self,
        data: Any,
        nbytes: int | None = None,
        *,
        handle: Handle | None = None,
        alignment: int = 1,
        read_only: bool = False,
        region: str = "",
    ) -> Handle:
        """Request a copy of a contiguous buffer, or of its first `nbytes`.

        The copy is made at commit, so it includes changes to the buffer until then.
        """
        contents = _first_bytes(data, nbytes)
        return self._add(handle, _Block(contents.size, contents, alignment, read_only, region, None))

    def push_local(self, data: Any, nbytes: int | None = None, **options: Any) -> Handle:
        """Like `push`, but copy the buffer now."""
        source = np.ascontiguousarray(data) if isinstance(data, np.ndarray) else data
        return self.push(_first_bytes(source, nbytes).copy(), **options)

    def push_value(self, value: np.generic, count: int, **options: Any) -> Handle:
        """Like `push`, for one value repeated `count` times. Its type gives its size, as in `np.int16(7)`."""
        if not isinstance(value, np.generic):
            raise ArenaError(f"the value needs a NumPy type, such as np.int16(7), but is {value!r}")
        return self.push(np.full(_count(count, "the count"), value), **options)

    def reserve(
        self,
        nbytes: int,
        *,
        handle: Handle | None = None,
        alignment: int = 1,
        read_only: bool = False,
        region: str = "",
        lifetime: tuple[int, int] | None = None,
    ) -> Handle:
        """Request zeroed bytes.

        A `lifetime` is the first and the last step that use them. Requests whose lifetimes do not overlap may
        share bytes.

        All requests with a lifetime form one pool, which lies where the first of them would.
        """
        if lifetime is not None and read_only:
            raise ArenaError("read-only bytes cannot be reused, so they take no lifetime")
        nbytes = _count(nbytes, "the size")
        return self._add(handle, _Block(nbytes, None, alignment, read_only, region, lifetime))

    def bind(
        self,
        target: Handle,
        offset: int = 0,
        nbytes: int | None = None,
        *,
        handle: Handle | None = None,
        lifetime: tuple[int, int] | None = None,
    ) -> Handle:
        """Alias `target` from `offset` on. The allocation under it grows to cover `nbytes` and `lifetime`."""
        if not isinstance(target, Handle):
            raise ArenaError(f"a bind's target must be a Handle, not {target!r}")
        size = None if nbytes is None else _count(nbytes, "the size")
        return self._add(handle, _Bind(target, _count(offset, "the offset"), size, lifetime))

    def commit(self, allocate: Callable[[int], Array] = aligned_bytes) -> None:
        """Lay the requests out, and fill them in. `allocate` gives that many bytes as a uint8 array."""
        self._check_open()
        roots = self._resolve()
        blocks = [request for request in self._requests.values() if isinstance(request, _Block)]
        lifetimes = self._grow(blocks, roots)
        writable = _lay_out([block for block in blocks if not block.read_only], lifetimes, 0)
        writable = round_up(writable, self._page)
        total = _lay_out([block for block in blocks if block.read_only], {}, writable)
        places = {handle: self._place(handle, *root) for handle, root in roots.items()}
        memory = allocate(writable + round_up(total - writable, self._page))
        memory[:] = 0
        for block in blocks:
            if block.contents is not None:
                memory[block.start : block.start + block.nbytes] = block.contents
                block.contents = None
        self._places, self._blocks, self._read_write_bytes = places, blocks, writable
        self._memory = memory, np.frombuffer(memory.data.toreadonly(), np.uint8)

    @property
    def nbytes(self) -> int:
        """The size of both sections."""
        return self._committed()[0].size

    @property
    def read_write_bytes(self) -> int:
        """The size of the read-write section, which is where the read-only one starts."""
        self._committed()
        return self._read_write_bytes

    @property
    def image(self) -> Array:
        """All the arena's bytes, for reading."""
        return self._committed()[1]

    @property
    def regions(self) -> list[tuple[str, int, int]]:
        """The label, offset and size of each stretch of requests with one label, by address."""
        self._committed()
        spans: list[tuple[str, int, int]] = []
        for block in sorted((each for each in self._blocks if each.size), key=lambda each: each.start):
            start, end = block.start, block.start + block.size
            if spans and spans[-1][0] == block.region:
                _, start, size = spans.pop()
                end = max(end, start + size)
            spans.append((block.region, start, end - start))
        return spans

    def offset(self, handle: Handle) -> int:
        """The handle's address, counted from the start of the arena."""
        return self._find(handle)[1]

    def view(self, handle: Handle, dtype: npt.DTypeLike = np.uint8) -> Array:
        """A view of the bytes that a handle requested. A view of the read-only section cannot be written."""
        block, start, nbytes = self._find(handle)
        memory = self._committed()[1 if block.read_only else 0]
        return memory[start : start + nbytes - nbytes % np.dtype(dtype).itemsize].view(dtype)

    def write(self, handle: Handle, data: Any) -> None:
        """Copy a contiguous buffer to the handle's address."""
        block, _, nbytes = self._find(handle)
        contents = _first_bytes(data, None)
        if block.read_only:
            raise ArenaError(f"{handle} is in the read-only section, which cannot be written after commit")
        if contents.size > nbytes:
            raise ArenaError(f"{contents.size} bytes do not fit {handle}, which has {nbytes}")
        self.view(handle)[: contents.size] = contents

    def _add(self, handle: Handle | None, request: _Block | _Bind) -> Handle:
        self._check_open()
        if isinstance(request, _Block):
            _count(request.alignment, "the alignment", 1)
        if request.lifetime is not None and request.lifetime[0] > request.lifetime[1]:
            raise ArenaError(f"the lifetime {request.lifetime} ends before it starts")
        if handle in self._requests:
            raise ArenaError(f"{handle} stands for another request already")
        handle = handle or Handle()
        self._requests[handle] = request
        return handle

    def _check_open(self) -> None:
        if self._memory is not None:
            raise ArenaError("the arena is committed, and takes no more requests")

    def _committed(self) -> tuple[Array, Array]:
        if self._memory is None:
            raise ArenaError("nothing has an address before commit")
        return self._memory

    def _find(self, handle: Handle) -> tuple[_Block, int, int]:
        self._committed()
        if handle not in self._places:
            raise ArenaError(f"{handle} has no request in this arena")
        return self._places[handle]

    def _resolve(self) -> dict[Handle, tuple[_Block, int]]:
        """The allocation under each handle, and the offset in it. Each bind is walked once."""
        roots = {handle: (each, 0) for handle, each in self._requests.items() if isinstance(each, _Block)}
        for handle in self._requests:
            chain: dict[Handle, int] = {}
            while handle not in roots:
                if handle in chain:
                    raise ArenaError(f"binds form a cycle through {handle}")
                bind = self._requests.get(handle)
                if not isinstance(bind, _Bind):
                    raise ArenaError(f"unresolved bind: its target, {handle}, has no request in this arena")
                chain[handle], handle = bind.offset, bind.target
            block, offset = roots[handle]
            for link, step in reversed(chain.items()):
                offset += step
                roots[link] = block, offset
        return roots

    def _grow(
        self, blocks: list[_Block], roots: dict[Handle, tuple[_Block, int]]
    ) -> dict[_Block, tuple[int, int]]:
        """Grow each allocation to cover its binds, and return the lifetimes, widened in the same way."""
        lifetimes = {block: block.lifetime for block in blocks if block.lifetime is not None}
        for block in blocks:
            block.size = round_up(block.nbytes, block.alignment)
        for handle, (block, offset) in roots.items():
            request = self._requests[handle]
            if request.nbytes is not None:
                block.size = max(block.size, round_up(offset + request.nbytes, block.alignment))
            if request.lifetime is not None and block in lifetimes:
                steps = (*lifetimes[block], *request.lifetime)
                lifetimes[block] = min(steps), max(steps)
        return lifetimes

    def _place(self, handle: Handle, block: _Block, offset: int) -> tuple[_Block, int, int]:
        nbytes = self._requests[handle].nbytes
        if offset > block.size:
            raise ArenaError(f"{handle} is bound at byte {offset} of an allocation of {block.size}")
        return block, block.start + offset, block.size - offset if nbytes is None else nbytes


def _lay_out(blocks: list[_Block], lifetimes: dict[_Block, tuple[int, int]], start: int) -> int:
    """Give the blocks addresses from `start` on, and return where they end."""
    pooled = {block: Lifetime(block.size, *lifetime) for block, lifetime in lifetimes.items()}
    offsets, pool_bytes = plan_memory(pooled, max((block.alignment for block in pooled), default=1))
    pool = None
    for block in blocks:
        if block not in offsets:
            block.start, start = start, start + block.size
            continue
        if pool is None:
            pool, start = start, start + pool_bytes
        block.start = pool + offsets[block]
    return start


def _count(value: int, what: str, least: int = 0) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise ArenaError(f"{what} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)


def _first_bytes(data: Any, nbytes: int | None) -> Array:
    try:
        contents = np.frombuffer(data, np.uint8)
    except (TypeError, ValueError, BufferError) as error:
        raise ArenaError(f"expected a contiguous buffer, such as bytes or an array: {error}") from None
    if nbytes is not None and _count(nbytes, "the size") > contents.size:
        raise ArenaError(f"cannot copy {nbytes} bytes from a buffer of {contents.size}")
    return contents[:nbytes]
