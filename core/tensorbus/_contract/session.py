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
    """A graph that `Host.compile` has compiled for the CPU. Several threads may call it at once.

    `function(*inputs, out=None)` takes NumPy arrays and returns the list of outputs. If `out` is a sequence
    of arrays, the outputs are copied into those.
    """

    @abstractmethod
    def __call__(self, *inputs: Array, out: Sequence[Array] | None = None) -> list[Array]:
        """Compute the graph's outputs, into the arrays of `out` if given."""


class Host(ABC):
    """The CPU services in `Session.host`. Any device may use them, whether or not the user listed `cpu`."""

    @abstractmethod
    def compile(self, graph: Subgraph | ir.Model | onnx.ModelProto) -> HostFunction:
        """Compile a subgraph or an ONNX model for the CPU.

        A subgraph's function takes its `inputs`, and then its `parameters`. If this is called while a task is
        compiled, the function lasts as long as that task. Otherwise it lasts as long as the model.
        """

    @abstractmethod
    def ranges(self, calibration: Calibration) -> Mapping[str, tuple[float, float]]:
        """The lowest and highest finite value of each float tensor over the samples, by the tensor's name.

        The whole model runs on the CPU, once for each calibration, with its state carried from sample to
        sample. Memory use does not grow with the number of samples. Constants are not listed, nor are tensors
        in a branch that no sample takes. Pass a `ClippedCalibration` for ranges that leave outliers out.

        When a node is later offered as parts, the tensors between those are added to the mapping. So keep the
        mapping itself, not a copy.
        """


class Session(ABC):
    """One model's use of one device: its options, its graph and the core's services. The core creates it.

    Attributes:
        device_name: the device's name with its index, such as `ascend_sim:1`.
        options: the user's options, as an instance of the device's `Options`.
        model_name: the model's name.
        graph: the model's whole simplified graph, which must not be changed.
        states: for each model input that is state, the name of the output that gives its next value.
        operators: the definition of every operator by its `op_name`, custom operators included.
        host: the CPU's services, for compiling and for calibration.
        memory: the device's memory. `Device.open` may set another, for this model alone.
        variables: one-element arrays that all the model's devices share by reference. `ge_global_step` counts
            the model's finished runs.
        settings: the model's current settings. `settings["dump"]` is None, or has `path` and `layers`.
        data: an empty dict in which the device may keep what its tasks share, such as packed weights.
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
        """Allocate a long-lived tensor, such as a weight, in the device's memory.

        The result is a `Buffer`, or a NumPy array if the device has no `memory`. If this is called from
        `compile` or `bind`, the tensor is freed with the task. Otherwise it is freed with the model.
        """

    @abstractmethod
    def upload(self, array: Array) -> Any:
        """Copy an array to a tensor in the device's memory, which lasts as long as one from `allocate`."""

    @abstractmethod
    def compile(self, subgraph: Subgraph) -> Task:
        """Compile another task on this device, such as a variant with more outputs. The core closes it."""

    @abstractmethod
    def warn(self, message: str) -> None:
        """Issue a `TensorbusWarning` that names the device, once for each model and message."""
