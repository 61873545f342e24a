"""Compares a device's results with the host's, layer by layer."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._config import Reporter, Settings, WithoutNotes, Workload
from tensorbus._contract import Binding, Launch, Plan, Refusal, Session, Task, hookimpl
from tensorbus._graph import Array, Subgraph, constant, is_constant, op_name, origins_of, reads, whole
from tensorbus._model import loaded_model
from tensorbus._observers import ExposingTask, UncountedLaunch, layers_of
from tensorbus._ops import Operation, reference_operator
from tensorbus._plugin_kit import PlanWrapper, claim_results
from tensorbus._registry import HOST
from tensorbus._runtime import Runtime
from tensorbus._tensors import with_native_type
from tensorbus._tensors.files import storable_arrays
from tensorbus._tools.figures import TextTable
from tensorbus.errors import ExecutionError, OutOfMemoryError

# A subgraph this much worse than with its layers exposed has a fault that exposing them hides.
_HIDDEN_FACTOR, _HIDDEN_FLOOR = 10, 1e-4
_LEAST_AMPLIFIED, _NOTABLE_GAIN = 1e-9, 2


@dataclass
class LayerError:
    """The error of one layer, which is one claim of a device. Errors are relative, in the L2 norm.

    Attributes:
        name: the user's name for its first node; `nodes` has them all.
        alone: against the host's result for the very inputs that the device had.
        so_far: against the host's result for the model's inputs.
        incoming: the largest error so far among its inputs.
    """

    name: str
    op: str
    device: str
    nodes: tuple[str, ...]
    alone: float
    so_far: float = math.nan
    counters: dict[str, int] = field(default_factory=dict)
    incoming: float = 0

    @property
    def gain(self) -> float | None:
        """The factor by which it grows the error that it is given, beyond what it adds itself."""
        is_known = _LEAST_AMPLIFIED < self.incoming < math.inf and self.so_far > self.alone
        return (self.so_far - self.alone) / self.incoming if is_known else None


@dataclass
class Border:
    """The error that a subgraph adds as it really runs, and with every layer made an output."""

    subgraph: str
    device: str
    nodes: tuple[str, ...]
    error: float
    exposed: float | None

    @property
    def is_hidden(self) -> bool:
        """Whether the layers cannot account for the error, which then comes from fusing them."""
        return self.error > max(_HIDDEN_FLOOR, _HIDDEN_FACTOR * (self.exposed or 0))


@dataclass
class Comparison:
    """The errors of one run: of each output, each layer and each subgraph."""

    outputs: dict[str, float]
    layers: list[LayerError]
    borders: list[Border]

    @property
    def worst(self) -> list[LayerError]:
        return sorted(self.layers, key=lambda layer: -layer.alone)

    def notable(self, limit: int) -> list[LayerError]:
        """The `limit` worst layers, and up to as many others that counted something, such as an overflow."""
        worst = self.worst
        return worst[:limit] + [layer for layer in worst[limit:] if layer.counters][:limit]

    @property
    def amplifiers(self) -> list[LayerError]:
        """The layers that at least double the error that they are given, the strongest first."""
        strong = (layer for layer in self.layers if (layer.gain or 0) >= _NOTABLE_GAIN)
        return sorted(strong, key=lambda layer: -(layer.gain or 0))


def relative_error(actual: Any, expected: Any) -> float:
    """The relative L2 error, over the elements that are finite in `expected`.

    A wrong shape, or a NaN among those elements, gives infinity. Values that are not arrays give 0.
    """
    if not (isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)):
        return 0.0
    actual, expected = with_native_type(actual), with_native_type(expected)
    if actual.shape != expected.shape or expected.dtype.kind not in "fiub":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    finite = np.isfinite(expected)
    wanted = expected[finite].astype(np.float64)
    with np.errstate(all="ignore"):
        error = float(np.linalg.norm(actual[finite] - wanted) / (np.linalg.norm(wanted) or 1))
    return math.inf if math.isnan(error) else error


def output_errors(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> dict[str, float]:
    """The `relative_error` of each expected output."""
    got = storable_arrays(actual)
    return {
        name: relative_error(got.get(name, np.empty(0)), a) for name, a in storable_arrays(expected).items()
    }


def layers_table(layers: Sequence[LayerError]) -> TextTable:
    cells = [
        [
            *(each.name, each.op, each.device, f"{each.alone:.2e}", f"{each.so_far:.2e}"),
            "" if each.gain is None else f"x{each.gain:.3g}",
            ", ".join(f"{name} {number:,}" for name, number in each.counters.items()),
        ]
        for each in layers
    ]
    return TextTable(["node", "operator", "device", "alone", "so far", "gain", "counted"], cells)


def compare(settings: Settings, reporter: Reporter, sample: int = 0, frame: int = 0) -> Comparison:
    """Compare the devices with the host, on the settings' inputs or on one sample.

    If `cpu` is the only device, its native code is compared with its NumPy kernels.
    """
    with contextlib.ExitStack() as stack, Runtime() as host:

        def probed(reporter: Reporter) -> tuple[_Probe, Workload]:
            runtime = stack.enter_context(Runtime())
            runtime.register(probe := _Probe(with_host=list(settings.config.devices) in ([], [HOST])))
            return probe, Workload(runtime, settings, reporter)

        probe, workload = probed(reporter)
        inputs, outputs = workload.run(sample, frame)
        if len(probe.requests) > 1:  # some layers were judged on a guess of the inputs that then failed
            stack.close()
            probe, workload = probed(WithoutNotes(reporter))
            outputs = workload.model.run(inputs)
        host.register(so_far := _SoFar(probe))
        with reporter.working("Running on the host"):
            expected = workload.on_host(host, jit=False).run(inputs)
        for name, array in storable_arrays(expected).items():
            if array.dtype.kind == "f" and (left_out := int(np.sum(~np.isfinite(array)))):
                reporter.note(
                    f"{name!r}: {left_out:,} of {array.size:,} values are not finite on the host, so left out"
                )
        counted = workload.model.counters
        nodes = list(loaded_model(workload.model).graph.all_nodes())
    order = {node.name: index for index, node in enumerate(nodes)}
    carried = dict(so_far.by_value)
    for node in nodes:  # a node that was not probed is taken to pass its inputs' error on
        given = max((carried.get(value.name, 0) for value in reads(node)), default=0)
        carried |= {value.name: given for value in node.outputs if value.name not in carried}
    for key, layer in probe.layers.items():
        totals = Counter(
            {name: sum(by_node.get(node, 0) for node in layer.nodes) for name, by_node in counted.items()}
        )
        layer.counters = dict(+totals)
        layer.so_far = so_far.errors.get(layer.name, math.nan)
        layer.incoming = max((carried.get(name, 0) for name in probe.inputs[key]), default=0)
    layers = [probe.layers[key] for key in sorted(probe.layers, key=order.__getitem__)]
    return Comparison(output_errors(outputs, expected), layers, list(probe.borders.values()))


class _Probe:
    """A plugin that judges each subgraph at its first launch, and keeps its layers' results by name."""

    def __init__(self, with_host: bool) -> None:
        self.layers: dict[str | None, LayerError] = {}
        self.inputs: dict[str | None, set[str | None]] = {}
        self.borders: dict[str, Border] = {}
        self.results: dict[str | None, tuple[str, Array]] = {}
        self.requests: set[int] = set()
        self._with_host = with_host

    @hookimpl
    def tensorbus_wrap_task(self, task: Task, subgraph: Subgraph, session: Session) -> Task | None:
        return (
            _ProbedTask(self, task, subgraph, session)
            if self._with_host or session.device_name != HOST
            else None
        )

    def judge(
        self, task: _ProbedTask, given: dict[Any, Any], real: dict[Any, Any], exposed: dict[Any, Any] | None
    ) -> None:
        subgraph, session = task.subgraph, task.session
        clean = _evaluate(subgraph.nodes, given, session)
        real_error, exposed_error = (
            max((relative_error(side[value], clean.get(value)) for value in subgraph.outputs), default=0)
            for side in (real, exposed or real)
        )
        self.borders[subgraph.name] = Border(
            subgraph.name,
            session.device_name,
            origins_of(subgraph.nodes),
            real_error,
            exposed_error if exposed else None,
        )
        seen = given | exposed if exposed else None
        for claim in layers_of(subgraph) if seen else ():
            assert seen is not None
            results = claim_results(subgraph, claim)
            alone = _evaluate(claim.nodes, seen, session)
            names = origins_of(claim.nodes)
            wholes = dict(whole(node) or (node.name, op_name(node)) for node in claim.nodes)
            ops = "+".join(wholes.values())
            error = max((relative_error(seen[value], alone.get(value)) for value in results), default=0)
            self.layers[next(iter(wholes))] = LayerError(names[0], ops, session.device_name, names, error)
            read = {
                value for node in claim.nodes for value in reads(node) if value.producer() not in claim.nodes
            }
            self.inputs.setdefault(next(iter(wholes)), set()).update(value.name for value in read)
            self.results.update({value.name: (names[0], real.get(value, seen[value])) for value in results})


