"""The steps of quantising a model, in order."""

from __future__ import annotations

import contextlib
import numbers
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tensorbus._config import Reporter, Settings, WithoutNotes, Workload
from tensorbus._graph import op_name
from tensorbus._placement import Pin
from tensorbus._runtime import Runtime
from tensorbus._tensors.files import save_arrays
from tensorbus._tools.evaluation import Progress, Row, main_variant, variants
from tensorbus._tools.quantization.destination import check_destination, folder_beside, move_into_place
from tensorbus._tools.quantization.encoding import Encoder, weight_format
from tensorbus._tools.quantization.judging import Judge, least_times
from tensorbus._tools.quantization.layers import RoundedResult, Site, WeightedLayer
from tensorbus._tools.quantization.outcome import FloatLayer, Quantization
from tensorbus._tools.quantization.preparation import CalibratedModel
from tensorbus._tools.quantization.samples import Requests, Selection, divide
from tensorbus._tools.quantization.search import Trial, search, site_costs
from tensorbus._tools.quantization.sensitivity import site_errors
from tensorbus._tools.quantization.writer import save_model
from tensorbus.errors import InputError, InvalidParameterError, ModelError, TensorbusWarning

# These belong to `tensorbus run`. Trials must neither write to them nor be disturbed by them.
_UNUSED_KEYS: dict[str, Any] = {
    **dict.fromkeys(("matrix", "results", "junit", "dump", "profile", "report", "output")),
    "faults": (),
}


class _Unseen:
    """A `Reporter` and a `Progress` that show nothing."""

    def note(self, message: str) -> None:
        pass

    def working(self, activity: str) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def counting(
        self, name: str, total: int, done: int
    ) -> contextlib.AbstractContextManager[Callable[[], None]]:
        return contextlib.nullcontext(lambda: None)


def quantize(
    model: str | os.PathLike[str] | bytes | onnx.ModelProto,
    output: str | os.PathLike[str],
    calibration: Any = None,
    *,
    tolerance: float | None = None,
    weights: str = "int8",
    **settings: Any,
) -> Quantization:
    """Write a quantised ONNX model, and say what was got.

    If the budget cannot be met, it warns and writes nothing, and the result's `missed` says why.

    Args:
        model: a model or a config, as for `tensorbus quantize`; or an ONNX model in memory.
        output: the file to write.
        calibration: a data set as in a config; a mapping with an array of samples for each input; or a list
            with the inputs of each sample.
        tolerance: the largest error of any output on any judged sample.
        weights: `int8`, or `int4` to quantise the weights alone.
        settings: any keys of a config, such as `devices`, `task` and `expect`.
    """
    with tempfile.TemporaryDirectory(prefix="tensorbus-") as folder:
        if isinstance(model, bytes | onnx.ModelProto):
            content, model = model, Path(folder, "model.onnx")
            model.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
        calibration = _as_data_set(calibration, Path(folder))
        given, unseen = Settings.read(os.fspath(model), settings), _Unseen()
        result = quantize_settings(given, Path(output), calibration, tolerance, weights, unseen, unseen)
    if result.missed:
        message = f"{output} was not written, since the budget cannot be met: {'; '.join(result.missed)}"
        warnings.warn(message, TensorbusWarning, stacklevel=2)
    return result


def _as_data_set(calibration: Any, folder: Path) -> Any:
    """Save samples that are given as arrays in `folder`, and give their path. All else stays as it is."""

    def has_arrays(given: Any) -> bool:
        values = given.values() if isinstance(given, Mapping) else [given]
        return any(isinstance(value, np.ndarray) for value in values)

    def save(path: Path, given: Any) -> Path:
        arrays = given if isinstance(given, Mapping) else {"samples": given}
        save_arrays(path, {name: np.asarray(array) for name, array in arrays.items()})
        return path

    if isinstance(calibration, list | tuple) and any(map(has_arrays, calibration)):
        (samples := folder / "samples").mkdir()
        for index, sample in enumerate(calibration):
            save(samples / f"{index}.npz", sample)
        return samples
    return save(folder / "calibration.npz", calibration) if has_arrays(calibration) else calibration


