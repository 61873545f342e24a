"""A program's calls and workspace as formulas of the shapes, so that a new shape only fills in numbers.

Each step is bound once with traced sizes, which gives its words and the guards under which they hold. A
`Template` joins one such binding of every step. If a guard fails for a new shape, as when a step picks
another kernel, only the steps that have that guard are bound again.
"""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from tensorbus.plugin import Array, Binding, ShapeFormulas, Traced, fork_safe_lock
from tensorbus_cpu._jit import runner
from tensorbus_cpu._jit.binder import Binder, NativeStep, NumpyStep, Opaque
from tensorbus_cpu._jit.kernel import ABSOLUTE, FIRST_ARRAY, WORKSPACE, encode
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.rooms import Life, assign_rooms
from tensorbus_cpu._jit.tensors import Storage, Tensor, View

_VARIANTS_KEPT = 12  # of one step. After that it is bound with plain numbers, so that the table stays small.
_TEMPLATES_KEPT = 4
_ALIGNMENT = 64

Readable = View | Storage | None


class BoundStep:
    """The kernel calls of one step, for all shapes that meet its guards. Its numbers may be traced.

    Attributes:
        guards: under which it holds, or None if it holds for one shape alone.
        words: its calls' records. `starts` are their positions, and `cycles` their costs.
        addresses: the positions of the words that count from the start of a storage, with that storage.
        arrays: the constants whose addresses are among the words.
        sizes: the bytes of each storage in the workspace that it uses.
        views: the inputs and then the outputs of a NumPy kernel.
    """

    __slots__ = ("addresses", "arrays", "cycles", "guards", "sizes", "starts", "views", "words")

    def __init__(self) -> None:
        self.guards: Set[int] | None = None
        self.words: list[Any] = []
        self.starts: list[int] = []
        self.cycles: list[Any] = []
        self.addresses: list[tuple[int, Storage]] = []
        self.arrays: list[Storage] = []
        self.sizes: dict[Storage, Any] = {}
        self.views: list[Readable] = []


class Segment(NamedTuple):
    """Consecutive native steps, or one NumPy step.

    `bases` numbers the arrays that native calls use, by their slots. Bound steps hold those numbers, so it
    only grows.
    """

    steps: range
    bases: dict[int, int]


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A function that picks these positions of a sequence. `itemgetter` would give one item bare."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Column:
    """A list of numbers, some of them traced, that is evaluated to an array for each shape."""

    def __init__(self, items: Sequence[Any], dtype: type, may_be_traced: bool) -> None:
        positions = [at for at, item in enumerate(items) if type(item) is Traced] if may_be_traced else []
        entries = [items[position].index for position in positions]
        plain = list(items)
        for position in positions:
            plain[position] = 0
        distinct = {entry: order for order, entry in enumerate(set(entries))}
        self._plain: Array = np.array(plain, dtype)
        self._positions = np.array(positions, np.intp)
        self._pick = picker(list(distinct))
        self._choices = np.array([distinct[entry] for entry in entries], np.intp)

    def at(self, numbers: Sequence[Any]) -> Array:
        array = self._plain.copy()
        array[self._positions] = np.array(self._pick(numbers), array.dtype)[self._choices]
        return array


