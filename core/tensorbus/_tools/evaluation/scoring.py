"""Scores a sample's outputs against the baseline's and against its label."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorbus._config import Config
from tensorbus._data import Item, UserFunction, plain_label, text_label, text_lines
from tensorbus._graph import Array
from tensorbus._schema import setting_error
from tensorbus._tools.evaluation import detections, tasks
from tensorbus._tools.evaluation.differences import Difference
from tensorbus._tools.evaluation.records import Result
from tensorbus.errors import InputError, did_you_mean, name_list

Outputs = dict[str, Array]

ACCEPTANCE = "acceptance"
"""The task of a config that has a `score.threshold` and names no other."""

_YES = {"1", "true", "yes", "positive", "pos"}
_NO = {"0", "-1", "false", "no", "negative", "neg"}
_LONE_SCORE = "one number picks no class to set against a label. Set `score.threshold`, or give a `metric`."
_CLASSES = ("classes", tasks.PERHAPS_CLASSES)


class Scorer:
    """Turns an item's outputs into its `Result`. `makers` names the operator that makes each output."""

    def __init__(self, config: Config, classes: Sequence[str], makers: Mapping[str, str]) -> None:
        self._config = config
        self._settings = config.score
        self._makers = makers
        self._classes = {str(plain_label(name)): index for index, name in enumerate(classes)}
        self._positive = {str(plain_label(name)).lower() for name in config.score.positive}
        self._functions = {each: each.load() for each in (config.postprocess, config.metric) if each}
        self._alphabet: list[str] = []
        if config.score.alphabet:
            self._alphabet = [line.rstrip("\r\n") for line in text_lines(config.score.alphabet, None)]
        chosen = config.score.output
        if chosen and not config.postprocess and chosen not in makers:
            problem = f"the model has no output {chosen!r}, only {name_list(makers)}."
            raise setting_error(("score", "output"), problem + did_you_mean(chosen, makers))

    def result(
        self, item: Item, frames: Sequence[Outputs], reference: Sequence[Outputs], framed: bool
    ) -> Result:
        """Judge an item by the outputs of its frames, beside the baseline's. Raises `InputError`."""
        result = Result(item.index, item.name, item.label)
        result.outputs = _stacked(frames) if framed or len(frames) > 1 else frames[0]
        names, wanted = zip(*map(self._judged, reference), strict=True)
        got = wanted if reference is frames else [self._judged(outputs)[1] for outputs in frames]
        result.task = self._task(names[0], wanted[0], item.label is not None)
        if result.task == ACCEPTANCE or (result.task in _CLASSES and np.squeeze(wanted[0]).ndim <= 1):
            result.prediction, result.score = self._decide(got, result.task)
            decided = self._decide(wanted, result.task)[0]
            result.agrees = None if decided is None else decided == result.prediction
        elif result.task:
            self._measure(result, got, wanted)
        self._add_errors(result, frames, reference, names[0])
        return result

    def add_label_scores(self, result: Result, reference: Outputs) -> None:
        """Set a result against its label, and apply the user's metric. Raises `InputError`."""
        metric = self._config.metric
        if result.label is not None and result.task in ("tokens", "ctc"):
            result.correct = self._is_right_sequence(result.prediction, result.label)
        elif result.label is not None and result.task in (*_CLASSES, ACCEPTANCE) and not result.measures:
            result.correct = self._is_correct(result.prediction, result.label, result.task)
            if result.correct is False and result.task == "classes" and not metric:
                self._check_reachable(result.label, reference)
        elif result.label is not None and not metric and self._judged(reference)[1].size == 1:
            raise setting_error(["score"], _LONE_SCORE)
        if metric:
            value = self._call(metric, result.outputs, result.label)
            is_many = isinstance(value, Mapping)
            named = {f"metric.{key}": v for key, v in value.items()} if is_many else {"metric": value}
            try:
                result.metrics = {
                    key: float(np.asarray(v).item()) for key, v in named.items() if v is not None
                }
            except (TypeError, ValueError):
                raise setting_error(
                    ["metric"], f"expected a number or a dict of them, got {value!r:.60}"
                ) from None

    def _task(self, name: str, wanted: Array, is_labelled: bool) -> str:
        config = self._config
        if config.task == "classes" and wanted.dtype.kind == "f" and wanted.size == 1:
            if self._settings.threshold is None:
                raise setting_error(["task"], "one number picks no class. Set `score.threshold`.")
            return ACCEPTANCE
        if config.task:
            return "" if config.task == "values" else config.task
        if self._settings.threshold is not None:
            return ACCEPTANCE
        expects_classes = bool(self._classes or config.postprocess or (is_labelled and not config.metric))
        return tasks.inferred_task(name, wanted, self._makers.get(name, ""), expects_classes)

    def _measure(self, result: Result, got: Sequence[Array], wanted: Sequence[Array]) -> None:
        kind, settings = tasks.KINDS[result.task], self._settings
        matched = total = 0.0
        for ours, theirs in zip(got, wanted, strict=True):
            if theirs.dtype.kind not in "fiub":
                raise setting_error(["task"], f"{result.task} need an output of numbers. Set `score.output`.")
            is_comparable = ours.shape == theirs.shape or result.task == "detections"
            likeness = kind.measure(ours, theirs, settings) if is_comparable else tasks.Likeness(0, 1)
            matched, total = matched + likeness.matched, total + likeness.total
        result.measures = {kind.figure: [matched, total]}
        result.agrees = matched >= total * kind.least(settings)
        if result.task == "tokens":
            result.prediction = [int(index) for ours in got for index in tasks.choices(ours)]
        elif result.task == "ctc":
            path = [index for ours in got for index in tasks.ctc_decoded(ours, settings)]
            result.prediction = self._spelt(path) if self._alphabet else path

    def _spelt(self, path: Sequence[int]) -> str:
        """Turn CTC indices into text. The alphabet has no blank, and as in PaddleOCR a space follows it."""
        blank, letters = self._settings.blank, [*self._alphabet, " "]
        indices = (index - (0 <= blank < index) for index in path)
        return "".join(letters[i] if 0 <= i < len(letters) else "\N{REPLACEMENT CHARACTER}" for i in indices)

    def _add_errors(
        self, result: Result, frames: Sequence[Outputs], reference: Sequence[Outputs], judged: str
    ) -> None:
        sums: dict[str, Difference] = {}
        largest = 0.0
        for frame, (got, wanted) in enumerate(zip(frames, reference, strict=True)):
            for name, theirs in wanted.items():
                ours, task = got.get(name, np.empty(0)), result.task if name == judged else ""
                is_probability = self._makers.get(name) in ("Sigmoid", "HardSigmoid") or (
                    task in ("masks", ACCEPTANCE) and detections.are_probabilities(theirs)
                )
                whole = Difference.between(ours, theirs, is_probability)
                if theirs.dtype.kind in "fiub":
                    result.squared_error += whole.squared_error
                    result.squared_size += whole.squared_size
                parts = dict(self._parts(name, ours, theirs, task)) or {name: whole}
                result.judged += [part for part in parts if task and part not in result.judged]
                for part, difference in parts.items():
                    sums[part] = difference.plus(sums.get(part, Difference()))
                    if difference.error > largest:
                        largest, result.worst_frame = difference.error, frame
        result.errors = {part: list(difference) for part, difference in sums.items()}

    def _parts(self, name: str, ours: Array, theirs: Array, task: str) -> Iterator[tuple[str, Difference]]:
        """A detector's boxes and scores apart, since coordinates in the hundreds would hide the scores."""
        is_detector = task == "detections" and not self._config.postprocess
        if ours.shape == theirs.shape and (is_detector or detections.looks_like_detections(theirs)):
            layout = detections.layout_of(theirs, self._settings)
            got, wanted = detections.candidates(ours, layout), detections.candidates(theirs, layout)
            if layout != "yolov10":  # whose boxes change places with the slightest change of a score
                yield f"{name} (boxes)", Difference.between(got.corners, wanted.corners)
            yield f"{name} (scores)", Difference.between(got.raw_scores, wanted.raw_scores, True)

    def _check_reachable(self, label: Any, outputs: Outputs) -> None:
        """Refuse a label beyond the last score. Labels that count from 1 would only show as poor accuracy."""
        number = self._classes.get(str(label), label)
        if isinstance(number, int) and 1 < (count := self._judged(outputs)[1].size) <= number:
            advice = "Classes count from 0, unless `classes` lists the labels."
            raise InputError(f"its label is {label!r}, but there are only {count} scores. {advice}")

    def _decide(self, values: Sequence[Array], task: str) -> tuple[Any, float | None]:
        """An item's prediction and score: a detector's highest frame, or the mean of a classifier's."""
        threshold, index = self._settings.threshold, self._settings.index
        if any(not value.size for value in values) or values[0].dtype.kind == "O":
            return None, None
        if task == ACCEPTANCE and threshold is not None:
            try:
                scores = [v.max() if index is None else np.atleast_1d(v)[..., index].max() for v in values]
                score = float(np.max(scores))
            except (IndexError, TypeError, ValueError) as error:
                raise setting_error(["score"], f"cannot take a score from the output: {error}") from None
            return score >= threshold, score
        if values[0].dtype.kind != "f" and values[0].size == 1:
            return plain_label(values[-1]), None
        if values[0].dtype.kind not in "fiub" or len({value.shape for value in values}) > 1:
            return None, None
        mean = np.mean(values, axis=0).ravel() if len(values) > 1 else values[0].ravel()
        return (None if mean.size == 1 or np.isnan(mean).any() else int(mean.argmax())), None

    def _judged(self, outputs: Outputs) -> tuple[str, Array]:
        """The name and value of the output that holds the task's result."""
        made = self._call(self._config.postprocess, outputs) if self._config.postprocess else outputs
        name = next(iter(outputs), "")
        if isinstance(made, Mapping):
            name = self._settings.output or next(iter(made), "")
            if name not in made:
                raise setting_error(("score", "output"), f"there is no {name!r}, only {name_list(made)}.")
            made = made[name]
        try:
            return name, np.asarray(made)
        except ValueError:
            return name, np.empty(0)  # ragged, as boxes are: for the user's metric to judge

    def _is_right_sequence(self, prediction: Any, label: Any) -> bool | None:
        if isinstance(prediction, str):
            return bool(text_label(prediction) == label)
        if isinstance(label, list):
            return bool(prediction == label)
        if self._config.metric:
            return None
        problem = (
            "labels must be arrays of indices, or text with the task ctc and this file of its characters."
        )
        raise setting_error(("score", "alphabet"), problem)

    def _is_correct(self, prediction: Any, label: Any, task: str) -> bool | None:
        text = str(label).lower()
        if task == ACCEPTANCE:
            if not self._positive and text not in _YES | _NO:
                raise setting_error(
                    ["score"], f"cannot tell whether the label {label!r} should be accepted. Set `positive`."
                )
            return bool(prediction == (text in (self._positive or _YES)))
        if isinstance(prediction, str):
            return prediction == str(label)
        if isinstance(label, list) and sorted(map(str, map(plain_label, label))) == ["0"] * (
            len(label) - 1
        ) + ["1"]:
            label = label.index(1)
        elif str(label) in self._classes:
            label = self._classes[str(label)]
        if isinstance(label, int):
            return bool(prediction == label) if prediction is not None or not self._config.metric else None
        if self._config.metric:
            return None
        advice = did_you_mean(str(label), self._classes) if self._classes else " List the names in `classes`."
        raise InputError(f"its label {label!r:.40} is no class.{advice}")

    def _call(self, function: UserFunction, outputs: Outputs, *more: Any) -> Any:
        try:
            return self._functions[function]({name: array.copy() for name, array in outputs.items()}, *more)
        except Exception as error:
            raise function.blame(error) from error


def _stacked(frames: Sequence[Outputs]) -> Outputs:
    stacked = {}
    for name in frames[0]:
        arrays = [outputs[name] for outputs in frames]
        if len({array.shape for array in arrays}) == 1:
            stacked[name] = np.stack(arrays)
        else:
            stacked.update({f"{name}/{index}": array for index, array in enumerate(arrays)})
    return stacked