def quantize_settings(
    settings: Settings,
    output: Path,
    calibration: object,
    tolerance: float | None,
    weights: str,
    reporter: Reporter,
    progress: Progress,
) -> Quantization:
    """Quantise the model of a config. Of a sweep, it takes the row that `compare --fix` would start from."""
    number_format = weight_format(weights)
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
        raise InvalidParameterError(f"tolerance: expected a number of at least 0, but got {tolerance!r}.")
    with settings.located():
        rows = variants(settings)
    configs = [row.config for _, row in rows]
    check_destination(output, configs)
    name, settings = rows[main_variant(settings, rows)]
    if len(rows) > 1:
        reporter.note(f"judging the row {name}; --device and --option pick another")
    settings = settings.replaced(**_UNUSED_KEYS)
    with Runtime() as runtime, folder_beside(output) as folder:
        workload = Workload(runtime, settings, WithoutNotes(reporter))
        prepared = CalibratedModel(workload, number_format)
        with _without_warnings():
            is_stateful = bool(workload.model.state)
        calibrated, judged = divide(settings, calibration, is_stateful)
        original = _float_file(prepared, settings, folder)
        states = {tie.input: tie.output for tie in prepared.source.states}
        if states:
            reporter.note("ONNX has no state, so the model's variables become inputs and outputs")
        settings = settings.replaced(state=states | settings.config.state, pin=_kept_pins(prepared, settings))
        judge = Judge(name, settings, settings.config.baseline or original, judged, tolerance, progress)
        _check_samples(calibrated, judged, judge.has_budget, needs_ranges=number_format.scaling != "block")
        requests = Requests(calibrated, workload)
        if calibrated.data:
            requests.check()
        held_out = Requests(judged, workload) if judged.data else None
        timed = held_out.last() if held_out else next(iter(requests))
        float_row = judge.row(original, "The float model")
        judge.check_measurable(float_row)
        prepared.calibrate(requests, progress)

        trials = _Trials(prepared, judge, folder / output.name, progress)
        best = trials.best(requests, None if is_stateful else held_out)
        files = trials.write(best.left)
        _check_file(files[-1])
        for warning in dict.fromkeys(
            [*(calibrated.data.notes if calibrated.data else ()), *best.row.warnings]
        ):
            warnings.warn(warning, TensorbusWarning, stacklevel=2)
        if judged.data and (failure := judge.failure(best.row)):
            advice = "Give a tolerance, and the layers that cost most stay in float"
            warnings.warn(f"with everything quantised, {failure}. {advice}.", TensorbusWarning, stacklevel=2)
        _warn_if_off_device(float_row, best.row)
        # A simulator's measured time means nothing, even if only one of the two models runs there.
        estimated = float_row.estimated or best.row.estimated
        if estimated:
            times = [row.time_parts["device"] + row.time_parts["host"] for row in (float_row, best.row)]
        else:
            with Runtime() as own, reporter.working("Timing both models"), _without_warnings():
                made = Workload(own, judge.settings_for(files[-1]), WithoutNotes(reporter)).model
                times = least_times([workload.model, made], timed)

        missed = judge.missed(best.row)
        if missed and (anyway := judge.missed(float_row, only_accuracy=True)):
            missed.append(f"the float model misses it too: {anyway[0]}")
        kept = [site for site in prepared.sites if isinstance(site, WeightedLayer) and site not in best.left]
        share = sum(prepared.work[layer.node] for layer in kept) / (sum(prepared.work.values()) or 1)
        result = Quantization(
            path=None if missed else output,
            missed=missed,
            weights=str(number_format),
            opset=trials.opset,
            float_size=_size(prepared),
            size=sum(file.stat().st_size for file in files),
            quantized_share=share,
            integer_share=share if trials.encoder.rounds_activations else 0.0,
            figures=best.row.figures,
            float_figures=float_row.figures,
            worst_error=best.row.worst_error,
            calibrated_on=len(calibrated) if calibrated.data else 0,
            judged_on=best.row.samples,
            devices=best.row.chips,
            float_seconds=times[0],
            seconds=times[1],
            estimated=estimated,
            float_layers=_float_layers(prepared, best.left, trials.errors),
        )
        if not missed:
            move_into_place(files, output, configs)
    return result


def _without_warnings() -> contextlib.AbstractContextManager[object]:
    """For loads outside the trials. The devices' warnings are given once, from the best trial's row."""
    return warnings.catch_warnings(action="ignore", category=TensorbusWarning)


def _warn_if_off_device(before: Row, after: Row) -> None:
    shares = [row.figures["offloaded"] for row in (before, after)]
    if shares[1] < shares[0] / 2:
        message = (
            f"{after.chips} runs {shares[1]:.0%} of the quantised model's arithmetic, against "
            f"{shares[0]:.0%} of the float one's. `tensorbus explain` says what it refuses"
        )
        warnings.warn(message, TensorbusWarning, stacklevel=3)


