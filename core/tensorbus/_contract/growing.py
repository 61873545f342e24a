"""State tensors that a device lengthens in place, such as a key-value cache."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorbus._graph import Array


class GrowingArray(np.ndarray[Any, Any]):
    """A host array with spare room behind it, so that state such as a key-value cache can grow in place.

    A launch returns one as an output that is tied as state. The next run passes it back unchanged to a plan
    that lists that input in `Plan.growing_inputs`. Any other plan gets a dense copy. A launch may write to
    the spare room, but never to the elements that the array shows, since its request may still fail.
    """

    _unclaimed: list[Any] | None = None

    @classmethod
    def of(cls, used: Array, buffer: object) -> GrowingArray:
        """Wrap `used`, a view of the filled part of a buffer. `claim` will return `buffer`, of any type."""
        array = used.view(cls)
        array._unclaimed = [buffer]
        return array

    def claim(self) -> Any:
        """Take the spare room: the first call returns the `buffer` given to `of`, and later calls None.

        This keeps two launches from writing to the same room. One that gets None must copy the array.
        """
        return self._unclaimed.pop() if self._unclaimed else None
