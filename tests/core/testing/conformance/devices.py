"""Small devices for the kit to judge: sound ones of several kinds, and ones that are broken on purpose."""

import ctypes
import dataclasses
import threading
import time

import numpy as np

from tensorbus.plugin import (
    Calibration,
    NumpyDevice,
    NumpyTask,
    Plan,
    Refusal,
    SimulatedMemory,
    Task,
    TaskWrapper,
    Tolerance,
    attributes,
    constant,
    info,
    is_constant,
    match_chain,
    op_name,
)


def relu(x):
    return np.maximum(x, 0)


class Sound(NumpyDevice):
    name = "probe"
    dtypes = ("float32",)

    def __init__(self):
        self.kernels = self.table()

    def table(self):
        return {"Relu": relu}


class OwnMemory(Sound):
    memory_type = SimulatedMemory

    def __init__(self):
        super().__init__()
        self.memory = self.memory_type(1 << 24)


class Hooked(OwnMemory):
    """Sends each launch through `launch`."""

    def compile(self, subgraph, session):
        task = TaskWrapper(super().compile(subgraph, session))
        task.launch = self.launch
        return task


class FusedOnly(OwnMemory):
    """Takes nothing but Conv with Relu, with constant weights and static shapes."""

    static_shapes = True

    def table(self):
        return {}

    def claim(self, offer):
        for node in offer.nodes:
            found = match_chain(node, offer, "Conv", "Relu")
            if found and all(is_constant(value) for value in node.inputs[1:] if value is not None):
                offer.take(*found.nodes)


def rounded(x):
    return x.astype(np.float16).astype(np.float32)


class Half(Sound):
    def table(self):
        return {
            "MatMul": lambda a, b: rounded(np.asarray(rounded(a) @ rounded(b))),
            "Sub": lambda a, b: rounded(np.asarray(rounded(a) - rounded(b))),
            "Exp": lambda x: rounded(np.asarray(np.exp(rounded(x)))),
            "Floor": lambda x: np.floor(rounded(x)),
        }

    def tolerance(self, options):
        return Tolerance(relative=2e-3, of_peak=2e-3, limit=100)


@dataclasses.dataclass
class QuantisedOptions:
    bits: int = 8
    calibration: Calibration | None = None


class Quantised(Sound):
    """Saturates at the calibrated range, or else at 1."""

    Options = QuantisedOptions

    def supports(self, node, session):
        if op_name(node) != "MatMul" or not is_constant(node.inputs[1]):
            return "takes only MatMul with constant weights"
        return info(node.inputs[0]).dtype == np.float32

    def compile(self, subgraph, session):
        task, options = NumpyTask(subgraph, session), session.options
        ranges = session.host.ranges(options.calibration) if options.calibration else {}

        def snap(x, reach):
            steps = 2 ** (options.bits - 1) - 1
            codes = np.clip(np.rint(np.nan_to_num(x / reach * steps)), -steps, steps)
            return np.asarray(codes * reach / steps, np.float32)

        for node, (_, operation, *_) in zip(subgraph.nodes, task.instructions, strict=True):
            reach = max(map(abs, ranges.get(node.inputs[0].name, (1,)))) or 1
            heaviest = float(np.abs(constant(node.inputs[1])).max(initial=1e-9))
            operation.operator = dataclasses.replace(
                operation.operator, kernel=lambda x, w, a=reach, b=heaviest: snap(x, a) @ snap(w, b)
            )
        return task

    def tolerance(self, options):
        return Tolerance(of_peak=0.03 if options.bits == 8 else 5e-4, non_finite=False)


class WrongBroadcast(Sound):
    def table(self):
        def add(a, b):
            shape = np.broadcast_shapes(a.shape, b.shape)
            return np.resize(a, shape) + np.resize(b, shape)

        return {"Add": add}


class IgnoresAlpha(Sound):
    def table(self):
        return {"Elu": lambda x, alpha: np.where(x > 0, x, np.expm1(x))}


