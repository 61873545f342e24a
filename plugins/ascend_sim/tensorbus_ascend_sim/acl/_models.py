"""A model on a card, and what ACL says of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorbus_ascend_sim._offline.model import OfflineModel
from tensorbus_ascend_sim._om.description import TensorDescription
from tensorbus_ascend_sim._om.gears import GEAR_INPUT, Dims
from tensorbus_ascend_sim._status import AscendError, Status
from tensorbus_ascend_sim.acl._addresses import Block
from tensorbus_ascend_sim.acl._cards import Card
from tensorbus_ascend_sim.acl._sanitiser import call_site
from tensorbus_ascend_sim.acl._streams import Stream

GEAR_DTYPE = np.dtype(np.int32)


class LoadedModel:
    """A model that is loaded on a card.

    Attributes:
        inputs: the inputs as ACL lists them, including the one that picks the gear.
        gear: the gear that was last set.
        last_shapes: the outputs' shapes in the last run.
        borrowed: the script's own work and weight memory, which it must keep until it unloads.
        queued: its last task on each stream.
    """

    def __init__(self, offline: OfflineModel, card: Card, release: Callable[[], None] | None) -> None:
        self.offline = offline
        self.description = offline.description
        self.card = card
        self.site = call_site()
        self.inputs = self.description.inputs
        self.outputs = self.description.outputs
        self.gears = self.description.gears
        if self.gears is not None:
            self.inputs += (TensorDescription.of(GEAR_INPUT, GEAR_DTYPE, (len(self.gears.values[0]),)),)
        self.gear: Dims | None = None
        self.last_shapes: list[Dims] | None = None
        self.borrowed: list[Block] = []
        self.queued: dict[Stream, int] = {}
        self._release = release
        self._largest = [tensor.shape for tensor in self.outputs]
        if self.gears is not None:
            by_gear = [self.output_shapes(gear) for gear in self.gears.values]
            self._largest = [max(shapes, key=math.prod) for shapes in zip(*by_gear, strict=True)]

    def output_shapes(self, gear: Dims | None = None) -> list[Dims]:
        """The outputs' shapes in one gear. By default they are the largest, as `get_output_dims` gives."""
        return (
            self._largest if gear is None else self.offline.output_shapes(self.description.gear_shapes(gear))
        )

    def close(self) -> None:
        self.offline.close()
        if self._release is not None:
            self._release()


@dataclass(eq=False)
class ModelDesc:
    """A model's description, which is empty until `get_desc` fills it. It outlives the model's unloading."""

    filled: LoadedModel | None = None

    @property
    def model(self) -> LoadedModel:
        if self.filled is None:
            raise AscendError(
                "the description is empty. Call acl.mdl.get_desc first.", Status.ACL_ERROR_INVALID_PARAM
            )
        return self.filled


def dims_dict(name: str, dims: Dims) -> dict[str, Any]:
    """A shape in the form that pyACL returns it."""
    return {"name": name, "dimCount": len(dims), "dims": list(dims)}
