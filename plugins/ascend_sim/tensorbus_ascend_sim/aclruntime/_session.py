"""`aclruntime.InferenceSession`, with its options and descriptions."""

from __future__ import annotations

import contextlib
import math
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from tensorbus.plugin import Array, Plan, TensorbusError, fork_safe_lock, format_shape
from tensorbus_ascend_sim import acl
from tensorbus_ascend_sim._davinci.cost import accuracy_note
from tensorbus_ascend_sim._om.description import TensorDescription
from tensorbus_ascend_sim._om.gears import Dims, GearKind, check_ranges, is_static
from tensorbus_ascend_sim._status import Status
from tensorbus_ascend_sim.acl._constants import FORMATS, UNDEFINED
from tensorbus_ascend_sim.acl._machine import Machine, machine
from tensorbus_ascend_sim.acl._models import LoadedModel
from tensorbus_ascend_sim.acl._sanitiser import log
from tensorbus_ascend_sim.acl._session import AclSession
from tensorbus_ascend_sim.aclruntime._tensors import (
    BaseTensor,
    SessionError,
    Tensor,
    bytes_of,
    dtype,
    element_type,
)


@dataclass
class session_options:
    """A session's settings. `loop` is how many times each run is timed."""

    loop: int = 1
    log_level: int = 2
    acl_json_path: str = ""


@dataclass
class tensor_desc:
    """An input or an output. `size` is its bytes at most, and `realsize` with the shapes that are set."""

    name: str
    datatype: dtype
    format: int
    shape: list[int]
    size: int
    realsize: int


@dataclass
class RunTimes:
    """The start and the end of each run, in estimated milliseconds of the chip."""

    exec_time_list: list[tuple[float, float]] = field(default_factory=list)


