"""What all the tasks of one model on one device share."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from tensorbus.plugin import (
    Array,
    Node,
    Operation,
    Plan,
    Session,
    SimulatedMemory,
    TensorInfo,
    describe,
    op_name,
    reference_operator,
)
from tensorbus_ascend_sim._hardware.aicpu import AiCpuKernel
from tensorbus_ascend_sim._options import AscendOptions
from tensorbus_ascend_sim._status import AscendError, Status

GLOBAL_STEP = "ge_global_step"


class ModelContext:
    """A model's session, options, chip and memory.

    Attributes:
        kernels: the custom AI CPU kernels that its context had when it was loaded.
        overflowed_request, underflowed_request: the latest run in which a node did so. Only one is named.
        lost_constants: the largest magnitude of each constant that is too small for float16.
        launched: if it is a list, each plan adds itself when it is launched.
    """

    def __init__(
        self, session: Session, device_id: int, memory: SimulatedMemory, kernels: dict[str, AiCpuKernel]
    ) -> None:
        self.session = session
        self.options: AscendOptions = session.options
        self.chip = self.options.chip()
        self.device_id = device_id
        self.memory = memory
        self.kernels = kernels
        self.variables = session.variables
        self.overflowed_request: int | None = None
        self.underflowed_request: int | None = None
        self.lost_constants: dict[str | None, float] = {}
        self.launched: list[Plan] | None = None

    def note_launch(self, plan: Plan) -> None:
        if (launched := self.launched) is not None:
            launched.append(plan)

    def operation(self, node: Node) -> Operation:
        """The node as an `Operation`, which computes with its custom kernel if it has one."""
        operator = self.session.operators.get(op_name(node)) or reference_operator(node)
        kernel = self.kernels.get(op_name(node))
        return Operation(node, operator if kernel is None else dataclasses.replace(operator, kernel=kernel))

    def call(
        self, node: Node, operation: Operation, inputs: Sequence[Array | None], expected: Sequence[TensorInfo]
    ) -> list[Array]:
        """Run a custom kernel on read-only inputs, and check its results against the node's shape rule."""
        results = operation.compute(
            [None if array is None else np.broadcast_to(array, array.shape) for array in inputs]
        )
        found = [TensorInfo.of(np.asarray(result)) for result in results]
        if len(found) != len(expected) or not all(map(_conforms, found, expected)):
            raise AscendError(
                f"the custom kernel of {describe(node)} gave {', '.join(map(str, found)) or 'nothing'}, "
                f"but its shape rule says {', '.join(map(str, expected))}",
                Status.ACL_ERROR_RT_AICPU_EXCEPTION,
            )
        return [np.asarray(result) for result in results]


def _conforms(found: TensorInfo, expected: TensorInfo) -> bool:
    if expected.dtype is not None and found.dtype != expected.dtype:
        return False
    return expected.shape is None or (
        found.rank == expected.rank
        and all(
            not isinstance(dim, int) or dim == size
            for dim, size in zip(expected.shape, found.static_shape, strict=True)
        )
    )