class SharedRooms:
    """The workspace's layout: a row of rooms, each shared by storages that are never alive together.

    Who shares is decided once. For any sizes, a room is then as large as its largest storage.
    """

    def __init__(self, steps: Sequence[BoundStep], numbers: Sequence[Any]) -> None:
        sizes: dict[Storage, Any] = {}
        first: dict[Storage, int] = {}
        last: dict[Storage, int] = {}
        for index, step in enumerate(steps):
            sizes.update(step.sizes)
            for storage in step.sizes:
                first.setdefault(storage, index)
                last[storage] = index
        storages = list(sizes)
        self._sizes = Column(list(sizes.values()), np.float64, bool(numbers))
        sized = zip(storages, self._sizes.at(numbers).tolist(), strict=True)
        chosen = assign_rooms([Life(first[storage], last[storage] + 1, size) for storage, size in sized])
        self.room_of = dict(zip(storages, chosen, strict=True))
        self.count = len(set(chosen))
        rooms = np.array(chosen, np.intp)
        self._by_room = np.argsort(rooms)
        self._firsts = np.searchsorted(rooms[self._by_room], np.arange(self.count))

    def offsets(self, numbers: Sequence[Any]) -> list[int]:
        """Where each room starts, and then where the last ends."""
        largest = np.maximum.reduceat(self._sizes.at(numbers)[self._by_room], self._firsts).tolist()
        return [0, *itertools.accumulate(-(-int(size) // _ALIGNMENT) * _ALIGNMENT for size in largest)]


class Template:
    """A whole program's calls and workspace, made of one `BoundStep` for each step.

    Attributes:
        first_calls: for each step the number of its first call, and then the number of calls.
        starts: for each call the position of its record, and then the number of words.
        tables: for each segment, the position of its table of slots among the words.
        contents: the storages whose contents follow from shapes.
    """

    def __init__(self, steps: list[BoundStep], segments: Sequence[Segment], numbers: Sequence[Any]) -> None:
        self.steps = steps
        self.rooms = SharedRooms(steps, numbers)
        self.guards = list(set[int]().union(*(step.guards or () for step in steps)))
        self._pick_guards = picker(self.guards)
        self.is_general = all(step.guards is not None for step in steps)
        self.first_calls = [0, *itertools.accumulate(len(step.starts) for step in steps)]
        self.starts: list[int] = []
        words: list[Any] = []
        positions: list[int] = []
        storages: list[Storage] = []
        for step in steps:
            start = len(words)
            words += step.words
            self.starts += [start + position for position in step.starts]
            for position, storage in step.addresses:
                positions.append(start + position)
                storages.append(storage)
        self.records = np.array(self.starts, np.intp)
        self.starts.append(len(words))
        self.tables, self.slots = [], [list(segment.bases) for segment in segments]
        for slots in self.slots:
            self.tables.append(len(words))
            words += (len(slots), *slots)
        self.contents = list(dict.fromkeys(storage for storage in storages if storage.contents))
        base_of = self.rooms.room_of | {each: at for at, each in enumerate(self.contents, self.rooms.count)}
        self.cycles = Column([cost for step in steps for cost in step.cycles], np.float64, bool(numbers))
        self._words = Column(words, np.int64, bool(numbers))
        self._positions = np.array(positions, np.intp)
        self._bases = np.array([base_of[storage] for storage in storages], np.intp)

    def holds(self, numbers: Sequence[Any]) -> bool:
        """Whether the template is valid for the shape that these numbers were evaluated for."""
        return self.is_general and all(self._pick_guards(numbers))

    def words(self, numbers: Sequence[Any], offsets: Sequence[int], contents: Iterable[Array]) -> Array:
        """The encoded calls for one shape, with their addresses filled in."""
        bases = np.array([*offsets[:-1], *(array.ctypes.data for array in contents)], np.int64)
        words = self._words.at(numbers)
        words[self._positions] += bases[self._bases]
        return words


class _Recordings(NamedTuple):
    """What has been traced with one table of formulas: each step's variants, and the latest templates."""

    variants: list[list[BoundStep]]
    templates: list[Template]


class TemplateMaker:
    """Finds or makes the template for a binding."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._lock = fork_safe_lock()
        self._recordings = weakref.WeakKeyDictionary[object, _Recordings]()
        self.segments: list[Segment] = []
        for kind, group in itertools.groupby(range(len(program.steps)), lambda at: type(program.steps[at])):
            members = list(group)
            runs = [members] if kind is NativeStep else [[member] for member in members]
            self.segments += [Segment(range(run[0], run[-1] + 1), {}) for run in runs]
        self._segment_of = [segment for segment in self.segments for _ in segment.steps]

    def template(self, binding: Binding) -> Template:
        with self._lock:
            formulas, count = binding.formulas, len(self._program.steps)
            if formulas is None:
                return Template([self._bind(index, binding) for index in range(count)], self.segments, ())
            if formulas.table not in self._recordings:
                self._recordings[formulas.table] = _Recordings([[] for _ in range(count)], [])
            variants, templates = self._recordings[formulas.table]
            numbers = formulas.numbers()
            found = next((each for each in templates if each.holds(numbers)), None)
            if found is None:
                steps = self._steps(binding, formulas, variants, templates[0] if templates else None)
                found = Template(steps, self.segments, formulas.numbers())
            others = [each for each in templates if each is not found and each.is_general]
            templates[:] = [found, *others[: _TEMPLATES_KEPT - 1]]
            return found

    def _steps(
        self,
        binding: Binding,
        formulas: ShapeFormulas,
        variants: list[list[BoundStep]],
        latest: Template | None,
    ) -> list[BoundStep]:
        numbers = formulas.numbers()
        failed = {guard for guard in latest.guards if not numbers[guard]} if latest else set()
        steps = []
        for index, known in enumerate(variants):
            step = latest.steps[index] if latest else None
            if step is None or step.guards is None or not failed.isdisjoint(step.guards):
                step = next((each for each in known if all(numbers[at] for at in each.guards or ())), None)
            if step is None and len(known) < _VARIANTS_KEPT:
                step, guards = formulas.record(lambda traced: self._bind(index, traced))  # noqa: B023
                step.guards = guards
                known.append(step)
            steps.append(step or self._bind(index, binding))
        return steps

    def _bind(self, index: int, binding: Binding) -> BoundStep:
        step, bound, binder = self._program.steps[index], BoundStep(), Binder(binding)
        bound.sizes = binder.sizes
        if isinstance(step, NumpyStep):
            bound.views = [_readable(binder, each) for each in (*step.inputs, *step.outputs)]
            return bound
        words, bases = bound.words, self._segment_of[index].bases

        def locate(view: View, position: int) -> tuple[int, int]:
            storage = view.storage
            offset = view.offset * view.dtype.itemsize
            if storage.slot is not None:
                return bases.setdefault(storage.slot, FIRST_ARRAY + len(bases)), offset
            if storage.array is not None:
                bound.arrays.append(storage)
                return ABSOLUTE, storage.address + offset
            bound.addresses.append((len(words) + runner.ARGUMENTS + position, storage))
            return WORKSPACE if storage.contents is None else ABSOLUTE, offset

        for call in step.bind(binder):
            if call.items:
                arguments = encode(call.arguments, locate)
                bound.starts.append(len(words))
                bound.cycles.append(call.cycles)
                code = self._program.address(call.kernel)
                words += (runner.ARGUMENTS + len(arguments), code, call.items, 1, *arguments)
        return bound


def _readable(binder: Binder, source: Tensor | Opaque | None) -> Readable:
    if source is None:
        return None
    return source.storage if isinstance(source, Opaque) else binder.view(source)