class InferenceSession:
    """One model on one device. It works through the `acl` module, so twins and faults apply to it."""

    _open: ClassVar[weakref.WeakSet[InferenceSession]] = weakref.WeakSet()

    def __init__(
        self, model_path: str | os.PathLike[str], device_id: int, options: session_options | None = None
    ) -> None:
        self._options = options or session_options()
        self._device_id = device_id
        # ACL stays initialised until `finalize`, since the script may have pyACL code of its own.
        if (code := acl.init(self._options.acl_json_path)) not in (0, Status.ACL_ERROR_REPEAT_INITIALIZE):
            raise SessionError(acl.get_recent_err_msg() or "acl.init failed", code=code)
        with _as_session_error(), contextlib.ExitStack() as undo:
            self._session = undo.enter_context(AclSession())
            self._session.init_env("Ascend", device_id)
            self._id = self._session.load_model_from_file(model_path)
            undo.pop_all()
        self._model = machine().models[self._id]
        self._described = self._model.description
        self._release = weakref.finalize(self, _release, machine(), self._session, self._model)
        self._shapes = [tensor.shape for tensor in self._described.inputs]
        self._output_sizes: list[int] = []
        self._times = RunTimes()
        self._has_explained_times = False
        self._running = fork_safe_lock()  # or one thread's run would be timed with another's plans
        self._open.add(self)

    def options(self) -> session_options:
        return self._options

    def get_inputs(self) -> list[tensor_desc]:
        return list(
            map(_desc, self._described.inputs, (t.shape for t in self._described.inputs), self._shapes)
        )

    def get_outputs(self) -> list[tensor_desc]:
        largest = self._model.output_shapes()
        is_set = self._described.gears is not None and all(map(is_static, self._shapes))
        current = self._model.offline.output_shapes(self._shapes) if is_set else largest
        return list(map(_desc, self._described.outputs, largest, current))

    def set_staticbatch(self) -> None:
        self._shapes = [tensor.shape for tensor in self._described.inputs]
        self._output_sizes = []

    def set_dynamic_batchsize(self, batch_size: int) -> None:
        self._set_gear("dynamic_batch_size", (int(batch_size),))

    def get_max_dym_batchsize(self) -> int:
        return max(self._gears("dynamic_batch_size"))[0]

    def set_dynamic_hw(self, height: int, width: int, /) -> None:
        self._set_gear("dynamic_image_size", (height, width))

    def set_dynamic_dims(self, dims: str) -> None:
        """Pick a gear of `--dynamic_dims` by the inputs' shapes, written as in `a:1,3;b:1,5`."""
        gears, shapes = self._gears("dynamic_dims"), self._parsed(dims)
        if shapes not in map(self._described.gear_shapes, gears):
            raise SessionError(f"{dims} is none of the model's gears ({self._described.gears})")
        self._shapes = shapes

    def set_dynamic_shape(self, dims: str) -> None:
        """Set the inputs' shapes for a model with ranges, written as in `a:1,3;b:1,5`."""
        if self._described.gears is not None:
            raise SessionError(f"the model has gears ({self._described.gears}), not ranges of shapes")
        shapes = self._parsed(dims)
        with _as_session_error():
            for tensor, shape in zip(self._described.inputs, shapes, strict=True):
                check_ranges(tensor.name, tensor.ranges, shape)
        self._shapes = shapes

    def set_custom_outsize(self, sizes: Sequence[int]) -> None:
        if len(sizes) != (count := len(self._described.outputs)):
            raise SessionError(f"the model has {count} output(s), but {len(sizes)} size(s) were given")
        self._output_sizes = list(sizes)

    def get_dym_aipp_input_exist(self) -> int:
        """How many inputs have dynamic AIPP, which no simulated model has."""
        return 0

    def run(
        self, output_names: Sequence[str], feeds: Sequence[Tensor | BaseTensor] | Mapping[str, Tensor]
    ) -> list[Tensor]:
        """Run with the shapes that are set, checking only byte counts. The results are on the device."""
        if not self._release.alive:
            raise SessionError("the session's resources were freed")
        labels = [tensor.label for tensor in self._described.outputs]
        if unknown := [name for name in output_names if name not in labels]:
            raise SessionError(f"there is no output {unknown[0]!r} among {', '.join(map(repr, labels))}")
        with self._running, _as_session_error(), self._launches() as plans:
            results = self._session.execute_model(self._id, self._arrays(feeds))
            self._record_times(plans)
        for label, result, size in zip(labels, results, self._output_sizes, strict=False):
            if result.nbytes > size:
                raise SessionError(
                    f"output {label!r} came out as {format_shape(result.shape)}, which takes "
                    f"{result.nbytes:,} bytes, but its custom size is {size:,}"
                )
        tensors = [Tensor(results[labels.index(name)]) for name in output_names]
        for tensor in tensors:
            tensor.device = self._device_id
        return tensors

    def sumary(self) -> RunTimes:
        """The estimated times of the runs so far. The spelling is the vendor's."""
        if not self._has_explained_times:
            self._has_explained_times = True
            log.warning("%s", self.time_note())
        return self._times

    def reset_sumaryinfo(self) -> None:
        self._times = RunTimes()

    def free_resource(self) -> None:
        with _as_session_error():
            self._release()

    @staticmethod
    def finalize() -> None:
        """Free every session, and end ACL."""
        for session in list(InferenceSession._open):
            session.free_resource()
        if (code := acl.finalize()) not in (0, Status.ACL_ERROR_REPEAT_FINALIZE):
            raise SessionError(acl.get_recent_err_msg() or "acl.finalize failed", code=code)

    # The real module lacks these three, which serve the simulator's ais_bench.

    def input_shapes(self) -> list[Dims]:
        """The shapes that are set, with -1 where none is yet."""
        return list(self._shapes)

    def run_lengths(self) -> list[float]:
        """The estimated milliseconds of each run so far."""
        return [end - start for start, end in self._times.exec_time_list]

    def time_note(self) -> str:
        """A sentence that tells the user that the times are estimates, and how accurate they are."""
        if self._model.offline.model is None:
            return "The twin is a callable, so there is no estimate of the chip's time, and times are 0."
        chip = self._model.card.chip
        return (
            f"These times are Tensorbus's estimates for {chip.name}, not measurements. {accuracy_note(chip)}"
        )

    def _gears(self, kind: GearKind) -> tuple[Dims, ...]:
        gears = self._described.gears
        if gears is None or gears.kind != kind:
            raise SessionError(
                f"the model was not built with --{kind}", code=Status.ACL_ERROR_MODEL_NOT_DYNAMIC
            )
        return gears.values

    def _set_gear(self, kind: GearKind, gear: Dims) -> None:
        if gear not in self._gears(kind):
            raise SessionError(
                f"{','.join(map(str, gear))} is none of the model's gears ({self._described.gears})"
            )
        self._shapes = self._described.gear_shapes(gear)

    def _parsed(self, text: str) -> list[Dims]:
        inputs = self._described.inputs
        try:
            items = (item.rpartition(":") for item in text.split(";") if item.strip())
            given = {name.strip(): tuple(map(int, filter(None, dims.split(",")))) for name, _, dims in items}
        except ValueError:
            raise SessionError(f"expected shapes as in a:1,3;b:1,5, but got {text!r}") from None
        shapes = [given.pop(tensor.name, tensor.shape) for tensor in inputs]
        # ais_bench gives a scalar the shape 1.
        shapes = [() if (t.shape, s) == ((), (1,)) else s for t, s in zip(inputs, shapes, strict=True)]
        if given or not all(is_static(s) and t.fits(s) for t, s in zip(inputs, shapes, strict=True)):
            raise SessionError(f"the model takes {', '.join(map(str, inputs))}, but the shapes are {text!r}")
        return shapes

    def _arrays(self, feeds: Sequence[Tensor | BaseTensor] | Mapping[str, Tensor]) -> list[Array]:
        inputs = self._described.inputs
        if isinstance(feeds, Mapping):
            feeds = [feeds[tensor.name] for tensor in inputs if tensor.name in feeds]
        if len(feeds) != len(inputs):
            raise SessionError(f"the model takes {', '.join(map(str, inputs))}, but got {len(feeds)} of them")
        arrays = []
        for tensor, shape, feed in zip(inputs, self._shapes, feeds, strict=True):
            if not is_static(shape):
                raise SessionError(f"input {tensor} is dynamic, and no dynamic mode has set its shape")
            data, size = bytes_of(feed), math.prod(shape) * tensor.dtype.itemsize
            if data.size != size:
                raise SessionError(
                    f"input {tensor.name!r} is {tensor.dtype} {format_shape(shape)}, which takes {size:,} "
                    f"bytes, but it was given {data.size:,}",
                    code=Status.ACL_ERROR_MODEL_INPUT_NOT_MATCH,
                )
            arrays.append(data.view(tensor.dtype).reshape(shape))
        return arrays

    @contextlib.contextmanager
    def _launches(self) -> Iterator[list[Plan]]:
        """Yield a list that collects the plans launched within the block. A callable twin has none."""
        model, plans = self._model.offline.model, list[Plan]()
        if model is None:
            yield plans
            return
        hybrid = self._model.card.device.hybrid_model(model)
        hybrid.launched = plans
        try:
            yield plans
        finally:
            hybrid.launched = None

    def _record_times(self, plans: Sequence[Plan]) -> None:
        """Record a run's estimated time once for each loop. All loops would be alike, so only one runs."""
        estimates = (step.estimate for plan in plans for step in plan.steps if step.estimate)
        times, length = self._times.exec_time_list, 1000 * sum(each.seconds or 0 for each in estimates)
        for _ in range(self._options.loop):
            start = times[-1][1] if times else 0.0
            times.append((start, start + length))


def _desc(tensor: TensorDescription, shape: Dims, current: Dims) -> tensor_desc:
    realsize = math.prod(current) * tensor.dtype.itemsize if is_static(current) else tensor.size
    layout = FORMATS.get(tensor.format, UNDEFINED)
    return tensor_desc(tensor.label, element_type(tensor.dtype), layout, list(shape), tensor.size, realsize)


@contextlib.contextmanager
def _as_session_error() -> Iterator[None]:
    try:
        yield
    except TensorbusError as error:
        if isinstance(error, SessionError):
            raise
        raise SessionError(str(error), code=error.code) from error


def _release(state: Machine, session: AclSession, model: LoadedModel) -> None:
    """Free a session's resources, and keep the calling thread's context.

    The garbage collector may call this in the middle of other pyACL code.
    """
    if state is not machine() or model not in state.models.values():  # reset or finalised meanwhile
        return
    context, card = state.thread.context, state.thread.card
    try:
        session.finalize_env()
    finally:
        state.thread.context, state.thread.card = context, card