def _evaluate(nodes: Sequence[ir.Node], given: Mapping[Any, Any], session: Session) -> dict[Any, Any]:
    """Run nodes with the NumPy kernels, up to the first that fails, as a device's wrong value can cause."""
    made: dict[Any, Any] = {}
    with np.errstate(all="ignore"):
        for node in nodes:
            operator = session.operators.get(op_name(node)) or reference_operator(node)
            inputs = [
                constant(v) if is_constant(v) else made[v] if v in made else given.get(v) for v in node.inputs
            ]
            try:
                made.update(zip(node.outputs, Operation(node, operator).compute(inputs), strict=True))
            except ExecutionError:
                break
    return made


class _ProbedTask(Task):
    """Wraps a device's task, and compiles a variant of it in which every layer's result is an output."""

    def __init__(self, probe: _Probe, task: Task, subgraph: Subgraph, session: Session) -> None:
        self.probe = probe
        self.subgraph = subgraph
        self.session = session
        self.exposed = [value for claim in layers_of(subgraph) for value in claim_results(subgraph, claim)]
        self._task = task

    def bind(self, binding: Binding) -> Plan:
        plan = variant = self._task.bind(binding)
        if set(self.exposed) == set(self.subgraph.outputs):
            self.exposed = list(self.subgraph.outputs)
        elif self.subgraph.name not in self.probe.borders:
            try:
                variant = self.session.compile(self.subgraph.with_outputs(self.exposed)).bind(binding)
            except (Refusal, OutOfMemoryError) as error:
                self.session.warn(f"{self.subgraph.name} is compared only as a whole: {error}")
                return _ProbedPlan(self, binding, plan, None)
        return _ProbedPlan(self, binding, plan, variant)


