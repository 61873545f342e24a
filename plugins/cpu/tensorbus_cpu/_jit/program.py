"""A subgraph as a list of steps, and what lowerings use to build it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from tensorbus.plugin import Binding, DType, Node, Operation, Step, Subgraph, Value, constant, info, op_name
from tensorbus_cpu._jit.binder import Bind, NativeStep, NumpyStep, Opaque
from tensorbus_cpu._jit.engine import Engine
from tensorbus_cpu._jit.kernel import Kernel
from tensorbus_cpu._jit.kernels.expression import LOAD, Access, Expression, Source, Term
from tensorbus_cpu._jit.kernels.map import Map
from tensorbus_cpu._jit.llvm import F32, Type
from tensorbus_cpu._jit.tensors import BFLOAT16, FLOAT32, Order, Storage, Tensor, is_native, plain_order

AnyKernel = TypeVar("AnyKernel", bound=Kernel)


def raw_type(dtype: DType) -> Type:
    """A type that moves elements bit for bit."""
    return Type("u", 8 * dtype.itemsize)


class Program:
    """A subgraph's steps and the storage of its values, as lowerings build them up.

    Attributes:
        steps: in running order.
        fresh: the outputs that a launch allocates for native code to fill, by slot.
        postponed: values that are only stored if a step asks for them, each with what defines it then.
        growing: the outputs that are caches which grow in place, each with the position of its input.
        states: for each of the model's inputs that is state, the output that feeds it.
        inlined: values that a chain computes for itself, each with its elementwise node.
    """

    def __init__(self, subgraph: Subgraph, engine: Engine, states: Mapping[str, str]) -> None:
        self.states = states
        self.growing: dict[Value, int] = {}
        self.subgraph = subgraph
        self.target = engine.library.target
        self.weights = engine.weights
        self.winograd = engine.winograd
        self.bfloat16 = engine.bfloat16
        self.threads = engine.pool.threads if engine.pool else 1
        self.steps: list[NativeStep | NumpyStep] = []
        self.fresh: dict[int, Tensor] = {}
        self.postponed: dict[Value, Callable[[], None]] = {}
        self.inlined: dict[Value, Node] = {}
        self.slots = itertools.count()
        self._library = engine.library
        self._loaded: dict[int, tuple[Kernel, int]] = {}
        self._values: dict[Value, Tensor | Opaque] = {}
        self._copies: dict[tuple[Tensor, Order, DType], Tensor] = {}
        self._whole: dict[Storage, Value] = {}
        for value in subgraph.inputs:
            self._place(value, Storage(slot=next(self.slots)))
        for value in subgraph.parameters:
            self._place(value, Storage(contents=lambda binding, value=value: binding.value(value)))  # type: ignore[misc]

    def load(self, kernel: AnyKernel) -> AnyKernel:
        """Compile a kernel now, so that no bind has to."""
        shared = kernel.shared_by(self.threads)
        self._loaded[id(shared)] = (shared, self._library.address(kernel))
        return shared

    def address(self, kernel: Kernel) -> int:
        """The address of a kernel's code. Those from `load` are found by identity, since hashing is slow."""
        found = self._loaded.get(id(kernel))
        return self._library.address(kernel) if found is None else found[1]

    def factor_type(self, depth: int | None) -> DType:
        """The type of both sides of a product whose rows lie in runs of this length, if that is fixed."""
        return BFLOAT16 if self.bfloat16 and depth and depth % 2 == 0 else FLOAT32

    def step(self, label: str, nodes: Iterable[Node]) -> Callable[[Bind], None]:
        """Add a step: decorates the function that gives its calls for each set of shapes."""
        return lambda bind: self.steps.append(NativeStep(Step.of(label, nodes), bind))

    def tensor(self, value: Value | None) -> Tensor:
        """The tensor of a value, in whatever order it is stored."""
        assert value is not None
        found = self._lookup(value)
        assert isinstance(found, Tensor)
        return found

    def define(self, value: Value, order: Order | None = None) -> Tensor:
        """Make room for an output of a node."""
        self._place(value, Storage(), order)
        return self.tensor(value)

    def alias(self, value: Value, source: Tensor, order: Order) -> None:
        """Give an output of a node the bytes of another tensor."""
        self._place(value, source.storage, order)

    def arranged(self, tensor: Tensor, order: Order, node: Node | None, dtype: DType | None = None) -> Tensor:
        """The tensor in this order and type, copied for `node` if it must be."""
        dtype = tensor.dtype if dtype is None else dtype
        if tensor.lies_in(order) and dtype == tensor.dtype:
            return dataclasses.replace(tensor, order=order)
        key = (tensor, order, dtype)
        if key not in self._copies:
            self._copies[key] = self._copy(tensor, order, dtype, node)
        return self._copies[key]

    def copier(self, source: DType, target: DType, access: Access) -> Map:
        """The kernel that copies views, bit for bit or from one type of float to another."""
        read, written = (raw_type(source),) * 2 if source == target else (Type.of(source), Type.of(target))
        return self.load(Map(Expression((Term(LOAD, (0,)),), (Source(read, access),), written)))

    def joiner(self, formula: str, element: Type, count: int) -> Map:
        """The kernel that makes words, as products read them, from the elements of `count` dense rows."""
        terms = (*(Term(LOAD, (index,)) for index in range(count)), Term(formula, tuple(range(count))))
        return self.load(Map(Expression(terms, (Source(element, "contiguous"),) * count, F32)))

    def run_in_numpy(self, node: Node, operation: Operation) -> None:
        """Add a step that computes a node with its NumPy or reference kernel."""
        inputs = [None if value is None else self._lookup(value) for value in node.inputs]
        for value in node.outputs:
            storage = Storage(slot=next(self.slots))
            self._place(value, storage)
            self._whole[storage] = value
        outputs = [self._values[value] for value in node.outputs]
        self.steps.append(NumpyStep(Step.of(op_name(node), [node]), operation, inputs, outputs))

    def export(self, value: Value) -> Tensor | Opaque:
        """An output of the subgraph as an array of its own, which its producer fills directly if it can."""
        found = self._lookup(value)
        if isinstance(found, Opaque) or self._whole.get(found.storage) is value:
            return found
        order = plain_order(found.rank)
        if not (found.storage.in_workspace and found.lies_in(order)):
            found = self._copy(found, order, found.dtype, value.producer())
        found.storage.slot = next(self.slots)
        self.fresh[found.storage.slot] = found
        return found

    def _copy(self, source: Tensor, order: Order, dtype: DType, node: Node | None) -> Tensor:
        target = dataclasses.replace(source, storage=Storage(), order=order, dtype=dtype)
        axis = target.inner_axis
        kernel = self.copier(source.dtype, dtype, "contiguous" if source.inner_axis == axis else "strided")
        add = self.step("reorder", [node] if node is not None and node in self.subgraph else [])
        add(lambda binder: [kernel.call(binder.view(target), [binder.view(source)], axis)])
        return target

    def _lookup(self, value: Value) -> Tensor | Opaque:
        if value in self.postponed:
            self.postponed.pop(value)()
        if value not in self._values:
            array = constant(value)
            assert array is not None
            self._place(value, Storage(np.require(array, requirements="C")))
        return self._values[value]

    def _place(self, value: Value, storage: Storage, order: Order | None = None) -> None:
        found = info(value)
        if not is_native(found):
            self._values[value] = Opaque(storage)
            return
        shape = found.shape
        assert found.dtype is not None and shape is not None
        fixed = found.static_shape if found.is_static else None

        def sizes(binding: Binding) -> tuple[int, ...]:
            return binding.shape(value) if fixed is None else fixed

        order = plain_order(len(shape)) if order is None else order
        self._values[value] = Tensor(storage, found.dtype, shape, order, sizes)
