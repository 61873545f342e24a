"""What a stateful model remembers between the runs of one stream."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._contract import GrowingArray
from tensorbus._device import heap_of, is_lost, to_host
from tensorbus._graph import Array, StateTie, Symbol, info
from tensorbus._locks import fork_safe_lock
from tensorbus._schema import setting_error
from tensorbus._simplify.inference import typed_value
from tensorbus._tensors import TensorSpec, fitted, frozen, owned
from tensorbus.errors import DeviceLostError, InputError, InvalidParameterError, did_you_mean, name_list


@dataclass(frozen=True)
class Variable:
    """One piece of state: an input, and the output that gives its next value.

    If it `starts_empty`, its first value has length 0 along the axis on which it grows.
    """

    name: str
    input: ir.Value
    output: ir.Value
    initial: Array | None
    starts_empty: bool = False

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec.of(self.input)

    def detached(self) -> Variable:
        """A copy without references to the graph, so that it keeps no file mapped."""
        taken, given = (typed_value(value.name, info(value)) for value in (self.input, self.output))
        initial = None if self.initial is None else self.initial.copy()
        return replace(self, input=taken, output=given, initial=initial)

    def first_value(self, sizes: Mapping[str | None, int]) -> Array:
        """The value before the first run: zeros, unless the model has one.

        `sizes` are the lengths of the inputs' named dimensions, with the batch size under None.
        """
        if self.initial is not None:
            return frozen(self.initial)
        spec = self._emptied(sizes) if self.starts_empty else self.spec
        unnamed = [
            dim for dim in spec.shape or () if not isinstance(dim, int) and (dim is None or dim not in sizes)
        ]
        if spec.shape is None or len(unnamed) > 1 or (unnamed and self._has_named_batch(sizes)):
            raise InputError(
                f"the first shape of state {self.name!r} ({spec}) is not known: set it before a run"
            )
        shape = [dim if isinstance(dim, int) else sizes.get(dim, sizes.get(None, 1)) for dim in spec.shape]
        return np.zeros(shape, spec.dtype)

    def _emptied(self, sizes: Mapping[str | None, int]) -> TensorSpec:
        """The spec with the sizes that the output fixes, and 0 for the last open axis that it changes."""
        spec, taken, given = self.spec, info(self.input).shape, info(self.output).shape
        if spec.shape is None or taken is None:
            return spec
        if given is None or len(given) != len(taken):
            given = (Symbol(),) * len(taken)
        shape = [
            new if isinstance(new, int) and not isinstance(old, int) else old
            for old, new in zip(spec.shape, given, strict=True)
        ]
        unknown = [
            a for a, dim in enumerate(shape) if dim is None or (isinstance(dim, str) and dim not in sizes)
        ]
        first_is_batch = not self._has_named_batch(sizes)
        if growing := [
            axis for axis in unknown if taken[axis] != given[axis] and (axis or not first_is_batch)
        ]:
            shape[growing[-1]] = 0
        return replace(spec, shape=tuple(shape))

    def _has_named_batch(self, sizes: Mapping[str | None, int]) -> bool:
        return any(isinstance(dim, str) and dim in sizes for dim in self.spec.shape or ())


def variables(graph: ir.Graph, own: Sequence[StateTie], asked: Mapping[str, str]) -> list[Variable]:
    """The state of a graph, from the model's `own` ties and those that the user `asked` for."""
    inputs = {value.name or "": value for value in graph.inputs}
    outputs = {value.name or "": value for value in graph.outputs}
    named = {given: made for given, made in asked.items() if given in inputs or "*" not in given}
    ties = [*own, *(StateTie(given, given, made) for given, made in named.items())]
    free = [name for name in inputs if all(name != tie.input for tie in ties)]
    matched: dict[str, str] = {}
    for pattern in (pattern for pattern in asked if pattern not in named):
        matched = _expanded(pattern, asked[pattern], inputs) | matched
    matched = {name: matched[name] for name in free if name in matched}
    found = []
    for tie in (*ties, *(StateTie(given, given, made) for given, made in matched.items())):
        path = ("state", tie.name)
        for role, name, values in (("input", tie.input, inputs), ("output", tie.output, outputs)):
            if name not in values:
                problem = f"the model has no {role} {name!r}.{did_you_mean(name, values)}"
                raise setting_error(path, f"{problem} Its {role}s are {name_list(values, 10)}.")
        taken, given = TensorSpec.of(inputs[tie.input]), TensorSpec.of(outputs[tie.output])
        if taken.kind != "tensor" or (given.dtype is not None and given.dtype != taken.dtype):
            raise setting_error(path, f"output {tie.output!r} is {given}, but input {tie.input!r} is {taken}")
        found.append(
            Variable(tie.name, inputs[tie.input], outputs[tie.output], tie.initial, tie.input in matched)
        )
    return found


