"""Counts the bytes and the multiplications of each task, as input for the cost model."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tensorbus.plugin import Binding, MatrixProduct, attributes, op_name
from tensorbus_ascend_sim._davinci.products import product_of
from tensorbus_ascend_sim._davinci.tasks import FRACTAL, HeldTensor, KernelTask, Op, Storage, TaskList
from tensorbus_ascend_sim._davinci.units import ARITHMETIC, ELEMENTWISE, MOVES, ROWS, Unit
from tensorbus_ascend_sim._hardware.aipp import AIPP

_PICTURE_CHANNELS = 4  # to which AIPP pads a pixel for the cube, in place of 16
_FEW_INSTRUCTIONS = frozenset(
    [
        "BatchNormalization",
        "HardSigmoid",
        "HardSwish",
        "LeakyRelu",
        "PRelu",
        "Reciprocal",
        "Shrink",
        "Sqrt",
        "ThresholdedRelu",
    ]
)
_FEW_PASSES = 3
_TRANSCENDENTAL = ELEMENTWISE - ARITHMETIC - _FEW_INSTRUCTIONS
_NORMALISING = frozenset(name for name in ROWS if not name.startswith("Reduce"))


@dataclass(frozen=True)
class Work:
    """The amounts of work in one task. Sizes are in bytes.

    Attributes:
        read, written: the feature maps that it reads and writes.
        border: how much of `read` is the subgraph's own inputs, which never start in L2.
        weights: the weights that it reads. `all_weights` are the subgraph's, which compete for L2.
        computed: what passes through the vector unit or the AI CPU, counted once for each instruction.
        transcendental: what passes through Sigmoid, Gelu and their like, which take many instructions.
        normalised: what passes through a softmax or a norm, which reduces each row several times.
        rearranged: what passes through a transpose or a change of layout.
        ragged: what moves to or from fractals that it does not fill, so in small pieces.
        launches: 1, or 0 for a task that is fused into another.
        starts_run: it is the first of its task list.
    """

    unit: Unit
    read: int = 0
    written: int = 0
    border: int = 0
    weights: int = 0
    all_weights: int = 0
    computed: int = 0
    transcendental: int = 0
    normalised: int = 0
    rearranged: int = 0
    ragged: int = 0
    product: MatrixProduct | None = None
    is_int8: bool = False
    launches: int = 1
    starts_run: bool = False


def work_of(task_list: TaskList, binding: Binding) -> list[Work]:
    """The `Work` of each task, for one set of shapes."""
    accounts = _Accounts(task_list, binding)
    return [accounts.work(task, starts_run=not index) for index, task in enumerate(task_list.tasks)]


class _Accounts:
    """Counts each task's work, given which other tasks read its results."""

    def __init__(self, task_list: TaskList, binding: Binding) -> None:
        self._binding = binding
        self._all_weights = task_list.weight_size
        self._readers: dict[Storage, list[KernelTask]] = defaultdict(list)
        for task in task_list.tasks:
            for tensor in task.inputs:
                self._readers[_storage(tensor)].append(task)
        self._riders: set[KernelTask] = set()
        self._pictures: set[Storage] = set()
        for task in task_list.tasks:
            if _name(task) == AIPP:
                self._follow_picture(task)

    def work(self, task: KernelTask, starts_run: bool) -> Work:
        if task in self._riders:
            return Work(task.unit, launches=0, starts_run=starts_run)
        ops, name = [op for op in task.ops if not op.converts], _name(task)
        maps = [tensor for tensor in task.inputs if not tensor.is_constant and not task.is_epilogue]
        read, written = self._bytes(maps), self._bytes(filter(self._is_stored, task.outputs))
        weights = self._bytes(tensor for tensor in task.inputs if tensor.is_constant)
        border = self._bytes(t for t in maps if _storage(t).place == "input" or _storage(t) in self._pictures)
        if name.startswith(("Gather", "Slice")):  # they read only what they give
            weights, read, border = min(weights, written), min(read, written), min(border, written)
        products = {
            op: each for op in ops if not task.is_custom and (each := product_of(op.node, self._binding))
        }
        product = next(iter(products.values()), None)
        if product is not None and maps and _storage(maps[0]) in self._pictures:
            product = product._replace(depth=_PICTURE_CHANNELS * product.taps, taps=1)
        passed = Counter[str]()
        for op in ops:
            if op not in products and not (task.is_int8 and op.as_declared):
                passed[op_name(op.node)] += self._vector_bytes(op)
        transcendental = sum(passed[each] for each in _TRANSCENDENTAL)
        normalised = sum(passed[each] for each in _NORMALISING)
        rearranged = max(read, written) if name in ("TransData", "Transpose") else 0
        return Work(
            task.unit,
            read,
            written,
            border,
            weights,
            self._all_weights,
            computed=passed.total() - transcendental - normalised if ops or rearranged else written,
            transcendental=transcendental,
            normalised=normalised,
            rearranged=rearranged,
            ragged=max(read, written) if self._is_ragged(task, name) else 0,
            product=product,
            is_int8=task.is_int8,
            launches=0 if task.is_epilogue else 1,
            starts_run=starts_run,
        )

    def _follow_picture(self, aipp: KernelTask) -> None:
        """Mark an AIPP task as free if it feeds only convolutions, which then read the picture's bytes."""
        chain = [aipp]
        while len(readers := self._readers[_storage(chain[-1].outputs[0])]) == 1:
            if _name(readers[0]) not in ("TransData", "QuantizeLinear"):
                break
            chain.append(readers[0])
        if readers and all(each.unit == "cube" and _name(each) == "Conv" for each in readers):
            self._riders.update(chain)
            self._pictures.add(_storage(chain[-1].outputs[0]))

    def _is_stored(self, result: HeldTensor) -> bool:
        """Whether a result is written to memory. It is not if all its readers quantise it in the core."""
        readers = self._readers[_storage(result)]
        return not readers or not all(each.is_epilogue for each in readers)

    def _is_ragged(self, task: KernelTask, name: str) -> bool:
        """Whether a Concat or TransData moves parts that do not fill their fractals."""
        shape = self._binding.shape
        if name == "Concat" and attributes(task.nodes[0])["axis"] == 1:
            parts = task.inputs
            return any(t.format == "NC1HWC0" for t in parts) and any(
                shape(t.value)[1] % FRACTAL for t in parts[:-1]
            )
        matrices = [tensor for tensor in (*task.inputs, *task.outputs) if tensor.format == "FRACTAL_NZ"]
        return name == "TransData" and any(side % FRACTAL for t in matrices for side in shape(t.value)[-2:])

    def _bytes(self, tensors: Iterable[HeldTensor]) -> int:
        return sum(
            math.prod(shape) if _storage(tensor) in self._pictures else tensor.chip_bytes(shape)
            for tensor in tensors
            for shape in [self._binding.shape(tensor.value)]
        )

    def _vector_bytes(self, op: Op) -> int:
        """The bytes of its largest tensor, once for each instruction that passes over them."""
        name, window = op_name(op.node), attributes(op.node).get("kernel_shape")
        tensors = op.outputs if name in MOVES or window else (*op.outputs, *filter(None, op.inputs[:1]))
        nbytes = max(math.prod(self._binding.shape(each.value)) * each.dtype.itemsize for each in tensors)
        return nbytes * int(math.prod(window) if window else _FEW_PASSES if name in _FEW_INSTRUCTIONS else 1)


def _storage(tensor: HeldTensor) -> Storage:
    return tensor.copy or tensor.storage


def _name(task: KernelTask) -> str:
    """The task's first operator, or the kind of conversion that it is."""
    return op_name(task.nodes[0]) if task.ops and not task.ops[0].converts else task.label
