"""The data buffers, tensor descriptions and datasets through which a script hands tensors to a model."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from tensorbus_ascend_sim._om.gears import is_static
from tensorbus_ascend_sim.acl._addresses import Block
from tensorbus_ascend_sim.acl._constants import DTYPES


@dataclass(eq=False)
class DataBuffer:
    """An address and a size.

    `block` is the memory that the address lay in when it was given. Holding it keeps it alive, and reveals a
    use after it is freed.
    """

    address: int
    size: int
    block: Block | None


@dataclass(eq=False)
class TensorDesc:
    """A tensor's type, shape and format, with ACL's numbers for the type and the format."""

    data_type: int
    dims: tuple[int, ...]
    format: int
    name: str = ""

    @property
    def element_count(self) -> int:
        return math.prod(self.dims) if is_static(self.dims) else 0

    @property
    def size(self) -> int:
        return self.element_count * DTYPES[self.data_type].itemsize if self.data_type in DTYPES else 0


@dataclass(eq=False)
class Dataset:
    """The inputs or the outputs of one run of a model.

    Attributes:
        buffers: handles, since the script may destroy or update a buffer that it has added.
        descs: by index, a copy of the description that was attached, or that the last run gave an output.
        desc_handles: the handles that `get_dataset_tensor_desc` has given out.
    """

    buffers: list[int] = field(default_factory=list)
    descs: dict[int, TensorDesc] = field(default_factory=dict)
    desc_handles: dict[int, int] = field(default_factory=dict)

    def describe(self, index: int, desc: TensorDesc) -> None:
        """Set a buffer's description in place, so that a handle to it stays valid."""
        vars(self.descs.setdefault(index, TensorDesc(desc.data_type, (), desc.format))).update(vars(desc))