def _expanded(pattern: str, template: str, inputs: Collection[str]) -> dict[str, str]:
    """For each input that fits the pattern, the template with the same texts in place of its stars."""
    path, pieces = ("state", pattern), template.split("*")
    if pattern.count("*") != template.count("*"):
        raise setting_error(path, f"{pattern!r} and {template!r} must have the same number of *")
    expression = re.compile("(.*)".join(map(re.escape, pattern.split("*"))))
    outputs = {
        name: "".join(map(str.__add__, pieces, (*match.groups(), "")))
        for name in inputs
        if (match := expression.fullmatch(name))
    }
    if not outputs:
        raise setting_error(path, f"no input fits {pattern!r}. The model's are {name_list(inputs, 10)}.")
    return outputs


class State(Mapping[str, Array]):
    """The state of one stream of requests, by name. It stays on its device; reading gives a copy.

    Runs that share a state take turns, and one that fails leaves it as it was.
    """

    def __init__(self, tied: Sequence[Variable], collect: Callable[[], None]) -> None:
        self._variables = tied
        self._position = {variable.name: index for index, variable in enumerate(tied)}
        self._tensors: list[Any] = [None] * len(tied)
        self._collect = collect
        self._lock = fork_safe_lock()

    def __iter__(self) -> Iterator[str]:
        return iter(self._position)

    def __len__(self) -> int:
        return len(self._position)

    def __contains__(self, name: object) -> bool:
        return name in self._position

    def __getitem__(self, name: str) -> Array:
        index = self._index(name)
        with self._lock:
            tensor = self._present(index)
            return np.array(self._variables[index].first_value({}) if tensor is None else to_host(tensor))

    def __setitem__(self, name: str, value: Any) -> None:
        index = self._index(name)
        self._store(index, np.array(fitted(self._variables[index].spec, value, "state")))

    def reset(self, name: str | None = None) -> None:
        """Go back to the first value, for one name or for all."""
        for index in range(len(self)) if name is None else [self._index(name)]:
            self._store(index, None)

    def _present(self, index: int) -> Any:
        tensor = self._tensors[index]
        if is_lost(tensor):
            name = self._variables[index].name
            error = DeviceLostError(f"state {name!r} was lost with the device: set it again, or reset it")
            error.device = heap_of(tensor).device.label
            raise error
        return tensor

    def _store(self, index: int, tensor: Array | None) -> None:
        with self._lock:
            self._tensors[index] = tensor
        self._collect()

    def _index(self, name: str) -> int:
        if name not in self._position:
            known = name_list(self._position, 10) or "none"
            raise _UnknownState(
                f"no state is named {name!r}.{did_you_mean(str(name), self)} There is: {known}."
            )
        return self._position[name]

    def _advance(
        self,
        specs: Sequence[TensorSpec],
        inputs: list[Any],
        execute: Callable[[list[Any], int], Sequence[Any]],
    ) -> Sequence[Any]:
        """Run on the inputs and this state, keep the new state, and return the other outputs."""
        with self._lock:
            results = execute([*inputs, *self._current(specs, inputs)], len(self))
            split = len(results) - len(self)
            # The caller may change its inputs and outputs, so the state shares no array with them.
            taken = [*inputs, *results[:split]]
            self._tensors = [owned(tensor, taken) for tensor in results[split:]]
            outputs = [
                np.array(t) if type(t) is GrowingArray or any(t is kept for kept in self._tensors) else t
                for t in results[:split]
            ]
            del results
        self._collect()
        return outputs

    def _current(self, specs: Sequence[TensorSpec], inputs: list[Any]) -> list[Any]:
        if all([self._present(index) is not None for index in range(len(self))]):  # noqa: C419
            return self._tensors
        sizes: dict[str | None, int] = {}
        for spec, tensor in zip(specs, inputs, strict=True):
            for axis, dim in enumerate(spec.shape or () if isinstance(tensor, np.ndarray) else ()):
                if isinstance(dim, str):
                    sizes.setdefault(dim, tensor.shape[axis])
                if not isinstance(dim, int) and not axis:
                    sizes.setdefault(None, tensor.shape[0])
        pairs = zip(self._variables, self._tensors, strict=True)
        return [variable.first_value(sizes) if tensor is None else tensor for variable, tensor in pairs]


class _UnknownState(InvalidParameterError, KeyError):
    __str__ = Exception.__str__
