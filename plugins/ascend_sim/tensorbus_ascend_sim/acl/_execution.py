"""One run of a model, from a script's datasets and into them."""

from __future__ import annotations

import math

import numpy as np

from tensorbus.plugin import Array, OutOfMemoryError, TensorbusError, format_shape
from tensorbus_ascend_sim._om.description import TensorDescription, padded
from tensorbus_ascend_sim._om.gears import GEAR_INPUT, Dims, Gears, check_ranges, is_static
from tensorbus_ascend_sim._status import AscendError, Status
from tensorbus_ascend_sim.acl._addresses import Span
from tensorbus_ascend_sim.acl._constants import DTYPE_CODES, FORMATS, UNDEFINED
from tensorbus_ascend_sim.acl._datasets import DataBuffer, Dataset, TensorDesc
from tensorbus_ascend_sim.acl._loading import find_model
from tensorbus_ascend_sim.acl._machine import Machine
from tensorbus_ascend_sim.acl._models import GEAR_DTYPE, LoadedModel
from tensorbus_ascend_sim.acl._sanitiser import Misuse, call_site
from tensorbus_ascend_sim.acl._streams import Stream

_SLACK = 64  # by which GraphEngine lets a buffer fall short of a tensor's padded size


class Execution:
    """One run of a model. The datasets are checked at the call, and their memory is read when it runs."""

    def __init__(self, state: Machine, model_id: int, inputs: int, outputs: int) -> None:
        self._state = state
        self._site = call_site()
        self._model = model = _runnable(state, model_id)
        given, self._results = state.handles.get(inputs, Dataset), state.handles.get(outputs, Dataset)
        sources, self._targets = self._buffers(given, "input"), self._buffers(self._results, "output")

        tensors, gear = model.description.inputs, None
        if model.gears is None:
            self._shapes = [_input_shape(tensor, given.descs.get(n)) for n, tensor in enumerate(tensors)]
        else:
            gear = _read_gear(model.gears, gear_span(state, model, sources[-1]))
            self._shapes = model.description.gear_shapes(gear)
        self._reads = [
            self._span(buffer, f"input {n}", tensor, shape, write=False)
            for n, (buffer, tensor, shape) in enumerate(zip(sources, tensors, self._shapes, strict=False))
        ]
        # A callable's outputs are described for the largest gear alone.
        is_open = gear is not None and model.offline.model is None
        shapes = [(-1,) if is_open else shape for shape in model.output_shapes(gear)]
        self._writes = [
            self._span(buffer, f"output {n}", tensor, shape, write=True)
            for n, (buffer, tensor, shape) in enumerate(
                zip(self._targets, model.outputs, shapes, strict=True)
            )
        ]
        self._is_sized = [is_static(shape) for shape in shapes]

    def start(self, stream: Stream | None) -> None:
        """Run at once, or queue the run on a stream."""
        reads, writes = (
            [span for span in spans if span is not None] for spans in (self._reads, self._writes)
        )
        self._state.run(self._run, reads, writes, stream)
        if stream is not None:
            self._model.queued[stream] = stream.issued

    def _buffers(self, dataset: Dataset, role: str) -> list[DataBuffer]:
        tensors = self._model.inputs if role == "input" else self._model.outputs
        if len(dataset.buffers) != len(tensors):
            names = ", ".join(repr(tensor.name) for tensor in tensors)
            raise AscendError(
                f"the {role} dataset has {len(dataset.buffers)} buffer(s), but the model has "
                f"{len(tensors)} {role}(s): {names}",
                Status.ACL_ERROR_GE_PARAM_INVALID,
            )
        return [self._state.handles.get(handle, DataBuffer) for handle in dataset.buffers]

    def _span(
        self, buffer: DataBuffer, role: str, tensor: TensorDescription, shape: Dims, *, write: bool
    ) -> Span | None:
        """Check a tensor's buffer and return its bytes.

        Returns None for an empty tensor, and for an output that the script leaves to the run to allocate.
        """
        state = self._state
        size = math.prod(shape) * tensor.dtype.itemsize if is_static(shape) else buffer.size
        if not size or (write and not (buffer.address or buffer.size) and not tensor.is_static):
            return None
        role = f"the buffer of {role} ({tensor.name!r})"
        if buffer.size < size:
            problem = (
                f"{role} has {buffer.size:,} bytes, but {tensor.dtype} {format_shape(shape)} takes {size:,}"
            )
            if buffer.size + _SLACK < padded(size):
                raise Misuse("out-of-bounds", problem, Status.ACL_ERROR_GE_PARAM_INVALID)
            state.sanitiser.warn("short-buffer", f"{problem}. A card lets that pass, and runs past its end.")
        span = state.addresses.span(
            buffer.address, min(size, buffer.size), role, write=write, known=buffer.block
        )
        if not (span.on_device or state.shares_memory):
            state.sanitiser.warn(
                "host-access", f"{role} is host memory, which a model reaches only in the run mode `device`"
            )
        elif span.on_device and span.block and span.block.device != self._model.card.device.index:
            problem = (
                f"{role} is on device {span.block.device}, but the model on {self._model.card.device.index}"
            )
            raise Misuse("bad-pointer", problem, Status.ACL_ERROR_GE_PARAM_INVALID)
        return span

    def _run(self) -> None:
        model = self._model
        pairs = zip(self._reads, model.description.inputs, self._shapes, strict=True)
        inputs = [_load(span, tensor, shape) for span, tensor, shape in pairs]
        try:
            results = model.offline.run(inputs)
        except AscendError:
            raise
        except (OutOfMemoryError, MemoryError) as error:
            raise AscendError(str(error), Status.ACL_ERROR_GE_MEMORY_ALLOCATION) from error
        except Exception as error:  # a twin may raise anything
            cause = error if isinstance(error, TensorbusError) else repr(error)
            problem = f"model {model.description.name!r}, started at {self._site}, failed: {cause}"
            raise AscendError(problem, Status.ACL_ERROR_RT_MODEL_EXECUTE) from error
        for index, result in enumerate(results):
            self._store(index, result)
        model.last_shapes = [result.shape for result in results]

    def _store(self, index: int, result: Array) -> None:
        tensor, span, buffer = self._model.outputs[index], self._writes[index], self._targets[index]
        data = np.ascontiguousarray(result).reshape(-1).view(np.uint8)
        if span is None and data.size and not buffer.address:
            block = self._state.allocate(data.size, self._model.card)
            block.site = self._site
            buffer.address, buffer.size, buffer.block = block.start, block.size, block
            span = self._state.addresses.span(block.start, block.size, "the output", write=True)
        room = 0 if span is None else span.data.size
        if data.size > room and not self._is_sized[index]:
            raise Misuse(
                "out-of-bounds",
                f"output {index} ({tensor.name!r}) came out as {format_shape(result.shape)}, which takes "
                f"{data.size:,} bytes, but its buffer has {room:,}",
                Status.ACL_ERROR_GE_PARAM_INVALID,
            )
        if span is not None:
            span.data[: data.size] = data[:room]
        data_type, layout = DTYPE_CODES.get(result.dtype, UNDEFINED), FORMATS.get(tensor.format, UNDEFINED)
        self._results.describe(index, TensorDesc(data_type, result.shape, layout))


