"""`acl.mdl`: loading, describing and running models."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorbus_ascend_sim._offline.model import load_offline
from tensorbus_ascend_sim._om.description import TensorDescription
from tensorbus_ascend_sim._om.file import read_om
from tensorbus_ascend_sim._om.gears import Dims, GearKind
from tensorbus_ascend_sim._status import AscendError, Status
from tensorbus_ascend_sim.acl._calls import bare, call, calls_of, invalid, not_simulated
from tensorbus_ascend_sim.acl._constants import DTYPE_CODES, FORMATS, UNDEFINED
from tensorbus_ascend_sim.acl._datasets import DataBuffer, Dataset, TensorDesc
from tensorbus_ascend_sim.acl._execution import Execution, gear_span
from tensorbus_ascend_sim.acl._loading import as_load_failure, find_model, load_model
from tensorbus_ascend_sim.acl._machine import machine
from tensorbus_ascend_sim.acl._models import GEAR_DTYPE, LoadedModel, ModelDesc, dims_dict

_NOT_FOUND = [Status.ACL_ERROR_INVALID_PARAM]  # scripts look for the gear input to learn if there is one

# Loading


def _model_bytes(address: int, size: int) -> bytes:
    if size <= 0:
        raise invalid(f"the model's size is {size}")
    state = machine()
    span = state.addresses.span(address, size, "the model", write=False)
    state.races.check([span], [])
    return span.data.tobytes()


def _sizes(om: str | bytes) -> tuple[int, int]:
    """The bytes of the work and the weight memory."""
    state = machine()
    twins = state.twins
    with as_load_failure():
        if isinstance(om, bytes) or os.path.exists(om) or twins.find(om) is None:
            described = read_om(om).description
        else:
            twin = load_offline(state.runtime, om, twins=twins, options=state.settings.device_options(None))
            twin.close()
            described = twin.description
    return described.memory_size, described.weight_size


def _load_into(om: str | bytes, work: tuple[int, int], weights: tuple[int, int]) -> tuple[int, int]:
    """Load a model with the script's own work and weight memory, which is checked but not used."""
    state, blocks = machine(), []
    for role, (address, size), needed in zip(("work", "weight"), (work, weights), _sizes(om), strict=True):
        if address:
            if size < needed:
                problem = f"the {role} memory has {size:,} bytes, but the model needs {needed:,}"
                raise AscendError(problem, Status.ACL_ERROR_GE_PARAM_INVALID)
            blocks.append(state.addresses.span(address, size, f"the {role} memory", write=True).block)
    model_id = load_model(state, om)
    state.models[model_id].borrowed = [block for block in blocks if block is not None]
    return model_id, 0


@call(0)
def load_from_file(model_path: str | os.PathLike[str], /) -> tuple[int, int]:
    return load_model(machine(), os.fsdecode(model_path)), 0


@call(0)
def load_from_mem(model: int, model_size: int, /) -> tuple[int, int]:
    return load_model(machine(), _model_bytes(model, model_size)), 0


@call(0)
def load_from_file_with_mem(
    model_path: str | os.PathLike[str], work_ptr: int, work_size: int, weight_ptr: int, weight_size: int, /
) -> tuple[int, int]:
    return _load_into(os.fsdecode(model_path), (work_ptr, work_size), (weight_ptr, weight_size))


@call(0)
def load_from_mem_with_mem(
    model: int, model_size: int, work_ptr: int, work_size: int, weight_ptr: int, weight_size: int, /
) -> tuple[int, int]:
    return _load_into(_model_bytes(model, model_size), (work_ptr, work_size), (weight_ptr, weight_size))


@call(0, 0)
def query_size(model_path: str | os.PathLike[str], /) -> tuple[int, int, int]:
    return *_sizes(os.fsdecode(model_path)), 0


@call(0, 0)
def query_size_from_mem(model: int, model_size: int, /) -> tuple[int, int, int]:
    return *_sizes(_model_bytes(model, model_size)), 0


@call()
def unload(model_id: int, /) -> int:
    state = machine()
    state.context()
    model = find_model(state, model_id)
    for stream, number in model.queued.copy().items():
        stream.wait(number)
    if state.models.pop(model_id, None) is not None:
        model.close()
    if any(number > stream.synchronised for stream, number in model.queued.items()):
        state.sanitiser.warn(
            "unsynchronised", "the model may still be running. Synchronise its stream first."
        )
    return 0


# Descriptions


def _model(desc: int) -> LoadedModel:
    return machine().handles.get(desc, ModelDesc).model


def _at(tensors: Sequence[TensorDescription], index: int) -> TensorDescription:
    if not 0 <= index < len(tensors):
        raise invalid(f"the index is {index}, but there are {len(tensors)}")
    return tensors[index]


