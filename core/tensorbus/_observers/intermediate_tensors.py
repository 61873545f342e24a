"""Look at tensors inside a task, on any device, without changing its results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import onnx_ir as ir

from tensorbus._contract import Binding, Launch, Plan, Refusal, Session, Step, Task
from tensorbus._graph import Array, Claim, Subgraph, whole
from tensorbus._plugin_kit import LaunchProxy, PlanWrapper

Observer = Callable[[Launch, dict[ir.Value, Array]], None]


class UncountedLaunch(LaunchProxy):
    """A launch that drops timings and counters, for a variant that repeats a task's work."""

    def record(self, step: Step, start_ns: int, end_ns: int) -> None:
        pass

    def count(self, step: Step, counter: str, amount: int) -> None:
        pass


def layers_of(subgraph: Subgraph) -> list[Claim]:
    """The subgraph's claims, with those that hold the parts of one node joined."""
    order = {node: index for index, node in enumerate(subgraph.nodes)}
    joined: dict[object, Claim] = {}
    for claim in subgraph.claims:
        keys = [whole(node) or node for node in claim.nodes]
        if earlier := {node for key in keys if key in joined for node in joined[key].nodes}:
            claim = Claim(tuple(sorted({*earlier, *claim.nodes}, key=order.__getitem__)))
        joined.update({whole(node) or node: claim for node in claim.nodes})
    return list({id(claim): claim for claim in joined.values()}.values())


class ExposingTask(Task):
    """A wrapper that passes the tensors of the chosen values to `observe` at each launch.

    Inputs and outputs are those of the real task. The others come from a variant with them as its outputs.
    """

    def __init__(
        self, task: Task, subgraph: Subgraph, session: Session, values: Iterable[ir.Value], observe: Observer
    ) -> None:
        self.task = task
        self.subgraph = subgraph
        self.session = session
        self.values = frozenset(values)
        self.observe = observe
        made = (value for node in subgraph.nodes for value in node.outputs)
        self.inner = [value for value in made if value in self.values and not subgraph.escapes(value)]
        self._variant = None
        if self.inner:
            self._variant = self._unless_refused(lambda: session.compile(subgraph.with_outputs(self.inner)))

    def bind(self, binding: Binding) -> Plan:
        plan, variant = self.task.bind(binding), self._variant
        return _ExposingPlan(self, plan, variant and self._unless_refused(lambda: variant.bind(binding)))

    def _unless_refused(self, make: Callable[[], Any]) -> Any:
        """Call `make`, and turn a `Refusal` into a warning, so that the real task stays on its device."""
        try:
            return make()
        except Refusal as refusal:
            self.session.warn(f"cannot show the tensors inside {self.subgraph.name}: {refusal}")
            return None


class _ExposingPlan(PlanWrapper):
    def __init__(self, task: ExposingTask, plan: Plan, variant: Plan | None) -> None:
        super().__init__(plan, variant)
        self._task = task
        self._variant = variant

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        task = self._task
        outputs = self.plan.launch(inputs, launch)
        tensors = dict(zip(task.subgraph.inputs, inputs, strict=True))
        if self._variant is not None:
            tensors.update(
                zip(task.inner, self._variant.launch(inputs, UncountedLaunch(launch)), strict=True)
            )
        tensors.update(zip(task.subgraph.outputs, outputs, strict=False))  # the call reports a wrong count
        task.observe(launch, {value: launch.read(t) for value, t in tensors.items() if value in task.values})
        return outputs
