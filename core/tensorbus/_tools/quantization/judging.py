"""Checks a model file against the budget on the held-out samples, and times models."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

from tensorbus._config import TIMES, Expectation, Settings
from tensorbus._config.names import Location
from tensorbus._data import Sample
from tensorbus._model import Model
from tensorbus._schema import setting_error
from tensorbus._tools.evaluation import Progress, Row, grades, score_samples, verdicts
from tensorbus._tools.quantization.samples import Selection

_NOT_ACCURACY = ("memory", "offloaded", "skipped", *TIMES)
_TURNS = 6
_TURN_SECONDS = 0.1


class Judge:
    """Runs model files on the config's devices, and checks their figures against the budget.

    `name` is that of the config's row, and `baseline` is the float model to compare with.
    """

    def __init__(
        self,
        name: str,
        settings: Settings,
        baseline: Path | str,
        judged: Selection,
        tolerance: float | None,
        progress: Progress,
    ) -> None:
        self._name, self._judged, self._tolerance, self._progress = name, judged, tolerance, progress
        self._expected = [each for each in settings.config.expect if each.concerns(name)]
        self._accuracy = [each for each in self._expected if each.figure not in _NOT_ACCURACY]
        self._settings = settings.replaced(
            baseline=Location(baseline), weights=None, dataset=judged.data and judged.data.settings
        )

    @property
    def has_budget(self) -> bool:
        return self._tolerance is not None or bool(self._accuracy)

    def settings_for(self, model: Path | str) -> Settings:
        """The settings that run this model file on the judged samples."""
        return self._settings.replaced(model=Location(model))

    def row(self, model: Path | str, activity: str) -> Row:
        """Run a model file on the judged samples. `activity` labels the progress bar."""
        judged = self._judged
        row = score_samples(activity, self.settings_for(model), judged.data, self._progress, judged.indices)
        row.name = self._name
        return row

    def check_measurable(self, row: Row) -> None:
        """Raise `ConfigError` for a bound on a figure that even the float model's row lacks."""
        for bound in self._accuracy:
            if bound.figure not in row.figures:
                with self._settings.located():
                    raise setting_error(bound.path, verdicts([row], [bound])[0].found)

    def missed(self, row: Row, *, only_accuracy: bool = False) -> list[str]:
        """A sentence for each bound that is not met. Only those on accuracy can be met by doing less."""
        bounds: Sequence[Expectation] = self._accuracy if only_accuracy else self._expected
        found = [f"expected {v.check}, got {v.found}" for v in verdicts([row], bounds) if not v.passed]
        if self._tolerance is not None and not row.worst_error <= self._tolerance:
            found.insert(0, f"the worst sample's error is {row.worst_error:.3g}, over {self._tolerance:g}")
        return found

    def failure(self, row: Row) -> str | None:
        """Why `tensorbus run` would fail the row, if no budget says what is good enough."""
        (grade,) = grades([row], self._settings.config)
        return grade.reasons[0] if grade.status == "fail" and not self.has_budget else None


def least_times(models: Sequence[Model], request: Sample) -> list[float]:
    """The time of one run of each model, in its quickest turn.

    They take turns, so a busy spell of the machine hits all alike. A turn is many runs long, since on a busy
    machine a single short run can slip between interruptions that a long one cannot.
    """
    turns = [[_turn(model, request) for model in models] for _ in range(_TURNS)]
    return [min(times) for times in zip(*turns, strict=True)]


def _turn(model: Model, request: Sample) -> float:
    inputs = {spec.name: request[spec.name] for spec in model.inputs}
    runs, spent = 0, 0.0
    while spent < _TURN_SECONDS:
        model.state.reset()
        start = time.perf_counter()
        model.run(inputs)
        runs, spent = runs + 1, spent + time.perf_counter() - start
    return spent / runs
