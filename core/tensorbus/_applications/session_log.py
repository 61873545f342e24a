"""Measures, compares and records one session's requests, for the summary."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorbus._applications.handover import Handover
from tensorbus._applications.journal import Journal, SessionFacts, SessionTotals
from tensorbus._applications.recording import MODEL_BYTES, WORST_INPUTS, Sampler
from tensorbus._graph import ModelGraph, op_name
from tensorbus._locks import fork_safe_lock
from tensorbus._model import Model, close_with, loaded_model
from tensorbus._observers import Meter
from tensorbus._ops import builtin_operators
from tensorbus._registry import HOST
from tensorbus._runtime import Runtime, environment_of
from tensorbus._tensors.files import save_arrays
from tensorbus._tools.compare import output_errors
from tensorbus.errors import DeviceError, PlacementError, TensorbusError


class SessionLog:
    """Runs a session's requests and writes them up in its journal. It is made before the model loads."""

    def __init__(self, handover: Handover, facts: SessionFacts, source: str | bytes, start: float) -> None:
        self._handover = handover
        self._facts = facts
        self._bytes = source if handover.record and isinstance(source, bytes) else None
        self._start = start
        self._meter: Meter | None = None
        self._reference: Model | None = None
        self._counted: dict[str, dict[str, int]] = {}
        self._lock = fork_safe_lock()
        self._open_journal()

    def watch(self, runtime: Runtime, devices: list[str], config: str) -> None:
        """Note the devices and attach a meter. Call this before the model is compiled."""
        self._facts.devices, self._facts.config = devices, config
        if not self._is_host_alone:  # a meter slows every new shape, and the host's share would be all
            runtime.register(meter := Meter())
            self._meter = meter

    def loaded(self, model: Model, graph: ModelGraph, shapes: Mapping[str, Any]) -> None:
        """Note the load time and the placement, and for `--compare` load the reference model."""
        self._facts.load_seconds = time.perf_counter() - self._start
        random = {name for name, operator in builtin_operators().items() if operator.random}
        self._facts.random = any(op_name(node) in random for node in loaded_model(model).graph.all_nodes())
        self._note_placement(model)
        if self._handover.compare:
            # As in `tensorbus compare`, the host's native code is set against its NumPy kernels.
            options = {HOST: {"jit": not self._is_host_alone}}
            runtime = Runtime()
            self._reference = runtime.compile(graph, [HOST], options, shapes=shapes)
            close_with(self._reference, environment_of(runtime))

    def failed(self, error: Exception, *, in_request: bool) -> None:
        with self._lock:
            tally = self._own_tally()
            tally.requests += in_request
            tally.failed += in_request
            tally.device_failures += isinstance(error, DeviceError | PlacementError)
            tally.failure = tally.failure or str(error)
            self._journal.write_tally(tally)

    def run(self, model: Model, inputs: dict[str, Any]) -> dict[str, Any]:
        start = time.perf_counter()
        try:
            outputs = model.run(inputs)
        except TensorbusError as error:
            self.failed(error, in_request=True)
            raise
        seconds = time.perf_counter() - start
        verdict = None if self._reference is None else _judged(self._reference, inputs, outputs)
        with self._lock:
            tally = self._own_tally()
            tally.requests += 1
            tally.seconds += seconds
            if self._meter is not None:
                self._add_readings(self._meter, model)
            if verdict is not None:
                self._add_verdict(verdict, inputs)
            if self._handover.record:
                self._sampler.offer(tally.requests, inputs)
            self._journal.write_tally(tally)
        return outputs

    @property
    def _is_host_alone(self) -> bool:
        return self._facts.devices == [HOST]

    def _open_journal(self) -> None:
        self._tally = SessionTotals()
        self._journal = Journal(Path(self._handover.journal or ""))
        self._sampler = Sampler(self._journal.folder)
        self._journal.write_tally(self._tally)
        self._journal.write_facts(self._facts)
        if self._bytes is not None and self._journal.is_read:
            (self._journal.folder / MODEL_BYTES).write_bytes(self._bytes)

    def _own_tally(self) -> SessionTotals:
        """This process's totals. A forked child starts a journal of its own."""
        if self._tally.process != os.getpid():
            self._facts.load_seconds = 0
            self._open_journal()
        return self._tally

    def _note_placement(self, model: Model) -> None:
        placement = [(record.node, record.op, record.device, record.reason) for record in model.placement]
        if placement != self._facts.placement or not self._tally.requests:
            self._facts.placement = placement
            self._journal.write_facts(self._facts)

    def _add_readings(self, meter: Meter, model: Model) -> None:
        tally, reading = self._tally, meter.take()
        tally.estimated_seconds += reading.host_seconds + reading.device_seconds
        tally.is_estimated |= reading.estimated
        for device, work in reading.work.items():
            tally.work[device] = tally.work.get(device, 0) + work
        before, self._counted = self._counted, model.counters
        for counter, by_node in self._counted.items():
            for node, total in by_node.items():
                if more := total - before.get(counter, {}).get(node, 0):
                    counts = tally.counters.setdefault(counter, {})
                    counts[node] = counts.get(node, 0) + more
        if meter.parts:  # something was bound since, and a device may have refused that
            meter.parts.clear()
            self._note_placement(model)

    def _add_verdict(self, verdict: dict[str, Any], inputs: Mapping[str, Any]) -> None:
        tally = self._tally
        tally.compared += 1
        tally.errors += verdict["error"]
        if tally.worst is None or verdict["error"] > tally.worst["error"]:
            shapes = {name: list(each.shape) for name, each in inputs.items() if isinstance(each, np.ndarray)}
            tally.worst = {**verdict, "request": tally.requests, "process": tally.process, "shapes": shapes}
            if self._handover.record and self._journal.is_read:
                save_arrays(self._journal.folder / WORST_INPUTS, inputs)


def _judged(reference: Model, inputs: dict[str, Any], outputs: dict[str, Any]) -> dict[str, Any]:
    """The largest error of any output. An answer that the host cannot check is infinitely wrong."""
    try:
        errors = output_errors(outputs, reference.run(inputs))
    except TensorbusError as error:
        return {"error": math.inf, "output": None, "host_failure": str(error)}
    output = max(errors, key=errors.__getitem__, default=None)
    return {"error": 0.0 if output is None else errors[output], "output": output}