class _Trials:
    """Writes each candidate model to one scratch file, and has the judge run it."""

    def __init__(self, prepared: CalibratedModel, judge: Judge, path: Path, progress: Progress) -> None:
        self.encoder: Encoder = prepared.encoders[0]
        self.errors: dict[Site, float] = {}
        self.opset = 0
        self._prepared, self._judge, self._path, self._progress = prepared, judge, path, progress
        self._count = 0

    def best(self, requests: Requests, held_out: Requests | None) -> Trial:
        """Quantise everything with each encoder, and go on with the best until the budget is met.

        `held_out` has the judged samples, if they can be run out of their order.
        """
        firsts = {}
        for self.encoder in self._prepared.encoders:  # noqa: B020
            firsts[self.encoder] = self._attempt(frozenset())
        self.encoder = min(
            firsts, key=lambda each: (bool(firsts[each].missed), firsts[each].row.figures["error"])
        )
        first = firsts[self.encoder]
        if not first.missed:
            return first
        self._progress.note(
            f"with everything quantised, {first.missed[0]}; looking for layers to leave in float"
        )
        worst = (
            request
            for sample in first.row.worst_samples
            for request in (held_out.at(sample.index, sample.frame) if held_out else ())
        )
        self.errors = site_errors(self._prepared, self.encoder, requests, worst, self._progress)
        return search(first, self.errors, site_costs(self._prepared), self._attempt)

    def write(self, left: frozenset[Site]) -> list[Path]:
        model = self._prepared.writer(
            self.encoder, [s for s in self._prepared.sites if s not in left]
        ).model()
        self.opset = model.opset_imports[""]
        for old in self._path.parent.glob("*"):  # a file that is still mapped must not be written over
            if old.is_file():
                old.unlink()
        return save_model(model, self._path)

    def _attempt(self, left: frozenset[Site]) -> Trial:
        self._count += 1
        row = self._judge.row(self.write(left)[-1], f"Trial {self._count}")
        return Trial(left, row, self._judge.missed(row, only_accuracy=True))


def _float_file(prepared: CalibratedModel, settings: Settings, folder: Path) -> Path | str:
    """The float model as one file that takes the same inputs and options as the quantised ones."""
    if not (settings.config.weights or prepared.source.states or prepared.source.devices):
        return str(settings.config.model)
    path = Path(tempfile.mkdtemp(dir=folder), "float.onnx")
    return save_model(prepared.writer().model(), path)[-1]


def _kept_pins(prepared: CalibratedModel, settings: Settings) -> dict[str, Pin]:
    """The config's pins, less the nodes and operators that were folded away, which no trial could match."""
    before, after = (
        {name for node in graph.all_nodes() for name in (node.name, op_name(node))}
        for graph in (prepared.source.model.graph, prepared.graph)
    )
    gone = before - after
    return {
        device: Pin(*(tuple(name for name in names if name not in gone) for names in (pin.nodes, pin.ops)))
        for device, pin in settings.config.pin.items()
    }


def _check_samples(calibrated: Selection, judged: Selection, has_budget: bool, *, needs_ranges: bool) -> None:
    if calibrated.data is None:
        if has_budget or needs_ranges:
            purpose = "to take ranges from" if needs_ranges else "to judge the budget on"
            raise InputError(
                f"there are no samples {purpose}. Give --calibration, or a config with a `dataset`."
            )
    elif calibrated == judged and needs_ranges:
        problem = "there is only one sample, so none is left to judge on that the ranges were not taken from"
        if has_budget:
            raise InputError(f"calibration: {problem}.")
        warnings.warn(f"{problem}: other inputs will have a larger error", TensorbusWarning, stacklevel=3)


def _check_file(path: Path) -> None:
    try:
        onnx.checker.check_model(path)
    except onnx.checker.ValidationError as error:
        raise ModelError(f"this model cannot be written as valid ONNX: {error}") from error


def _size(prepared: CalibratedModel) -> int:
    """The bytes of the float model, with its weights if those lie in other files."""
    source = prepared.source
    weights = sum(
        v.const_value.nbytes for v in source.model.graph.initializers.values() if v.const_value is not None
    )
    own = source.path.stat().st_size if source.path else 0
    return own if own >= weights else own + weights


def _float_layers(
    prepared: CalibratedModel, left: frozenset[Site], errors: Mapping[Site, float]
) -> list[FloatLayer]:
    found = []
    for site in sorted((site for site in prepared.sites if site in left), key=lambda site: -errors[site]):
        is_result = isinstance(site, RoundedResult)
        if isinstance(site, RoundedResult) and site.layer in left:
            continue
        reason = "only its result, for the budget" if is_result else "for the budget"
        found.append(
            FloatLayer(
                site.node.name or "", op_name(site.node), prepared.share(site.node), reason, errors[site]
            )
        )
    return found + [
        FloatLayer(node.name or "", op_name(node), prepared.share(node), reason)
        for node, reason in sorted(prepared.obstacles.items(), key=lambda each: -prepared.work[each[0]])
    ]
