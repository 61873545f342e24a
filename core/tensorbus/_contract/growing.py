"""State that a device on the host lengthens in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorbus._graph import Array


class GrowingArray(np.ndarray[Any, Any]):
    """A view of the used part of a buffer that has room to spare, as an output that is tied as state.

    It comes back as it is to a plan that lists the input in `growing_inputs`. Any other gets a dense copy.
    A launch may write to the spare room, but never to what the view shows: its request may yet fail.
    """

    _unclaimed: list[Any] | None = None

    @classmethod
    def of(cls, used: Array, buffer: object) -> GrowingArray:
        """`buffer` is whatever the device needs to find the room again."""
        array = used.view(cls)
        array._unclaimed = [buffer]
        return array

    def claim(self) -> Any:
        """The buffer for the first caller and None after, so that no two launches share the room."""
        return self._unclaimed.pop() if self._unclaimed else None
