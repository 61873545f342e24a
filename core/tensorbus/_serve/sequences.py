"""A stateful model's open sequences."""

from __future__ import annotations

import time

from tensorbus._config import ServeSettings
from tensorbus._model import Model, State
from tensorbus._serve.protocol import Inference
from tensorbus.errors import InputError, QueueFullError

_LONGEST_ID = 256


class Sequences:
    """Keeps a `State` for each open sequence, and drops those that have been idle for too long."""

    def __init__(self, model: Model, settings: ServeSettings) -> None:
        self._model = model
        self._settings = settings
        self._open: dict[int | str, tuple[State, float]] = {}  # the longest unused first

    def state_for(self, request: Inference) -> State:
        """The state that a request runs on. This opens or ends its sequence, if the request says so."""
        key = request.sequence_id
        if key is None:
            raise InputError(
                f"model {self._model.name!r} has state, so a request needs the parameter 'sequence_id'"
            )
        if len(str(key)) > _LONGEST_ID:
            raise InputError(f"a sequence_id has at most {_LONGEST_ID} characters")
        now = time.monotonic()
        while (
            self._open
            and now - self._open[oldest := next(iter(self._open))][1] > self._settings.sequence_idle_seconds
        ):
            del self._open[oldest]
        if key not in self._open:
            if not request.sequence_start:
                raise InputError(
                    f"sequence {key!r} is not open: it ended, timed out, or lacks 'sequence_start'"
                )
            if len(self._open) >= self._settings.max_sequences:
                raise QueueFullError(
                    f"model {self._model.name!r} already has {len(self._open)} open sequences"
                )
        previous = self._open.pop(key, None)
        state = previous[0] if previous and not request.sequence_start else self._model.new_state()
        if not request.sequence_end:
            self._open[key] = (state, now)
        return state
