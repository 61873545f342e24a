"""The keys of a config that run a data set, sweep over a matrix, and hold the results to expectations."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from tensorbus._config.names import DeviceList, Location
from tensorbus._data import DataSettings, UserFunction
from tensorbus._schema import KeyPath, mismatch, normal_key, parse_value, setting, setting_error
from tensorbus.errors import did_you_mean

MEASURES = ("cosine", "overlap", "tokens", "characters", "boxes")
TIMES = ("time", "estimated_time", "measured_time")
AT_LEAST = ("accuracy", "agreement", *MEASURES, "offloaded")
AT_MOST = ("false_accepts", "false_rejects", "error", "memory", *TIMES, "skipped")
CUSTOM = "metric"
TaskName = Literal["classes", "embeddings", "masks", "tokens", "ctc", "detections", "values"]

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt, "==": operator.eq}
_UNITS: dict[str, dict[str, float]] = {
    **{name: {"s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6} for name in TIMES},
    "memory": {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30},
    "skipped": {},
}
_BOUND = re.compile(r"(>=|<=|==|>|<)?\s*([-+]?[\d.]+(?:e[-+]?\d+)?)\s*(\S*)")


@dataclass(frozen=True)
class ScoreSettings:
    """The `score` key, which says how outputs become decisions."""

    output: str | None = setting("the output to judge; by default the first")
    threshold: float | None = setting("the score from which a sample is accepted, or a pixel or box counts")
    index: int | None = setting("the detector's class, among several scores")
    positive: tuple[str, ...] = setting(
        "the labels that should be accepted; by default 1, true, yes or positive", ()
    )
    match: float | None = setting("the task's measure from which a sample agrees", min=0, max=1)
    blank: int = setting("for ctc, the index of the blank; -1 is the last", 0)
    alphabet: Path | None = setting("for ctc, a file with a character on each line, less the blank")
    layout: Literal["yolov5", "yolov8", "yolov10"] | None = setting("of detections; by default, by the shape")
    iou: float = setting("the overlap from which two boxes are the same", 0.75, min=0, max=1)


@dataclass(frozen=True)
class Matrix:
    """The `matrix` key: the models, devices and options whose combinations make the rows of a sweep."""

    models: tuple[Location, ...] = setting("the models to try", ())
    devices: tuple[DeviceList, ...] = setting("the lists of devices to try", ())
    options: dict[str, dict[str, list[object]]] = setting("for each device's option, the values to try", dict)


@dataclass(frozen=True)
class Expectation:
    """A bound on one figure, for the rows whose name has all the words of `only`."""

    figure: str
    comparison: str
    bound: float
    only: tuple[str, ...]
    path: KeyPath

    def holds(self, value: float) -> bool:
        return bool(_COMPARISONS[self.comparison](value, self.bound))

    def concerns(self, row_name: str) -> bool:
        return set(_words(row_name)).issuperset(self.only)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,+=]+", text.lower())


class Expectations(tuple[Expectation, ...]):
    """The `expect` key: a mapping of figures to bounds, or a list of such mappings."""

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> Self:
        if isinstance(data, list):
            return cls(
                each for i, item in enumerate(data) for each in cls.parse_setting(item, (*path, i), base)
            )
        given = parse_value(dict[str, object], data, path)
        only = [value for key, value in given.items() if normal_key(key) == "only"]
        words = tuple(_words(" ".join(parse_value(list[str], only[0], (*path, "only"))))) if only else ()
        return cls(
            expectation
            for key, value in given.items()
            if normal_key(key) != "only"
            for expectation in _bounds(key, value, words, (*path, key))
        )

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        bound = {"type": ["number", "string", "object"]}
        keys = {**dict.fromkeys((*AT_LEAST, *AT_MOST), bound), "only": {"type": ["string", "array"]}}
        one = {"type": "object", "properties": keys, "patternProperties": {f"^{CUSTOM}": bound}}
        one["additionalProperties"] = False  # type: ignore[assignment]
        return {"anyOf": [one, {"type": "array", "items": one}]}


def _bounds(key: str, value: Any, only: tuple[str, ...], path: KeyPath) -> list[Expectation]:
    figure = key if key.partition(".")[0] == CUSTOM else normal_key(key)
    known = (*AT_LEAST, *AT_MOST, CUSTOM)
    if figure.partition(".")[0] not in known:
        advice = did_you_mean(figure, known) or f" There are: {', '.join(known)}."
        raise setting_error(path, f"there is no such figure.{advice}")
    if isinstance(value, Mapping):
        ends = parse_value(dict[Literal["min", "max"], str], value, path)
        texts = [f"{'>=' if end == 'min' else '<='} {bound}" for end, bound in ends.items()]
    else:
        texts = [parse_value(str, value, path)]
    usual = ">=" if figure in AT_LEAST else "<=" if figure in AT_MOST else None
    units = {"": 1, **_UNITS.get(figure, {"%": 0.01})}
    found = []
    for text in texts:
        match = _BOUND.fullmatch(text.strip().lower())
        if not match or match[3] not in units or not (match[1] or usual):
            raise mismatch(path, f"a bound such as '{usual or '>='} 0.5{[*units][-1]}'", value)
        # Rounded, so that 97.5% is exactly the 0.975 that 351 of 360 gives.
        bound = round(parse_value(float, match[2], path) * units[match[3]], 15)
        if bound > 1 and figure in (*AT_LEAST, "false_accepts", "false_rejects"):
            raise mismatch(path, "a share from 0 to 1, or a percentage with %", value)
        found.append(Expectation(figure, match[1] or usual or "", bound, only, path))
    return found


@dataclass(frozen=True)
class RaySettings:
    address: str | None = setting("a cluster; by default a local instance")
    workers: int | None = setting("by default, one for each core", min=1)


@dataclass(frozen=True, kw_only=True)
class EvaluationKeys:
    """The keys of a config that describe an evaluation over many samples or rows."""

    dataset: DataSettings | None = setting("many samples to run")
    preprocess: UserFunction | None = setting("file.py:function from a sample to the model's inputs")
    postprocess: UserFunction | None = setting(
        "file.py:function from a sample's outputs to its scores or its class"
    )
    metric: UserFunction | None = setting(
        "file.py:function from outputs and label to a number, or several by name"
    )
    task: TaskName | None = setting("what the output is, which decides how it is judged")
    baseline: Location | None = setting("the model to compare with; by default each row's own, on cpu")
    score: ScoreSettings = setting("how outputs become decisions", ScoreSettings)
    results: Path | None = setting("a folder for each sample's results, from which a killed run resumes")
    matrix: Matrix | None = setting("models, devices and options to sweep over")
    expect: Expectations = setting("bounds that make a pass or a fail", Expectations)
    junit: Path | None = setting("write the passes and fails as JUnit XML")
    engine: Literal["local", "ray"] = setting("what runs the samples", "local")
    ray: RaySettings = setting("for `engine: ray`", RaySettings)

    @property
    def is_evaluation(self) -> bool:
        return bool(self.dataset or self.matrix or self.expect or self.task or self.baseline)

    def bounds(self, *figures: str) -> bool:
        """Whether `expect` has a bound on any of these figures."""
        return any(each.figure in figures for each in self.expect)
