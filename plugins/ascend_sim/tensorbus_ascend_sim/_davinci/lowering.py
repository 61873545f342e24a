"""Lowers a known subgraph to its task list, and decides its fusion, precision and layouts."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from tensorbus.plugin import DType, Node, Offer, Subgraph, Value, attributes, info, op_name
from tensorbus_ascend_sim._davinci.context import ModelContext
from tensorbus_ascend_sim._davinci.tasks import (
    Format,
    HeldTensor,
    KernelTask,
    Op,
    Order,
    Storage,
    TaskList,
    plain_order,
)
from tensorbus_ascend_sim._davinci.tensors import Tensors, new_tensor
from tensorbus_ascend_sim._davinci.units import (
    ELEMENTWISE,
    FLOAT16,
    FLOAT32,
    INTEGER_PRODUCTS,
    POOLS,
    PRODUCTS,
    QUANTISERS,
    RESHAPES,
    ROWS,
    assign,
    dtype_of,
)

_LONGEST_CHAIN = 8
_IMAGES = POOLS | {"Conv", "ConvTranspose", "ConvInteger", "QLinearConv"}
_MATRICES = frozenset({"MatMul", "Gemm", "MatMulInteger", "QLinearMatMul"})
_ANY_ORDER = ELEMENTWISE | QUANTISERS | {"Cast", "Concat", "Resize"}
_ANY_FORMAT = _ANY_ORDER | ROWS
# Scales, and statistics that the chip's compiler folds in float32, are never rounded.
_UNROUNDED_INPUTS = {
    "QuantizeLinear": (1,),
    "DequantizeLinear": (1,),
    "Resize": (1,),
    "BatchNormalization": (1, 2, 3, 4),
}


def lower(subgraph: Subgraph, context: ModelContext) -> TaskList:
    return _Lowering(subgraph, context).task_list


def dequantiser(value: Value | None) -> Node | None:
    """The DequantizeLinear that makes the value from 8-bit integers, or None."""
    node = None if value is None else value.producer()
    if node is None or op_name(node) != "DequantizeLinear" or node.inputs[0] is None:
        return None
    return node if dtype_of(node.inputs[0]).name in ("int8", "uint8") else None


def quantised_operands(node: Node, offer: Offer) -> list[Node]:
    """The unclaimed DequantizeLinear nodes whose results only this product reads."""
    if op_name(node) not in PRODUCTS or node not in offer:
        return []
    sources = (
        value.producer() for value in node.inputs if value is not None and len(offer.consumers(value)) == 1
    )
    return [
        each for each in sources if each is not None and each in offer and op_name(each) == "DequantizeLinear"
    ]


class _Lowering:
    """Builds a subgraph's `task_list`."""

    def __init__(self, subgraph: Subgraph, context: ModelContext) -> None:
        self.task_list = TaskList()
        self._subgraph = subgraph
        self._context = context
        self._tensors = Tensors(subgraph, context, self.task_list)
        self._cube_results: set[HeldTensor] = set()
        self._assigned = {node: assign(node, context) for node in subgraph.nodes}
        self._int8 = {node for node in subgraph.nodes if self._fits_int8_cube(node)}
        for node in self._int8:  # integer products are exact, so no mode moves them off the cube
            self._assigned[node] = self._assigned[node]._replace(unit="cube")
        self.task_list.kernels = dict.fromkeys(self._tensors.folded, "weights")
        for group in self._groups():
            if self._is_view(group[0]):
                self._view(group[0])
            else:
                self._task(group)
        for index, value in enumerate(subgraph.outputs):
            self._output(index, value)

    def _fits_int8_cube(self, node: Node) -> bool:
        if op_name(node) not in PRODUCTS or self._assigned[node].is_custom:
            return False
        sources = [dequantiser(value) for value in node.inputs[:2]]
        return all(
            each is not None and each in self._subgraph and not self._assigned[each].is_custom
            for each in sources
        )

    def _is_absorbed(self, node: Node) -> bool:
        """Whether the node is a DequantizeLinear that only int8 products read, so that it needs no task."""
        result = node.outputs[0]
        return (
            dequantiser(result) is node
            and not self._subgraph.escapes(result)
            and all(
                each in self._int8 and result not in each.inputs[2:]
                for each in self._subgraph.consumers(result)
            )
        )

    def _is_view(self, node: Node) -> bool:
        return op_name(node) in RESHAPES | {"Transpose"} and not self._assigned[node].is_custom

    def _groups(self) -> Iterator[list[Node]]:
        """Group the nodes into tasks: each is one node and the chain of elementwise nodes fused after it."""
        nodes = [
            n for n in self._subgraph.nodes if n not in self._tensors.folded and not self._is_absorbed(n)
        ]
        group_of: dict[Node, list[Node]] = {}
        for node in nodes:
            producers = (value.producer() for value in node.inputs if value is not None)
            groups = [group_of[each] for each in producers if each in group_of and group_of[each][-1] is each]
            joinable = [group for group in groups if self._may_join(group, node)]
            group_of[node] = min(
                joinable, key=lambda group: self._assigned[group[0]].unit != "cube", default=[]
            )
            group_of[node].append(node)
        return (group_of[node] for node in nodes if group_of[node][-1] is node)

    def _may_join(self, group: Sequence[Node], node: Node) -> bool:
        last, ours, theirs = group[-1], self._assigned[node], self._assigned[group[-1]]
        result = last.outputs[0]
        return (
            op_name(node) in ELEMENTWISE
            and ours.unit == "vector"
            and theirs.unit != "aicpu"
            and ours.half == theirs.half
            and len(group) < _LONGEST_CHAIN
            and len(last.outputs) == len(node.outputs) == 1
            and not self._is_view(last)
            and op_name(last) != "Concat"  # it only copies, and passes through no vector unit
            and not self._subgraph.escapes(result)
            and len(self._subgraph.consumers(result)) == 1
            and dtype_of(result) == dtype_of(node.outputs[0])
            and info(result).rank == info(node.outputs[0]).rank
        )

    def _held_type(self, value: Value, node: Node) -> DType:
        dtype = dtype_of(value)
        return FLOAT16 if dtype == FLOAT32 and self._assigned[node].half else dtype

    def _view(self, node: Node) -> None:
        """Lower a reshape or a Transpose to a view of its input."""
        source, result = node.inputs[0], node.outputs[0]
        assert source is not None
        if self._tensors.is_fixed(source):
            tensor = self._tensors.weight(source, self._held_type(source, node))
            tensor = self._tensors.copy("Memcpy", tensor, new_tensor(source, tensor.dtype), node)
        else:
            tensor = self._tensors.held[source]
        if self._assigned[node].half:
            tensor = self._tensors.as_type(tensor, self._held_type(source, node), node)
        if op_name(node) == "Transpose":
            tensor, axes = self._tensors.as_format(tensor, "ND", node), _permutation(node)
            view = dataclasses.replace(tensor, value=result, order=tuple(map(axes.index, tensor.order)))
            self._tensors.held[result] = self._tensors.account("Transpose", tensor, view, node)
        else:
            tensor = self._tensors.as_plain(tensor, node)
            self._tensors.held[result] = dataclasses.replace(tensor, value=result, order=plain_order(result))
        self.task_list.kernels[node] = "vector" if op_name(node) == "Transpose" else "view"

    def _task(self, group: Sequence[Node]) -> None:
        head, assigned = group[0], self._assigned[group[0]]
        is_int8 = head in self._int8 or op_name(head) in INTEGER_PRODUCTS
        ops: list[Op] = []
        for node in group:
            inner = {ops[-1].node.outputs[0]: ops[-1].outputs[0]} if ops else {}
            inputs = tuple(
                None
                if value is None
                else inner.get(value) or self._operand(node, position, node is head, ops)
                for position, value in enumerate(node.inputs)
            )
            outputs = tuple(new_tensor(value, self._held_type(value, node)) for value in node.outputs)
            as_declared = node in self._int8 or op_name(node) in QUANTISERS
            ops.append(Op(node, inputs, outputs, as_declared=as_declared))

        made = {tensor for op in ops for tensor in op.outputs}
        read = tuple(dict.fromkeys(t for op in ops for t in op.inputs if t is not None and t not in made))
        results = tuple(self._laid_out(tensor, head, read) for tensor in ops[-1].outputs)
        ops[-1] = dataclasses.replace(ops[-1], outputs=results)
        self._tensors.held.update({tensor.value: tensor for tensor in results})
        absorbed = [op.node for op in ops if op.node not in group]
        label = "+".join(dict.fromkeys(node.op_type for node in group))
        is_epilogue = op_name(head) == "QuantizeLinear" and ops[0].inputs[0] in self._cube_results
        task = KernelTask(label, assigned.unit, (*group, *absorbed), read, results, tuple(ops))
        self.task_list.tasks.append(
            dataclasses.replace(task, is_int8=is_int8, is_custom=assigned.is_custom, is_epilogue=is_epilogue)
        )
        self._cube_results.update(results if assigned.unit == "cube" else ())
        kernel = "cube int8" if is_int8 and not assigned.is_custom else assigned.kernel
        self.task_list.kernels.update(dict.fromkeys(group, kernel))
        for node in absorbed:
            self.task_list.kernels.setdefault(node, kernel)

    def _operand(self, node: Node, position: int, is_head: bool, ops: list[Op]) -> HeldTensor:
        """An input in the type and format that the node needs. An int8 product's dequantiser joins `ops`."""
        value, name = node.inputs[position], op_name(node)
        assert value is not None
        source = dequantiser(value) if node in self._int8 and position < 2 else None
        format = self._input_format(node, position, value) if is_head else None
        if source is not None:
            inputs = [
                None if each is None else self._tensor(each, dtype_of(each), None if n else format, node)
                for n, each in enumerate(source.inputs)
            ]
            ops.append(Op(source, tuple(inputs), (new_tensor(value, dtype_of(value)),), as_declared=True))
            return ops[-1].outputs[0]
        if position in self._context.session.operators[name].shape_inputs:
            return (
                self._tensors.shape_constant(value)
                if self._tensors.is_fixed(value)
                else self._tensors.held[value]
            )
        unrounded = position in _UNROUNDED_INPUTS.get(name, ()) or node in self._int8
        return self._tensor(
            value, dtype_of(value) if unrounded else self._held_type(value, node), format, node
        )

    def _tensor(self, value: Value, dtype: DType, format: Format | None, node: Node) -> HeldTensor:
        if self._tensors.is_fixed(value):
            return self._tensors.weight(value, dtype, format or "ND")
        tensor = self._tensors.as_type(self._tensors.held[value], dtype, node)
        return tensor if format is None else self._tensors.as_format(tensor, format, node)

    def _input_format(self, node: Node, position: int, value: Value) -> Format | None:
        """The format in which a node needs an input, or None if any will do."""
        name = op_name(node)
        if self._assigned[node].unit == "aicpu":
            return "ND"
        own = self._own_format(node, value)
        if own == "NC1HWC0" and position:
            # Grouped filters share their fractals, so are not padded one by one.
            return "FRACTAL_Z" if attributes(node).get("group", 1) == 1 else "ND"
        return None if name in _ANY_FORMAT else own

    def _own_format(self, node: Node, value: Value) -> Format:
        rank = info(value).rank or 0
        if self._assigned[node].unit != "aicpu":
            if op_name(node) in _IMAGES and rank >= 3:
                return "NC1HWC0"
            if op_name(node) in _MATRICES and rank >= 2:
                return "FRACTAL_NZ"
        return "ND"

    def _laid_out(self, result: HeldTensor, head: Node, read: Sequence[HeldTensor]) -> HeldTensor:
        """The result in the format that the chip gives it, and the order that saves the host a copy."""
        name, rank = op_name(head), len(result.order)
        format, order = self._own_format(head, result.value), result.order
        like = next((t for t in read if not t.is_constant and len(t.order) == rank), None)
        readers = self._subgraph.consumers(result.value)
        if format == "NC1HWC0":
            order = (0, *range(2, rank), 1)
        elif format == "FRACTAL_NZ" and len(readers) == 1 and op_name(readers[0]) == "Transpose":
            axes = _permutation(readers[0])
            order = axes if axes[-1] == rank - 1 else order
        elif like is not None and name in _ANY_FORMAT and self._assigned[head].unit != "aicpu":
            format, order = like.format, like.order if name in _ANY_ORDER else order
        return dataclasses.replace(result, format=format, order=order)

    def _output(self, index: int, value: Value) -> None:
        """Put a result in the subgraph's output buffer, with a copy only if its type or layout needs one."""
        node = value.producer()
        assert node is not None
        dtype = dtype_of(value)
        if self._tensors.is_fixed(value):
            tensor = self._tensors.weight(value, self._held_type(value, node))
        else:
            tensor = self._tensors.as_format(self._tensors.held[value], "ND", node)
        storage = tensor.storage
        if tensor.dtype == dtype and tensor.is_plain and storage.place == "feature map":
            storage.place, storage.index = "output", index
        else:
            target = new_tensor(value, dtype, storage=Storage(value.name or "", "output", index))
            self._tensors.copy("Memcpy" if tensor.dtype == dtype else "Cast", tensor, target, node)


def _permutation(node: Node) -> Order:
    rank = info(node.outputs[0]).rank or 0
    return tuple(axis % rank for axis in attributes(node).get("perm") or reversed(range(rank)))