def _index_of(tensors: Sequence[TensorDescription], name: str) -> tuple[int, int]:
    for index, tensor in enumerate(tensors):
        if name in (tensor.label, tensor.name):
            return index, 0
    raise invalid(f"there is no {name!r} among {', '.join(repr(tensor.label) for tensor in tensors)}")


def _input_dims(desc: int, index: int) -> tuple[dict[str, Any], int]:
    tensor = _at(_model(desc).inputs, index)
    return dims_dict(tensor.label, tensor.shape), 0


@bare(0)
def create_desc() -> int:
    return machine().handles.add(ModelDesc())


@call()
def get_desc(desc: int, model_id: int, /) -> int:
    state = machine()
    state.handles.get(desc, ModelDesc).filled = find_model(state, model_id)
    return 0


@call()
def destroy_desc(desc: int, /) -> int:
    machine().handles.destroy(desc, ModelDesc)
    return 0


@bare(0)
def get_num_inputs(desc: int, /) -> int:
    return len(_model(desc).inputs)


@bare(0)
def get_num_outputs(desc: int, /) -> int:
    return len(_model(desc).outputs)


@bare(0)
def get_input_size_by_index(desc: int, index: int, /) -> int:
    return _at(_model(desc).inputs, index).size


@bare(0)
def get_output_size_by_index(desc: int, index: int, /) -> int:
    return _at(_model(desc).outputs, index).size


@bare(UNDEFINED)
def get_input_data_type(desc: int, index: int, /) -> int:
    return DTYPE_CODES.get(_at(_model(desc).inputs, index).dtype, UNDEFINED)


@bare(UNDEFINED)
def get_output_data_type(desc: int, index: int, /) -> int:
    return DTYPE_CODES.get(_at(_model(desc).outputs, index).dtype, UNDEFINED)


@bare(UNDEFINED)
def get_input_format(desc: int, index: int, /) -> int:
    return FORMATS.get(_at(_model(desc).inputs, index).format, UNDEFINED)


@bare(UNDEFINED)
def get_output_format(desc: int, index: int, /) -> int:
    return FORMATS.get(_at(_model(desc).outputs, index).format, UNDEFINED)


@bare("")
def get_input_name_by_index(desc: int, index: int, /) -> str:
    return _at(_model(desc).inputs, index).label


@bare("")
def get_output_name_by_index(desc: int, index: int, /) -> str:
    return _at(_model(desc).outputs, index).label


@call(0, routine=_NOT_FOUND)
def get_input_index_by_name(desc: int, name: str, /) -> tuple[int, int]:
    return _index_of(_model(desc).inputs, name)


@call(0, routine=_NOT_FOUND)
def get_output_index_by_name(desc: int, name: str, /) -> tuple[int, int]:
    return _index_of(_model(desc).outputs, name)


@call({})
def get_input_dims(desc: int, index: int, /) -> tuple[dict[str, Any], int]:
    return _input_dims(desc, index)


@call({})
def get_input_dims_v2(desc: int, index: int, /) -> tuple[dict[str, Any], int]:
    return _input_dims(desc, index)


@call({})
def get_output_dims(desc: int, index: int, /) -> tuple[dict[str, Any], int]:
    model = _model(desc)
    return dims_dict(_at(model.outputs, index).label, model.output_shapes()[index]), 0


@call({})
def get_cur_output_dims(desc: int, index: int, /) -> tuple[dict[str, Any], int]:
    """An output's shape in the last run, or in the gear that was set since then."""
    model = _model(desc)
    label, shapes = _at(model.outputs, index).label, model.last_shapes or model.output_shapes(model.gear)
    return dims_dict(label, shapes[index]), 0


# Datasets


def _dataset(handle: int, index: int | None = None) -> Dataset:
    dataset = machine().handles.get(handle, Dataset)
    if index is not None and not 0 <= index < len(dataset.buffers):
        raise invalid(f"the index is {index}, but the dataset has {len(dataset.buffers)} buffer(s)")
    return dataset


@bare(0)
def create_dataset() -> int:
    return machine().handles.add(Dataset())


@call()
def destroy_dataset(dataset: int, /) -> int:
    handles = machine().handles
    for handle in handles.destroy(dataset, Dataset).desc_handles.values():
        handles.discard(handle)
    return 0


@call(0)
def add_dataset_buffer(dataset: int, data_buffer: int, /) -> tuple[int, int]:
    machine().handles.get(data_buffer, DataBuffer)
    _dataset(dataset).buffers.append(data_buffer)
    return dataset, 0


@bare(0)
def get_dataset_num_buffers(dataset: int, /) -> int:
    return len(_dataset(dataset).buffers)


@bare(0)
def get_dataset_buffer(dataset: int, index: int, /) -> int:
    return _dataset(dataset, index).buffers[index]


