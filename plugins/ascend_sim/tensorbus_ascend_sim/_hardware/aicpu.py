"""A device's AI CPU: custom kernels, which are Python callables, and sessions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from tensorbus.plugin import fork_safe_lock
from tensorbus_ascend_sim._status import AscendParameterError, Status

AiCpuKernel: TypeAlias = Callable[..., Any]

LOAD_KERNELS = "batchLoadsoFrombuf"
DELETE_KERNELS = "deleteCustOp"


class AiCpu:
    """Custom kernels are registered for each context, which is a number. 0 is the default context.

    A kernel takes a node's inputs by position and its attributes by keyword, and returns an array or a
    tuple of them. A model takes the kernels of its `context` option when it is loaded, and keeps them.
    """

    def __init__(self) -> None:
        self._kernels: dict[int, dict[str, AiCpuKernel]] = {}
        self._sessions: set[int] = set()
        self._lock = fork_safe_lock()

    def register(self, operator: str, kernel: AiCpuKernel, context: int = 0) -> None:
        """Run an operator, named `Conv` or `domain.Name`, through `kernel`."""
        if not callable(kernel):
            raise AscendParameterError(
                f"the kernel for {operator} must be callable, not {kernel!r:.60}",
                Status.ACL_ERROR_INVALID_PARAM,
            )
        with self._lock:
            self._kernels.setdefault(context, {})[operator] = kernel

    def kernels(self, context: int = 0) -> dict[str, AiCpuKernel]:
        """A copy of a context's registry."""
        with self._lock:
            return dict(self._kernels.get(context, {}))

    def launch(self, command: str = LOAD_KERNELS, context: int = 0) -> dict[str, AiCpuKernel]:
        """Launch one of the AI CPU's own two kernels, and return the custom kernels that it acted on.

        `batchLoadsoFrombuf` loads a context's kernels for a model, and `deleteCustOp` forgets them.
        """
        if command == LOAD_KERNELS:
            return self.kernels(context)
        if command != DELETE_KERNELS:
            raise AscendParameterError(
                f"the AI CPU launches {LOAD_KERNELS} or {DELETE_KERNELS}, not {command!r}",
                Status.ACL_ERROR_GE_PARAM_INVALID,
            )
        with self._lock:
            return self._kernels.pop(context, {})

    @property
    def sessions(self) -> frozenset[int]:
        """One for each loaded model."""
        with self._lock:
            return frozenset(self._sessions)

    def create_session(self, session_id: int) -> None:
        with self._lock:
            self._sessions.add(session_id)

    def destroy_session(self, session_id: int) -> None:
        """Succeeds whether or not the session exists."""
        with self._lock:
            self._sessions.discard(session_id)
