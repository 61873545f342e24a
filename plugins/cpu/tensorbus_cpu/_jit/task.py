"""A known subgraph, compiled once for all shapes."""

from __future__ import annotations

import tensorbus_cpu._jit.lowerings  # noqa: F401
from tensorbus.plugin import (
    Binding,
    Node,
    Operation,
    Plan,
    Session,
    Subgraph,
    Task,
    builtin_operators,
    info,
    op_name,
    reference_operator,
)
from tensorbus_cpu._jit.chain import ELEMENTWISE
from tensorbus_cpu._jit.engine import Engine
from tensorbus_cpu._jit.fusion import units
from tensorbus_cpu._jit.growth import GrowingPlan
from tensorbus_cpu._jit.lowerings.attention import find_attention, lower_attention
from tensorbus_cpu._jit.lowerings.elementwise import lower_chain
from tensorbus_cpu._jit.plan import JitPlan, Outline
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import LOWERINGS, Lowering, rule_for
from tensorbus_cpu._jit.template import TemplateMaker


def may_compile(node: Node, session: Session) -> bool:
    """Whether the node gets native code, or might once its ranks and types are known."""
    if _is_overridden(node, session):
        return False
    found = [info(value) for value in (*node.inputs, *node.outputs) if value is not None]
    if any(each.kind == "tensor" and (each.dtype is None or each.shape is None) for each in found):
        return op_name(node) in LOWERINGS or op_name(node) in ELEMENTWISE
    return rule_for(node) is not None


def _is_overridden(node: Node, session: Session) -> bool:
    """Whether a plugin has replaced the node's operator, which native code then must not compute."""
    name = op_name(node)
    return not name.startswith("tensorbus.") and session.operators.get(name) is not builtin_operators().get(
        name
    )


class JitTask(Task):
    """A subgraph that is lowered to generated kernels, with NumPy steps for the nodes that have none."""

    def __init__(self, subgraph: Subgraph, session: Session, engine: Engine) -> None:
        program = Program(subgraph, engine, session.states)
        self._tiers = dict.fromkeys(subgraph.nodes, "jit")
        rules = {node: None if _is_overridden(node, session) else rule_for(node) for node in subgraph.nodes}
        attention = {node: found for found in find_attention(subgraph, rules) for node in found.nodes}
        rules.update(dict.fromkeys(attention))
        for unit in units(subgraph, rules):
            node, rule = unit.node, rules[unit.node]
            if node in attention:
                if node is attention[node].second:
                    lower_attention(program, attention[node])
            elif rule is None:
                operator = session.operators.get(op_name(node))
                self._tiers[node] = "reference" if operator is None else "numpy"
                program.run_in_numpy(node, Operation(node, operator or reference_operator(node)))
            elif isinstance(rule, Lowering):
                rule.lower(program, unit)
            else:
                lower_chain(program, unit)
        outputs = [program.export(value) for value in subgraph.outputs if value not in program.growing]
        self._caches = [
            (program.growing[v], at, v) for at, v in enumerate(subgraph.outputs) if v in program.growing
        ]
        self._templates = TemplateMaker(program)
        self._outline = Outline(program, outputs, self._templates.segments, engine)

    def bind(self, binding: Binding) -> Plan:
        plan = JitPlan(self._outline, self._templates.template(binding), binding)
        if not self._caches:
            return plan
        return GrowingPlan(
            plan, [(past, present, binding.shape(value)) for past, present, value in self._caches]
        )

    def kernel(self, node: Node) -> str | None:
        return self._tiers.get(node)
