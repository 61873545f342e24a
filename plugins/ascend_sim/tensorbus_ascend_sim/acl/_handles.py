"""The integers that stand for contexts, streams, datasets and the rest."""

from __future__ import annotations

import itertools
import re
from typing import TypeVar

from tensorbus_ascend_sim._status import AscendError, Status
from tensorbus_ascend_sim.acl._sanitiser import Misuse, Site, call_site

T = TypeVar("T")

_REMEMBERED = 1 << 14

# Never used twice in a process, and above any address, so that a stale handle or a pointer finds nothing.
_numbers = itertools.count(0x0ACE_0000_0000_0000, 16)


def noun(kind: type) -> str:
    """A class's name as words for a message, such as "data buffer" for `DataBuffer`."""
    return re.sub("(?<=.)(?=[A-Z])", " ", kind.__name__).lower()


class Handles:
    """Maps handles to objects. It remembers where each was made and destroyed, for the sanitiser."""

    def __init__(self) -> None:
        self._objects: dict[int, object] = {}
        self._made_at: dict[int, Site] = {}
        self._destroyed_at: dict[int, Site] = {}

    def __contains__(self, handle: int) -> bool:
        return handle in self._objects

    def add(self, thing: object, *, owned_by_script: bool = True) -> int:
        handle = next(_numbers)
        self._objects[handle] = thing
        if owned_by_script:
            self._made_at[handle] = call_site()
        return handle

    def get(self, handle: int, kind: type[T], code: Status = Status.ACL_ERROR_INVALID_PARAM) -> T:
        """The object of a handle. Raises `AscendError` if it is null, destroyed or of another kind."""
        thing = self._objects.get(handle)
        if isinstance(thing, kind):
            return thing
        if site := self._destroyed_at.get(handle):
            raise Misuse("use-after-free", f"the {noun(kind)} was destroyed at {site}", code)
        if not handle:
            raise AscendError(f"the {noun(kind)} is null", Status.ACL_ERROR_INVALID_PARAM)
        found = "no handle" if thing is None else f"a {noun(type(thing))}"
        raise AscendError(f"expected a {noun(kind)}, but {handle:#x} is {found}", code)

    def destroy(self, handle: int, kind: type[T], code: Status = Status.ACL_ERROR_INVALID_PARAM) -> T:
        """Check a handle as `get` does, then discard it and return its object."""
        if site := self._destroyed_at.get(handle):
            raise Misuse("double-free", f"the {noun(kind)} was already destroyed at {site}", code)
        thing = self.get(handle, kind, code)
        self.discard(handle)
        return thing

    def discard(self, handle: int) -> None:
        if self._objects.pop(handle, None) is not None:
            self._made_at.pop(handle, None)
            self._destroyed_at[handle] = call_site()
            if len(self._destroyed_at) > _REMEMBERED:
                self._destroyed_at.pop(next(iter(self._destroyed_at)), None)

    def of(self, kind: type[T]) -> dict[int, T]:
        """All live objects of one kind, by handle."""
        return {handle: thing for handle, thing in self._objects.copy().items() if isinstance(thing, kind)}

    def made_at(self, handle: int) -> Site | None:
        """Where the script made it, if it is the script's to destroy."""
        return self._made_at.get(handle)
