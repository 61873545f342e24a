"""The layer under `ais_bench`, on the simulator. `tensorbus acl` makes this the module `aclruntime`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorbus_ascend_sim.acl._calls import not_simulated
from tensorbus_ascend_sim.aclruntime._session import InferenceSession, session_options, tensor_desc
from tensorbus_ascend_sim.aclruntime._tensors import BaseTensor, MemorySummary, Tensor, dtype

__all__ = [
    "BaseTensor",
    "InferenceSession",
    "MemorySummary",
    "Tensor",
    "dtype",
    "session_options",
    "tensor_desc",
]

if not TYPE_CHECKING:
    globals().update(dtype.__members__)

    def __getattr__(name: str) -> Any:
        not_simulated("aclruntime", name, __all__)
