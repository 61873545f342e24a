"""Devices that behave as real drivers do: addresses that are used again, queues, and crashes."""

import ctypes
import os
import queue
import threading
import time
from dataclasses import dataclass

import numpy as np

import tensorbus
from tensorbus.plugin import (
    Device,
    DeviceLostError,
    Memory,
    NumpyDevice,
    Plan,
    SimulatedMemory,
    Task,
    WorkspaceLayout,
    constant,
    op_name,
    operation,
)
from tests.helpers import text_model


def runtime_with(*devices):
    runtime = tensorbus.Runtime()
    for device in devices:
        runtime.register(device)
    return runtime


def times(factor):
    return text_model("g (float[N, 1] x) => (float[N, 1] y) { y = MatMul(x, w) }", w=np.float32([[factor]]))


def answer(model, x=1.0, **how):
    return float(model.run({"x": np.float32([[x]])}, **how)["y"][0, 0])


class Ram(Memory):
    """Gives the lowest free address, so a stale handle is soon somebody else's. `wrong` lists each misuse."""

    def __init__(self):
        self.cells, self.wrong, self.freed, self.dead = {}, [], 0, False

    def allocate(self, nbytes):
        if self.dead:
            raise DeviceLostError("crashed")
        address = next(at for at in range(len(self.cells) + 1) if at not in self.cells)
        self.cells[address] = None
        return address

    def free(self, handle):
        self.freed += 1
        if handle in self.cells:
            del self.cells[handle]
        else:
            self.wrong += [f"freed {handle}, which is not allocated"]

    def write(self, handle, array):
        self.cells[handle] = array.copy()

    def read(self, handle, out):
        out[...] = self.cells[handle]


class Chip(NumpyDevice):
    """Restarts when it is opened after a crash, and forgets its memory then."""

    name = "chip"
    kernels = dict.fromkeys(["MatMul", "Add", "Neg"])

    def __init__(self, concurrency=1):
        self.memory, self.log, self.concurrency = Ram(), [], concurrency

    def open(self, session):
        self.log.append("open")
        if self.memory.dead:
            self.memory.cells, self.memory.dead = {}, False

    def release(self, session):
        self.log.append("release")


class ResettableChip(Chip):
    def reset(self):
        self.log.append("reset")
        self.memory.cells, self.memory.dead = {}, False


class Queued(Device):
    """Does its launches in order on a thread of its own, in a workspace that the core lays out.

    Nothing is done until somebody waits, so whatever the core frees or reads too early shows.
    """

    name = "queued"

    def __init__(self, ops=None, **limits):
        self.memory = SimulatedMemory()
        vars(self.memory).update(limits)
        self.ops, self.jobs, self.deepest, self.waits = ops, queue.SimpleQueue(), 0, 0

    def supports(self, node, session):
        return self.ops is None or op_name(node) in self.ops

    def compile(self, subgraph, session):
        return QueuedTask(self, subgraph, session)

    def submit(self, job):
        done = threading.Event()
        self.jobs.put((job, done))
        self.deepest = max(self.deepest, self.jobs.qsize())

        def wait():
            self.waits += 1
            while not done.is_set():
                oldest, finished = self.jobs.get_nowait()
                finished.set()
                oldest()

        return wait


class QueuedTask(Task):
    def __init__(self, device, subgraph, session):
        self.device, self.subgraph = device, subgraph
        self.weights = {value: session.upload(np.asarray(constant(value))) for value in subgraph.constants}
        self.operations = {node: operation(node, session.operators) for node in subgraph.nodes}

    def bind(self, binding):
        return QueuedPlan(self, binding)


class QueuedPlan(Plan):
    def __init__(self, task, binding):
        self.task = task
        self.layout = WorkspaceLayout(task.subgraph, binding, task.device.memory.alignment)
        self.workspace_bytes, self.memory_map = self.layout.nbytes, self.layout.regions
        self.fixed = task.weights | {v: binding.upload(binding.value(v)) for v in task.subgraph.parameters}

    def launch(self, inputs, launch):
        tensors, view = self.layout.tensors(inputs, launch, self.fixed), self.task.device.memory.view
        places = {
            value: (each.handle, each.offset, each.dtype, each.shape) for value, each in tensors.items()
        }

        def at(value):  # as a driver does, it keeps addresses and not buffers
            handle, offset, dtype, shape = places[value]
            return view(tensorbus.plugin.Buffer(handle, dtype, shape, offset=offset))

        def job():
            for [node] in (claim.nodes for claim in self.layout.claims):
                results = self.task.operations[node].compute([value and at(value) for value in node.inputs])
                for value, result in zip(node.outputs, results, strict=True):
                    at(value)[...] = result

        launch.defer(self.task.device.submit(job))
        return [tensors[value] for value in self.task.subgraph.outputs]


CRASH, HANG, EXIT, PID, RAISE = -1.0, -2.0, -3.0, -4.0, -5.0


@dataclass(frozen=True)
class FragileOptions:
    gain: float = 1.0


class ChipError(tensorbus.DeviceError):
    def __init__(self, register, status):
        super().__init__(f"register {register} is stuck", code=status)


class Fragile(NumpyDevice):
    """Multiplies, unless the first element of its input is one of the orders above."""

    name = "fragile"
    Options = FragileOptions

    def __init__(self):
        self.memory, self.lock = SimulatedMemory(1 << 26), threading.Lock()
        self.kernels = {"MatMul": self.multiply, "Add": None, "Neg": None}

    def open(self, session):
        self.gain = session.options.gain

    def multiply(self, x, w):
        order = x.flat[0]
        if order == CRASH:
            print(ctypes.c_int.from_address(8).value)  # Windows would turn a fault in a call into an error
        while order == HANG:
            time.sleep(1)
        if order == EXIT:
            os._exit(7)
        if order == RAISE:
            raise ChipError(3, 507)
        return np.full_like(x @ w, os.getpid()) if order == PID else x @ w * np.float32(self.gain)
