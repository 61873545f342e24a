"""What the tasks of one model share: generated code, packed weights and threads."""

from __future__ import annotations

from collections.abc import Mapping

from tensorbus.plugin import Operator
from tensorbus_cpu._jit.entry import entry_point
from tensorbus_cpu._jit.library import Library
from tensorbus_cpu._jit.threads import Pool
from tensorbus_cpu._jit.weights import Weights


class Engine:
    """The code library, packed weights, thread pool and options that one model's tasks share."""

    def __init__(
        self,
        library: Library,
        pool: Pool | None,
        operators: Mapping[str, Operator],
        *,
        winograd: bool,
        bfloat16: bool,
    ) -> None:
        self.winograd = winograd
        self.bfloat16 = bfloat16
        self.library = library
        self.pool = pool
        self.weights = Weights(operators)
        self.run_calls = entry_point(library)
