"""The stand-in for `onnxruntime.InferenceSession`."""

from __future__ import annotations

import copy
import os
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from tensorbus._applications.hosted_model import HostedModel, Providers, Shapes
from tensorbus._graph import ModelGraph
from tensorbus.errors import TensorbusError
from tensorbus.onnxruntime._descriptions import ModelMetadata, NodeArg, metadata_of, node_arg
from tensorbus.onnxruntime._errors import (
    Fail,
    InvalidArgument,
    NamesWhatItLacks,
    translated,
    translated_at_load,
)
from tensorbus.onnxruntime._feed import FeedReader
from tensorbus.onnxruntime._io_binding import IOBinding
from tensorbus.onnxruntime._options import RunOptions, SessionOptions
from tensorbus.onnxruntime._providers import CPU_PROVIDER, options_by_provider
from tensorbus.onnxruntime._real_package import write_optimised_model
from tensorbus.onnxruntime._values import OrtValue

# Before this version of ONNX, every initializer had to be listed as an input.
_FIRST_WITH_OVERRIDES = 4


class InferenceSession(NamesWhatItLacks):
    """A model on the devices of `tensorbus exec` or a test, or else on those that `providers` names.

    Libraries read some private attributes of the real class, so those have the same names here.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        if sess_options and not isinstance(sess_options, SessionOptions):
            raise TypeError(f"sess_options: expected SessionOptions, but got {sess_options!r}")
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_source = source
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._trace_file, self._profiling_start_time_ns = "", 0
        self._sess_options = copy.deepcopy(sess_options) if sess_options else SessionOptions()
        try:
            wanted = options_by_provider(providers, provider_options)
        except ValueError as error:
            if not int(kwargs.get("enable_fallback", 1)):
                raise
            # ONNX Runtime goes on too, so programs with this mistake are in use.
            warnings.warn(f"{error}. Falling back to {CPU_PROVIDER}.", stacklevel=2)
            wanted = {}
        self._load_model(wanted)
        if self._sess_options.optimized_model_filepath:
            write_optimised_model(source, self._sess_options, kwargs)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        wanted = options_by_provider(providers, provider_options)
        if not self._hosted.is_overridden and (self._hosted.named_devices or wanted.keys() - {CPU_PROVIDER}):
            self._load_model(wanted)

    def disable_fallback(self) -> None:
        """Does nothing. The setting `on_device_error` decides what follows a device's failure."""

    enable_fallback = disable_fallback

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        inputs = self._feed_reader.read(input_feed)
        if output_names:
            self._check_output_names(output_names)
        if run_options is not None:
            if not isinstance(run_options, RunOptions):
                raise TypeError(f"run_options: expected RunOptions, but got {run_options!r}")
            if run_options.terminate:
                raise Fail.of("the run was not started, since its options say to terminate")
        try:
            outputs = self._hosted.run(inputs)
        except TensorbusError as error:
            raise translated(error) from error
        return [outputs[name] for name in output_names or self._output_order]

    # The other ways to run do not go through a subclass's own `run`.
    _run_model = run

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self._run_model(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Call `callback(outputs, user_data, error)` from another thread. The error is "" after a success."""
        inputs = self._feed_reader.read(input_feed)

        def work() -> None:
            try:
                outputs, problem = self._run_model(output_names, inputs, run_options), ""
            except Exception as error:
                outputs, problem = [], str(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=work, name="tensorbus-run-async").start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise ValueError("this IOBinding belongs to another session")
        try:
            iobinding._run(lambda names, feed: self._run_model(names, feed, run_options))
        except (Fail, InvalidArgument, ValueError) as error:
            raise RuntimeError(f"Error in execution: {error}") from error

    def end_profiling(self) -> str:
        """The name of the trace, or "" if the options asked for none."""
        trace, self._trace_file = self._trace_file, ""
        if trace:
            self._hosted.model.set_profile(None)
        return trace

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def _load_model(self, providers: Providers) -> None:
        source, threads = self._model_source, self._sess_options.intra_op_num_threads
        try:
            hosted = HostedModel(source, providers, threads, self._overridden_shapes)
        except TensorbusError as error:
            raise translated_at_load(error, source) from error
        self._hosted = hosted
        self._provider_options = {name: dict(providers[name]) for name in hosted.named_devices}
        self._provider_options[CPU_PROVIDER] = {}
        self._providers = list(self._provider_options)
        for name in () if hosted.is_overridden else providers:
            if name not in self._providers:
                message = f"Specified provider {name!r} is not available, and is no device of Tensorbus."
                warnings.warn(message, stacklevel=3)
        self._describe_model(hosted)
        if self._sess_options.enable_profiling:
            self._trace_file = (
                f"{self._sess_options.profile_file_prefix}_{datetime.now():%F_%H-%M-%S_%f}.json"
            )
            self._profiling_start_time_ns = time.time_ns()
            hosted.model.set_profile(self._trace_file)

    def _describe_model(self, hosted: HostedModel) -> None:
        file, model = hosted.graph.model, hosted.model
        declared = {value.name: value for value in (*file.graph.inputs, *file.graph.outputs)}
        defaults = [value for value in file.graph.inputs if value.const_value is not None]
        self._inputs_meta = [node_arg(declared[spec.name], spec) for spec in model.inputs]
        self._outputs_meta = [node_arg(declared[spec.name], spec) for spec in model.outputs]
        self._overridable_initializers = (
            list(map(node_arg, defaults)) if file.ir_version >= _FIRST_WITH_OVERRIDES else []
        )
        self._model_meta = metadata_of(file, dict(model.metadata))
        self._output_order = [spec.name for spec in model.outputs]
        self._output_set = frozenset(self._output_order)
        self._feed_reader = FeedReader(
            model.inputs, model.defaulted_inputs if self._overridable_initializers else ()
        )

    def _overridden_shapes(self, graph: ModelGraph) -> Shapes:
        sizes = self._sess_options._sizes_by_name
        fed = [node_arg(value) for value in graph.model.graph.inputs if value.const_value is None]
        shapes = {each.name: [sizes.get(str(dim)) for dim in each.shape] for each in fed}
        return {name: shape for name, shape in shapes.items() if any(size is not None for size in shape)}

    def _check_output_names(self, names: Sequence[str]) -> None:
        if isinstance(names, str):
            raise TypeError(f"output_names: expected a list of names, but got {names!r}")
        if not self._output_set.issuperset(names):
            unknown = next(name for name in names if name not in self._output_set)
            raise InvalidArgument.of(f"Invalid output name:{unknown}. The outputs are {self._output_order}.")
