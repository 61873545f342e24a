"""One model's use of one device, and the services that come with it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from tensorbus._contract.calibration import Calibration
from tensorbus._contract.memory import Memory
from tensorbus._contract.task import Task
from tensorbus._graph import Array, DType, Subgraph
from tensorbus._ops import Operators

if TYPE_CHECKING:
    import onnx


class HostFunction(ABC):
    """A small graph, compiled for the host. It may be called from several threads."""

    @abstractmethod
    def __call__(self, *inputs: Array, out: Sequence[Array] | None = None) -> list[Array]:
        """Compute the graph's outputs, into the arrays of `out` if given."""


class Host(ABC):
    """The host's computing, for any device to use, whether or not `cpu` is listed."""

    @abstractmethod
    def compile(self, graph: Subgraph | ir.Model | onnx.ModelProto) -> HostFunction:
        """Compile a graph. A subgraph's function takes its inputs, then its parameters.

        The function is released with the task that was being compiled, or else with the model.
        """

    @abstractmethod
    def ranges(self, calibration: Calibration) -> Mapping[str, tuple[float, float]]:
        """The least and greatest finite value of each float tensor over the samples, by the value's name.

        The whole model runs on the host, once for each calibration, with its state carried from sample to
        sample. Constants, and tensors in a branch that no sample takes, are not listed.
        A `ClippedCalibration` gives ranges that leave outliers out. Memory does not grow with the samples.

        The values between an operator's parts join the mapping once those are offered, so keep the
        mapping itself and no copy of it.
        """


class Session(ABC):
    """One model's use of one device.

    Attributes:
        device_name: the device as the user listed it, such as `ascend_sim:1`.
        options: an instance of the device's `Options`.
        model_name: the model's name.
        graph: the whole simplified graph. Do not change it.
        states: for each input of the model that is state, the name of the output that is tied to it.
        operators: the core's definitions, custom operators included.
        host: the host's services.
        memory: the device's memory. `Device.open` may set another, for this model alone.
        variables: one-element arrays that the model's devices share by reference. `ge_global_step`
            counts the model's finished runs.
        settings: the runtime's live settings for this model. `dump` is None, or has `path` and `layers`.
        data: free for the device to keep what its tasks share, such as packed weights or calibration.
    """

    device_name: str
    options: Any
    model_name: str
    graph: ir.Graph
    states: Mapping[str, str]
    operators: Operators
    host: Host
    memory: Memory | None
    variables: Mapping[str, Array]
    settings: Mapping[str, Any]
    data: dict[Any, Any]

    @abstractmethod
    def allocate(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        """A tensor that counts against the device's memory, for weights and the like.

        It is freed with the task that is being compiled, or else with the model.
        """

    @abstractmethod
    def upload(self, array: Array) -> Any:
        """Like `allocate`, and filled with the array's contents."""

    @abstractmethod
    def compile(self, subgraph: Subgraph) -> Task:
        """Load another task on this device, such as a variant with more outputs. The core closes it."""

    @abstractmethod
    def warn(self, message: str) -> None:
        """Issue a `TensorbusWarning` that names the device, once for each model and message."""