def gear_span(state: Machine, model: LoadedModel, buffer: DataBuffer) -> Span:
    """The memory of the extra input, in which the gear is kept as it is on a card."""
    size, role = model.inputs[-1].size, f"the buffer of {GEAR_INPUT}"
    if not buffer.address:
        raise AscendError(f"{role} is null", Status.ACL_ERROR_GE_DYNAMIC_INPUT_ADDR_INVALID)
    if buffer.size < size:
        problem = f"{role} has {buffer.size} bytes, but needs {size}"
        raise AscendError(problem, Status.ACL_ERROR_GE_DYNAMIC_INPUT_LENGTH_INVALID)
    return state.addresses.span(buffer.address, size, role, write=True, known=buffer.block)


def _runnable(state: Machine, model_id: int) -> LoadedModel:
    card, model = state.context().card, find_model(state, model_id)
    if model.card is not card:
        raise AscendError(
            f"the model is on device {model.card.device.index}, but the context on {card.device.index}",
            Status.ACL_ERROR_RT_MODEL_CONTEXT,
        )
    for block in model.borrowed:
        state.addresses.span(block.start, 0, "the model's own memory", write=True, known=block)
    return model


def _read_gear(gears: Gears, span: Span) -> Dims:
    gear = tuple(span.data.view(GEAR_DTYPE).tolist())
    if gear not in gears.values:
        raise AscendError(
            f"none of the model's gears ({gears}) was set for this dataset",
            Status.ACL_ERROR_GE_DYNAMIC_BATCH_SIZE_INVALID,
        )
    return gear


def _input_shape(tensor: TensorDescription, desc: TensorDesc | None) -> Dims:
    if tensor.is_static:
        return tensor.shape
    if desc is None:
        raise AscendError(
            f"input {tensor} is dynamic. Give its shape with acl.mdl.set_dataset_tensor_desc.",
            Status.ACL_ERROR_GE_SHAPE_INVALID,
        )
    if not is_static(desc.dims) or not tensor.fits(desc.dims):
        raise AscendError(f"input {tensor} cannot be {list(desc.dims)}", Status.ACL_ERROR_GE_SHAPE_INVALID)
    check_ranges(tensor.name, tensor.ranges, desc.dims)
    return desc.dims


def _load(span: Span | None, tensor: TensorDescription, shape: Dims) -> Array:
    """Copy an input out of its buffer, so that a twin can neither keep nor change the script's memory."""
    array = np.zeros(shape, tensor.dtype)
    if span is not None:
        array.reshape(-1).view(np.uint8)[: span.data.size] = span.data
    return array