class IgnoresFusedClipBound(Sound):
    """Right on each operator alone."""

    def table(self):
        return {"Conv": None, "Clip": None}

    def compile(self, subgraph, session):
        fused = [op_name(node) for node in subgraph.nodes] == ["Conv", "Clip"]
        return NumpyTask(subgraph, session, {"Clip": lambda x, *_: np.clip(x, 0, 6)} if fused else {})


class LosesNan(Sound):
    def table(self):
        return {"Relu": lambda x: np.fmax(x, 0)}


class DropsTheTail(Sound):
    def table(self):
        def vectorised(x):
            out = relu(x).reshape(-1).copy()
            out[max(x.size // 16, 1) * 16 :] = 0
            return out.reshape(x.shape)

        return {"Relu": vectorised}


class RoundsHalfUp(Sound):
    def table(self):
        return {"Round": lambda x: np.floor(x + 0.5)}


class Imprecise(Half):
    tolerance = Sound.tolerance


class WritesInput(Sound):
    def table(self):
        return {"Relu": lambda x: np.maximum(x, 0, out=x)}


class WritesDeviceInput(OwnMemory, WritesInput):
    pass


class ReusesOutput(Sound):
    def table(self):
        buffers = {}
        return {"Relu": lambda x: np.maximum(x, 0, out=buffers.setdefault(x.shape, np.empty_like(x)))}


class Leaks(Hooked):
    def launch(self, plan, inputs, launch):
        self.memory.allocate(16)
        return plan.launch(inputs, launch)


class LeaksOnError(Hooked):
    def launch(self, plan, inputs, launch):
        scratch = self.memory.allocate(16)
        outputs = plan.launch(inputs, launch)
        self.memory.free(scratch)
        return outputs


class LeaksOnTheHost(Sound):
    def table(self):
        history = []
        return {"Relu": lambda x: history.append(bytearray(1000)) or relu(x)}


class FreesTwice(Hooked):
    def launch(self, plan, inputs, launch):
        outputs = plan.launch(inputs, launch)
        for buffer in inputs:
            self.memory.free(buffer.handle)
        return outputs


class NeverFrees(OwnMemory):
    class memory_type(SimulatedMemory):
        def free(self, handle):
            del self._blocks[handle]


class OverstatesCapacity(OwnMemory):
    class memory_type(SimulatedMemory):
        def allocate(self, nbytes):
            if nbytes > 1 << 22:
                raise MemoryError("no such block")
            return super().allocate(nbytes)


class Races(Sound):
    concurrency = None

    def table(self):
        def with_shared_scratch(x):
            self.scratch = x
            time.sleep(0.0002)
            return relu(self.scratch)

        return {"Relu": with_shared_scratch}


class CachesWeightsByName(Sound):
    """Keeps packed weights while any model is open."""

    def __init__(self):
        self.kernels, self.packed, self.models = {"MatMul": None}, {}, 0

    def open(self, session):
        self.models += 1

    def release(self, session):
        self.models -= 1
        if not self.models:
            self.packed.clear()

    def compile(self, subgraph, session):
        task = NumpyTask(subgraph, session)
        task.constants = {value: self.packed.setdefault(value.name, a) for value, a in task.constants.items()}
        return task


class ShutsDownWithAnyModel(Hooked):
    def open(self, session):
        self.powered = True

    def release(self, session):
        self.powered = False

    def launch(self, plan, inputs, launch):
        assert self.powered, "the chip is off"
        return plan.launch(inputs, launch)


class FailsToCompile(Sound):
    def table(self):
        return {"Softmax": None}

    def compile(self, subgraph, session):
        if any(attributes(node)["axis"] == 0 for node in subgraph.nodes):
            raise NotImplementedError("axis 0")
        return super().compile(subgraph, session)


class AlwaysRefusesLate(Sound):
    def table(self):
        return {"Relu": relu, "Add": None}

    def compile(self, subgraph, session):
        if adds := [node for node in subgraph.nodes if op_name(node) == "Add"]:
            raise Refusal("no adder after all", adds)
        return super().compile(subgraph, session)


class Crashes(Sound):
    def table(self):
        def reads_null(x):
            return ctypes.string_at(0) if x.ndim == 3 else relu(x)

        return {"Relu": reads_null}


class Hangs(Sound):
    def table(self):
        def waits_for_ever(x):
            threading.Event().wait()

        return {"Acosh": waits_for_ever}


class AcceptsNothing(Sound):
    def table(self):
        return {}


class GivesZeros(Sound):
    def table(self):
        return {"Tanh": np.zeros_like}

    def tolerance(self, options):
        return Tolerance(absolute=1, non_finite=False)


class Resets(Sound):
    """Keeps its weights in its own memory, and clears all of that after a loss."""

    def __init__(self):
        super().__init__()
        self.memory = SimulatedMemory()

    def table(self):
        return {"MatMul": None}

    def reset(self):
        self.memory = SimulatedMemory()


class ResetsNothing(Resets):
    def reset(self):
        pass


class KeepsWeightsThroughReset(Resets):
    """Shares uploaded weights between its open models, and forgets to empty that table at a reset."""

    def __init__(self):
        super().__init__()
        self.was_reset, self.uploaded = False, {}

    def reset(self):
        super().reset()
        self.was_reset = True

    def compile(self, subgraph, session):
        task = super().compile(subgraph, session)
        if self.was_reset:
            task.constants = {value: self.uploaded[value.name] for value in task.constants}
        self.uploaded.update({value.name: buffer for value, buffer in task.constants.items()})
        return task


class Asynchronous(Sound):
    """Queues its launches, and does them in order once somebody waits or reads."""

    def __init__(self):
        super().__init__()
        self.memory, self.queue = SimulatedMemory(), []
        read = self.memory.read
        self.memory.read = lambda handle, out: (self.before_reading(), read(handle, out))

    def before_reading(self):
        pass

    def compile(self, subgraph, session):
        return QueueingTask(self, subgraph)

    def supports(self, node, session):
        return not is_constant(node.inputs[0]) and super().supports(node, session)

    def submit(self, launch, sources, targets):
        self.queue.append(job := lambda: self.compute(sources, targets))
        launch.defer(lambda: self.finish(job))

    def compute(self, sources, targets):
        for source, target in zip(sources, targets, strict=True):
            target[...] = relu(source)

    def finish(self, job):
        while job in self.queue:
            self.queue.pop(0)()


class QueueingTask(Task, Plan):
    def __init__(self, device, subgraph):
        self.device, self.positions = device, []
        for value in subgraph.outputs:  # a Relu of a Relu is a Relu
            while value not in subgraph.inputs:
                value = value.producer().inputs[0]
            self.positions.append(subgraph.inputs.index(value))

    def bind(self, binding):
        return self

    def launch(self, inputs, launch):
        sources, view = [inputs[position] for position in self.positions], self.device.memory.view
        outputs = [launch.allocate(source.dtype, source.shape) for source in sources]
        self.device.submit(launch, [*map(view, sources)], [*map(view, outputs)])
        return outputs


class ReturnsEarly(Asynchronous):
    """Catches up whenever its memory is read, and never tells the core."""

    def submit(self, launch, sources, targets):
        self.queue.append(lambda: self.compute(sources, targets))

    def before_reading(self):
        while self.queue:
            self.queue.pop(0)()


class SharesItsStaging(Asynchronous):
    def submit(self, launch, sources, targets):
        self.staged = [source.copy() for source in sources]
        self.queue.append(job := lambda: self.compute(self.staged, targets))
        launch.defer(lambda: self.finish(job))


class WorksOutOfOrder(Asynchronous):
    def finish(self, job):
        self.queue.remove(job)
        job()