class _ProbedPlan(PlanWrapper):
    """Launches the real plan, and the first time the variant too, and hands both results to the probe."""

    def __init__(self, task: _ProbedTask, binding: Binding, plan: Plan, variant: Plan | None) -> None:
        super().__init__(plan, variant)
        self._task = task
        self._binding = binding
        self._variant = variant

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        task, subgraph = self._task, self._task.subgraph
        task.probe.requests.add(launch.request)
        outputs = self.plan.launch(inputs, launch)
        if subgraph.name in task.probe.borders:
            return outputs

        def on_host(values: Sequence[ir.Value], tensors: Sequence[Any]) -> dict[Any, Any]:
            return dict(zip(values, map(launch.read, tensors), strict=True))

        given = on_host(subgraph.inputs, inputs) | {v: self._binding.value(v) for v in subgraph.parameters}
        real = on_host(subgraph.outputs, outputs)
        exposed = real if self._variant is self.plan else None
        if self._variant is not None and exposed is None:
            exposed = on_host(task.exposed, self._variant.launch(inputs, UncountedLaunch(launch)))
        task.probe.judge(task, given, real, exposed)
        return outputs


class _SoFar:
    """A plugin on the host's model, which sets each tensor against the device's of the same name."""

    def __init__(self, probe: _Probe) -> None:
        self.errors: dict[str, float] = {}
        self.by_value: dict[str | None, float] = {}
        self._results = probe.results

    @hookimpl
    def tensorbus_wrap_task(self, task: Task, subgraph: Subgraph, session: Session) -> Task:
        values = [value for node in subgraph.nodes for value in node.outputs if value.name in self._results]
        return ExposingTask(task, subgraph, session, values, self._observe)

    def _observe(self, launch: Launch, tensors: dict[ir.Value, Array]) -> None:
        for value, expected in tensors.items():
            if value.name in self._results:
                layer, actual = self._results.pop(value.name)
                error = self.by_value[value.name] = relative_error(actual, expected)
                self.errors[layer] = max(self.errors.get(layer, 0), error)