@call(0)
def set_dataset_tensor_desc(dataset: int, tensor_desc: int, index: int, /) -> tuple[int, int]:
    _dataset(dataset, index).describe(index, machine().handles.get(tensor_desc, TensorDesc))
    return dataset, 0


@bare(0)
def get_dataset_tensor_desc(dataset: int, index: int, /) -> int:
    """The handle of a buffer's description, which the dataset owns, or 0 if there is none yet."""
    found, handles = _dataset(dataset, index), machine().handles
    if index in found.descs and found.desc_handles.get(index, 0) not in handles:
        found.desc_handles[index] = handles.add(found.descs[index], owned_by_script=False)
    return found.desc_handles.get(index, 0)


# Gears


def _gears(model: LoadedModel, kind: GearKind) -> tuple[Dims, ...]:
    return model.gears.values if model.gears is not None and model.gears.kind == kind else ()


def _joined(model: LoadedModel, gear: Dims) -> Dims:
    """Every input's dimensions in one gear, end to end."""
    return tuple(itertools.chain.from_iterable(model.description.gear_shapes(gear)))


def _set_gear(model_id: int, dataset: int, index: int, kind: GearKind, wanted: Dims) -> int:
    state = machine()
    state.context()
    model = find_model(state, model_id)
    if not (gears := _gears(model, kind)):
        raise AscendError(f"the model was not built with --{kind}", Status.ACL_ERROR_MODEL_NOT_DYNAMIC)
    if index != len(model.inputs) - 1:
        raise invalid(f"the index is {index}, but {model.inputs[-1].name} is input {len(model.inputs) - 1}")
    by_request = {_joined(model, gear) if kind == "dynamic_dims" else gear: gear for gear in gears}
    if wanted not in by_request:
        problem = (
            f"{list(wanted)} is none of the model's gears: {', '.join(str(list(g)) for g in by_request)}"
        )
        raise AscendError(problem, Status.ACL_ERROR_GE_DYNAMIC_BATCH_SIZE_INVALID)
    buffer = state.handles.get(_dataset(dataset, index).buffers[index], DataBuffer)
    gear_span(state, model, buffer).data.view(GEAR_DTYPE)[:] = by_request[wanted]
    model.gear, model.last_shapes = by_request[wanted], None
    return 0


@call({})
def get_dynamic_batch(desc: int, /) -> tuple[dict[str, Any], int]:
    sizes = [size for (size,) in _gears(_model(desc), "dynamic_batch_size")]
    return {"batchCount": len(sizes), "batch": sizes}, 0


@call({})
def get_dynamic_hw(desc: int, index: int, /) -> tuple[dict[str, Any], int]:
    sizes = [list(gear) for gear in _gears(_model(desc), "dynamic_image_size")]
    return {"hwCount": len(sizes), "hw": sizes}, 0


@call(0)
def get_input_dynamic_gear_count(desc: int, index: int, /) -> tuple[int, int]:
    return len(_gears(_model(desc), "dynamic_dims")), 0


@call([])
def get_input_dynamic_dims(desc: int, index: int, gear_count: int, /) -> tuple[list[dict[str, Any]], int]:
    model = _model(desc)
    gears = _gears(model, "dynamic_dims")
    if gear_count < len(gears):
        raise invalid(f"the count is {gear_count}, but the model has {len(gears)} gears")
    return [dims_dict("", _joined(model, gear)) for gear in gears], 0


@call()
def set_dynamic_batch_size(model_id: int, dataset: int, index: int, batch_size: int, /) -> int:
    return _set_gear(model_id, dataset, index, "dynamic_batch_size", (batch_size,))


@call()
def set_dynamic_hw_size(model_id: int, dataset: int, index: int, height: int, width: int, /) -> int:
    return _set_gear(model_id, dataset, index, "dynamic_image_size", (height, width))


@call()
def set_input_dynamic_dims(model_id: int, dataset: int, index: int, dims: Mapping[str, Any], /) -> int:
    if not isinstance(dims, Mapping) or "dims" not in dims:
        raise TypeError("acl.mdl.set_input_dynamic_dims needs a dict with 'name', 'dimCount' and 'dims'")
    return _set_gear(model_id, dataset, index, "dynamic_dims", tuple(dims["dims"])[: dims.get("dimCount")])


# Running


@call()
def execute(model_id: int, input: int, output: int, /) -> int:
    Execution(machine(), model_id, input, output).start(None)
    return 0


@call()
def execute_async(model_id: int, input: int, output: int, stream: int, /) -> int:
    state = machine()
    found = state.stream(stream)
    Execution(state, model_id, input, output).start(found)
    return 0


if not TYPE_CHECKING:
    __all__ = calls_of("mdl")

    def __dir__() -> list[str]:
        return __all__

    def __getattr__(name: str) -> Any:
        not_simulated(
            "acl.mdl", name, __all__, "calls for AIPP, and no dynamic AIPP" if "aipp" in name else ""
        )
