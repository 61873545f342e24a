"""`AclSession`, which runs `.om` models on NumPy arrays through pyACL's calls."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from tensorbus.plugin import Array, DType, TensorbusError, fork_safe_lock, format_shape
from tensorbus_ascend_sim import acl as simulator
from tensorbus_ascend_sim._om.description import TensorDescription
from tensorbus_ascend_sim._om.gears import DYNAMIC, GEAR_INPUT, Dims
from tensorbus_ascend_sim._status import AscendError, AscendParameterError, Status
from tensorbus_ascend_sim.acl._constants import DTYPE_CODES, DTYPES, FORMATS, RUN_MODES, CopyKind

_HUGE_FIRST = 0


@dataclass(frozen=True)
class _Model:
    desc: int
    inputs: list[TensorDescription]
    outputs: list[TensorDescription]
    gear_input: TensorDescription | None


class AclSession:
    """Runs `.om` models on one device. Every step goes through the `acl` module, so that is what to mock.

    A call that fails raises an error whose `code` is ACL's. Any thread may execute. `acl` is the module to
    use in place of the simulator's.
    """

    _users: ClassVar[set[AclSession]] = set()  # of the `acl.init` that a session made
    _users_lock = fork_safe_lock()

    def __init__(self, acl: Any = simulator) -> None:
        self._acl = acl
        self._models: dict[int, _Model] = {}
        self._environment: contextlib.ExitStack | None = None
        self._context = 0
        self._copies = True

    def init_env(self, device_type: str = "Ascend", device_id: int = 0) -> None:
        """Initialise ACL if need be, and create a context on the device. Call this first."""
        if device_type != "Ascend":
            raise _invalid(f"the device type must be 'Ascend', not {device_type!r}")
        if self._environment is not None:
            raise AscendError("the session is initialised already", Status.ACL_ERROR_REPEAT_INITIALIZE)
        with contextlib.ExitStack() as undo:
            self._join()
            undo.callback(self._leave)
            self._call("rt.set_device", device_id)
            undo.callback(self._call, "rt.reset_device", device_id)
            self._context = self._call("rt.create_context", device_id)
            undo.callback(self._call, "rt.destroy_context", self._context)
            self._copies = self._call("rt.get_run_mode") == RUN_MODES["host"]
            self._environment = undo.pop_all()

    def load_model_from_file(self, path: str | os.PathLike[str]) -> int:
        """Load an `.om` file, and return the model's id."""
        self._enter_context()
        with contextlib.ExitStack() as undo:
            model_id: int = self._call("mdl.load_from_file", os.fspath(path))
            undo.callback(self._acl.mdl.unload, model_id)
            desc = self._acl.mdl.create_desc()
            undo.callback(self._acl.mdl.destroy_desc, desc)
            self._call("mdl.get_desc", desc, model_id)
            inputs, outputs = self._tensors(desc, "input"), self._tensors(desc, "output")
            gear_input = inputs.pop() if inputs and inputs[-1].name == GEAR_INPUT else None
            self._models[model_id] = _Model(desc, inputs, outputs, gear_input)
            undo.pop_all()
        return model_id

    def execute_model(self, model_id: int, request: Sequence[Array]) -> list[Array]:
        """Run the model on its inputs, in order, and return new arrays. The inputs' shapes pick the gear."""
        self._enter_context()
        model = self._model(model_id)
        arrays = _checked(model.inputs, request)
        with contextlib.ExitStack() as cleanup:
            inputs, outputs = self._dataset(cleanup), self._dataset(cleanup)
            for index, (tensor, array) in enumerate(zip(model.inputs, arrays, strict=True)):
                self._add(cleanup, inputs, self._upload(cleanup, array), array.nbytes)
                if not tensor.is_static and model.gear_input is None:
                    self._attach_shape(cleanup, inputs, index, array)
            if model.gear_input is not None:
                self._add(
                    cleanup, inputs, self._malloc(cleanup, model.gear_input.size), model.gear_input.size
                )
                self._set_gear(model_id, inputs, arrays)
            is_dynamic = not all(tensor.is_static for tensor in (*model.inputs, *model.outputs))
            rooms = [np.empty(tensor.size, np.uint8) for tensor in model.outputs]
            buffers = []
            for room in rooms:
                in_place = room.size and not self._copies
                address = room.ctypes.data if in_place else self._malloc(cleanup, room.size)
                buffers.append(self._add(cleanup, outputs, address, room.size))
                if not room.size:  # the run allocates it
                    cleanup.callback(self._free_result, buffers[-1])
            self._call("mdl.execute", model_id, inputs, outputs)
            return [
                self._download(
                    buffer, room, tensor.dtype, self._shape(outputs, n) if is_dynamic else tensor.shape
                )
                for n, (buffer, room, tensor) in enumerate(zip(buffers, rooms, model.outputs, strict=True))
            ]

    def unload_model(self, model_id: int) -> None:
        self._enter_context()
        desc = self._model(model_id).desc
        self._call("mdl.unload", model_id)
        del self._models[model_id]
        self._call("mdl.destroy_desc", desc)

    def finalize_env(self) -> None:
        """Unload what is left, and give the device back. A second call does nothing."""
        if self._environment is not None:
            with self._environment as steps:
                steps.callback(setattr, self, "_environment", None)
                steps.callback(self._models.clear)
                for model_id in list(self._models):
                    steps.callback(self.unload_model, model_id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finalize_env()

    def _call(self, name: str, *args: object) -> Any:
        """Make a pyACL call such as `rt.malloc`, and return its value. A nonzero code is raised."""
        module, _, function = name.rpartition(".")
        result = getattr(getattr(self._acl, module) if module else self._acl, function)(*args)
        value, code = result if isinstance(result, tuple) else (None, result)
        if code:
            raise self._failure(name, code)
        return value

    def _failure(self, name: str, code: int) -> TensorbusError:
        message = self._acl.get_recent_err_msg() or f"acl.{name} failed"
        try:
            status = Status(code)
        except ValueError:
            return TensorbusError(f"{message} [{code}]", code=code)
        return AscendError(message.removesuffix(str(AscendError("", status))), status)

    def _join(self) -> None:
        """Initialise ACL unless that is done. If a session did it, the last one to leave finalises it."""
        with self._users_lock:
            code = self._acl.init()
            if code not in (0, Status.ACL_ERROR_REPEAT_INITIALIZE):
                raise self._failure("init", code)
            if not code:
                self._users.clear()
            if not code or self._users:
                self._users.add(self)

    def _leave(self) -> None:
        with self._users_lock:
            is_last = self._users == {self}
            self._users.discard(self)
            if is_last and (code := self._acl.finalize()) not in (0, Status.ACL_ERROR_REPEAT_FINALIZE):
                raise self._failure("finalize", code)

    def _enter_context(self) -> None:
        if self._environment is None:
            raise AscendError("call init_env first", Status.ACL_ERROR_UNINITIALIZE)
        self._call("rt.set_context", self._context)

    def _model(self, model_id: int) -> _Model:
        if model_id not in self._models:
            raise _invalid(
                f"this session has no model {model_id!r}", Status.ACL_ERROR_GE_EXEC_MODEL_ID_INVALID
            )
        return self._models[model_id]

    def _tensors(self, desc: int, role: str) -> list[TensorDescription]:
        mdl, tensors = self._acl.mdl, []
        for index in range(getattr(mdl, f"get_num_{role}s")(desc)):
            dims = self._call(f"mdl.get_{role}_dims", desc, index)
            data_type = getattr(mdl, f"get_{role}_data_type")(desc, index)
            if data_type not in DTYPES:
                problem = f"{role} {index} has the data type {data_type}, which NumPy lacks"
                raise AscendError(problem, Status.ACL_ERROR_UNSUPPORTED_DATA_TYPE)
            size = getattr(mdl, f"get_{role}_size_by_index")(desc, index)
            name = dims.get("name", f"{role} {index}")
            tensors.append(TensorDescription(name, DTYPES[data_type], tuple(dims["dims"]), size=size))
        return tensors

    def _dataset(self, cleanup: contextlib.ExitStack) -> int:
        dataset: int = self._acl.mdl.create_dataset()
        cleanup.callback(self._acl.mdl.destroy_dataset, dataset)
        return dataset

    def _add(self, cleanup: contextlib.ExitStack, dataset: int, address: int, size: int) -> int:
        buffer: int = self._acl.create_data_buffer(address, size)
        cleanup.callback(self._acl.destroy_data_buffer, buffer)
        self._call("mdl.add_dataset_buffer", dataset, buffer)
        return buffer

    def _malloc(self, cleanup: contextlib.ExitStack, size: int) -> int:
        if not size:
            return 0
        address: int = self._call("rt.malloc", size, _HUGE_FIRST)
        cleanup.callback(self._acl.rt.free, address)
        return address

    def _free_result(self, buffer: int) -> None:
        if address := self._acl.get_data_buffer_addr(buffer):
            self._acl.rt.free(address)

    def _upload(self, cleanup: contextlib.ExitStack, array: Array) -> int:
        if not self._copies:
            return array.ctypes.data
        address = self._malloc(cleanup, array.nbytes)
        self._copy(address, array.ctypes.data, array.nbytes, CopyKind.HOST_TO_DEVICE)
        return address

    def _download(self, buffer: int, room: Array, dtype: DType, shape: Dims) -> Array:
        address, size = self._acl.get_data_buffer_addr(buffer), math.prod(shape) * dtype.itemsize
        if address != room.ctypes.data:
            room = np.empty(size, np.uint8)
            kind = CopyKind.DEVICE_TO_HOST if self._copies else CopyKind.DEVICE_TO_DEVICE
            self._copy(room.ctypes.data, address, size, kind)
        return room[:size].view(dtype).reshape(shape)

    def _copy(self, target: int, source: int, size: int, kind: CopyKind) -> None:
        if size:
            self._call("rt.memcpy", target, size, source, size, int(kind))

    def _attach_shape(self, cleanup: contextlib.ExitStack, dataset: int, index: int, array: Array) -> None:
        desc = self._acl.create_tensor_desc(DTYPE_CODES[array.dtype], list(array.shape), FORMATS["ND"])
        cleanup.callback(self._acl.destroy_tensor_desc, desc)
        self._call("mdl.set_dataset_tensor_desc", dataset, desc, index)

    def _set_gear(self, model_id: int, dataset: int, arrays: Sequence[Array]) -> None:
        model = self._models[model_id]
        open_sizes = [
            sizes
            for tensor, array in zip(model.inputs, arrays, strict=True)
            if (sizes := tuple(n for dim, n in zip(tensor.shape, array.shape, strict=True) if dim == DYNAMIC))
        ]
        target = (model_id, dataset, len(arrays))
        if self._call("mdl.get_input_dynamic_gear_count", model.desc, -1):
            dims = [size for array in arrays for size in array.shape]
            self._call(
                "mdl.set_input_dynamic_dims", *target, {"name": "", "dimCount": len(dims), "dims": dims}
            )
        elif len(set(open_sizes)) != 1:
            raise _invalid(
                f"the inputs disagree on the gear: {open_sizes}", Status.ACL_ERROR_GE_SHAPE_INVALID
            )
        else:
            setter = "set_dynamic_batch_size" if len(open_sizes[0]) == 1 else "set_dynamic_hw_size"
            self._call(f"mdl.{setter}", *target, *open_sizes[0])

    def _shape(self, outputs: int, index: int) -> Dims:
        desc = self._acl.mdl.get_dataset_tensor_desc(outputs, index)
        rank = self._acl.get_tensor_desc_num_dims(desc)
        return tuple(self._call("get_tensor_desc_dim_v2", desc, axis) for axis in range(rank))


def _checked(tensors: Sequence[TensorDescription], request: Sequence[Array]) -> list[Array]:
    """Check a request's types and shapes, and return it as contiguous arrays.

    ACL sees only bytes, so a wrong type or shape would silently give a wrong answer.
    """
    if not isinstance(request, list | tuple):
        raise _invalid(f"a request is a list of arrays, not {type(request).__name__}")
    arrays = [np.asarray(item) for item in request]
    if len(arrays) != len(tensors) or not all(
        array.dtype.newbyteorder("=") == tensor.dtype and tensor.fits(array.shape)
        for tensor, array in zip(tensors, arrays, strict=True)
    ):
        found = ", ".join(f"{array.dtype} {format_shape(array.shape)}" for array in arrays)
        problem = f"the model takes {', '.join(map(str, tensors)) or 'no inputs'}, but got {found or 'none'}"
        raise _invalid(problem, Status.ACL_ERROR_MODEL_INPUT_NOT_MATCH)
    return [np.asarray(array, tensor.dtype, order="C") for tensor, array in zip(tensors, arrays, strict=True)]


def _invalid(problem: str, code: Status = Status.ACL_ERROR_INVALID_PARAM) -> AscendParameterError:
    return AscendParameterError(problem, code)
