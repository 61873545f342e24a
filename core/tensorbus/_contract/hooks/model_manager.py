"""Model-manager hooks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tensorbus._contract.front_end import FrontEnd
from tensorbus._contract.hooks import hookspec

if TYPE_CHECKING:
    from tensorbus._graph import Array


@hookspec
def tensorbus_front_ends() -> Iterable[FrontEnd]:
    """Return a `FrontEnd` for each model format that the plugin reads."""


@hookspec
def tensorbus_model_loaded(model_id: int, model: Any) -> None:
    """Called when the model manager has loaded a model. `model` is a `tensorbus.Model`."""


@hookspec
def tensorbus_request_done(
    model_id: int, index: int, error: Exception | None, outputs: Mapping[str, Array] | None
) -> None:
    """Called when a request to the model manager has finished, with `outputs` or with an `error`."""


@hookspec
def tensorbus_model_unloaded(model_id: int) -> None:
    """Called when the model manager has unloaded a model, and its memory is free."""


@hookspec(firstresult=True)
def tensorbus_handle_command(command: str, arguments: Mapping[str, str]) -> Any:
    """Answer a command to the model manager, or return None to pass. The first result counts."""
