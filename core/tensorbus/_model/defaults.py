"""Inputs that have a default, which a run may replace."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

from tensorbus._device import holding
from tensorbus._locks import fork_safe_lock
from tensorbus._tensors import TensorSpec

Variant = TypeVar("Variant")

_VARIANTS_KEPT = 8


class Defaults(Generic[Variant]):
    """The inputs that have defaults, and the variants of the model that take them.

    A default is compiled in as a constant, since exporters declare even weights this way. A run that replaces
    some therefore goes to a variant of the model, in which just those are inputs.
    """

    def __init__(
        self, specs: Sequence[TensorSpec], compile_variant: Callable[[frozenset[str]], Variant]
    ) -> None:
        self.specs = list(specs)
        self._names = frozenset(spec.name for spec in specs)
        self._compile = compile_variant
        self._variants: dict[frozenset[str], Variant] = {}
        self._lock = fork_safe_lock()

    def variant_for(self, inputs: object) -> Variant | None:
        """The variant for these inputs, compiled on first use, or None if they replace no default."""
        names = self._names.intersection(inputs) if isinstance(inputs, Mapping) else None
        if not names:
            return None
        return self._variants.get(names) or holding([self._lock], self._add, names)

    def variants(self) -> list[Variant]:
        return list(self._variants.values())

    def _add(self, names: frozenset[str]) -> Variant:
        if names not in self._variants:
            if len(self._variants) >= _VARIANTS_KEPT:
                del self._variants[next(iter(self._variants))]  # it closes once no run uses it
            self._variants[names] = self._compile(names)
        return self._variants[names]
