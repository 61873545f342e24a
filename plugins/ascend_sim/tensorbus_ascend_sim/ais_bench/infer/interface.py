"""`InferSession`, the Python interface of `ais_bench`, which runs `.om` models on NumPy arrays."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorbus.plugin import Array
from tensorbus_ascend_sim import aclruntime
from tensorbus_ascend_sim.acl._calls import not_simulated
from tensorbus_ascend_sim.aclruntime import BaseTensor, MemorySummary, Tensor, tensor_desc
from tensorbus_ascend_sim.aclruntime._session import RunTimes
from tensorbus_ascend_sim.aclruntime._tensors import SessionError

__all__ = ["InferSession", "MemorySummary"]

_MODES = ("static", "dymbatch", "dymhw", "dymdims", "dymshape")
_DEFAULT_OUTPUT_SIZE = 100_000


class InferSession:
    """One `.om` model on one device. As on a card, only the byte count of each feed is checked."""

    def __init__(
        self,
        device_id: int,
        model_path: str | os.PathLike[str],
        acl_json_path: str | None = None,
        debug: bool = False,
        loop: int = 1,
    ) -> None:
        self.device_id = device_id
        self.model_path = model_path
        self.options = aclruntime.session_options(loop, 1 if debug else 2, acl_json_path or "")
        self.session = aclruntime.InferenceSession(model_path, device_id, self.options)
        self.intensors_desc, self.outtensors_desc = self.get_inputs(), self.get_outputs()
        self.outputs_names = [desc.name for desc in self.outtensors_desc]

    def get_inputs(self) -> list[tensor_desc]:
        return self.session.get_inputs()

    def get_outputs(self) -> list[tensor_desc]:
        return self.session.get_outputs()

    def infer(
        self,
        feeds: Iterable[Any],
        mode: str = "static",
        custom_sizes: int | list[int] = _DEFAULT_OUTPUT_SIZE,
        out_array: bool = True,
    ) -> list[Any]:
        """Run on one feed for each input. A dynamic `mode` takes the shapes from the feeds.

        `custom_sizes` are the bytes of the outputs' buffers in the mode `dymshape`.
        """
        tensors = [self._tensor(feed) for feed in feeds]
        self._set_shapes(mode, [tensor.shape for tensor in tensors], custom_sizes)
        return self.run(tensors, out_array)

    def infer_pipeline(
        self,
        feeds_list: Iterable[Iterable[Any]],
        mode: str = "static",
        custom_sizes: int | list[int] = _DEFAULT_OUTPUT_SIZE,
    ) -> list[list[Array]]:
        return [self.infer(feeds, mode, custom_sizes) for feeds in feeds_list]

    def infer_iteration(
        self,
        feeds: Iterable[Any],
        in_out_list: Sequence[int] | None = None,
        iteration_times: int = 1,
        mode: str = "static",
        custom_sizes: int | list[int] = _DEFAULT_OUTPUT_SIZE,
        mem_copy: bool = True,
    ) -> list[Array]:
        """Run repeatedly. `in_out_list` has for each input the output that feeds it next, or -1 for none."""
        tensors, sources = [self._tensor(feed) for feed in feeds], in_out_list or ()
        if len(sources) != len(tensors) or not all(-1 <= n < len(self.outputs_names) for n in sources):
            raise SessionError(f"in_out_list needs an output's index or -1 for each input, not {in_out_list}")
        outputs = self.infer(tensors, mode, custom_sizes, out_array=False)
        for _ in range(iteration_times - 1):
            tensors = [tensor if n < 0 else outputs[n] for tensor, n in zip(tensors, sources, strict=True)]
            outputs = self.run(tensors)
        self.convert_tensors_to_host(outputs)
        return self.convert_tensors_to_arrays(outputs)

    def run(self, feeds: Iterable[Any], out_array: bool = False) -> list[Any]:
        """Run with the shapes that were last set."""
        tensors = [feed if isinstance(feed, BaseTensor) else self._tensor(feed) for feed in feeds]
        outputs = self.session.run(self.outputs_names, tensors)
        if not out_array:
            return outputs
        self.convert_tensors_to_host(outputs)
        return self.convert_tensors_to_arrays(outputs)

    def set_staticbatch(self) -> None:
        self.session.set_staticbatch()

    def set_dynamic_batchsize(self, dym_batch: int) -> None:
        self.session.set_dynamic_batchsize(dym_batch)

    def get_max_dym_batchsize(self) -> int:
        return self.session.get_max_dym_batchsize()

    def set_dynamic_hw(self, w: int, h: int) -> None:
        """Pick a gear of `--dynamic_image_size`. Despite the vendor's names, the height comes first."""
        self.session.set_dynamic_hw(w, h)

    def set_dynamic_dims(self, dym_dims: str) -> None:
        self.session.set_dynamic_dims(dym_dims)

    def set_dynamic_shape(self, dym_shape: str) -> None:
        self.session.set_dynamic_shape(dym_shape)

    def set_custom_outsize(self, custom_sizes: Sequence[int]) -> None:
        self.session.set_custom_outsize(custom_sizes)

    def set_loop_count(self, loop: int) -> None:
        self.options.loop = loop

    def summary(self) -> RunTimes:
        """The times so far. `exec_time_list` has each run's start and end, in estimated milliseconds."""
        return self.session.sumary()

    def sumary(self) -> SimpleNamespace:
        """The older form of `summary`, whose `exec_time_list` has the length of each run."""
        return SimpleNamespace(exec_time_list=[end - start for start, end in self.summary().exec_time_list])

    def reset_summaryinfo(self) -> None:
        self.session.reset_sumaryinfo()

    reset_sumaryinfo = reset_summaryinfo

    def free_resource(self) -> None:
        self.session.free_resource()

    @staticmethod
    def finalize() -> None:
        aclruntime.InferenceSession.finalize()

    def create_tensor_from_arrays_to_device(self, arrays: Array) -> Tensor:
        tensor = Tensor(arrays)
        tensor.to_device(self.device_id)
        return tensor

    @staticmethod
    def convert_tensors_to_host(tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            tensor.to_host()

    @staticmethod
    def convert_tensors_to_arrays(tensors: Iterable[Tensor]) -> list[Array]:
        return [np.array(tensor) for tensor in tensors]

    def _tensor(self, feed: Any) -> Tensor:
        if isinstance(feed, Tensor):
            return feed
        if not isinstance(feed, np.ndarray | np.generic):
            if not any(kind.__module__ == "torch" for kind in type(feed).__mro__):
                kinds = "an array, a NumPy scalar, a torch tensor or an aclruntime.Tensor"
                raise SessionError(f"a feed must be {kinds}, not {type(feed).__name__}")
            feed = feed.numpy()
        return self.create_tensor_from_arrays_to_device(np.atleast_1d(feed) if np.isscalar(feed) else feed)

    def _set_shapes(self, mode: str, shapes: Sequence[list[int]], custom_sizes: int | list[int]) -> None:
        if mode not in _MODES:
            raise SessionError(f"the mode must be one of {', '.join(_MODES)}, not {mode!r}")
        if mode == "static":
            return self.set_staticbatch()
        inputs = self.get_inputs()
        if len(shapes) != len(inputs):
            raise SessionError(f"the model has {len(inputs)} input(s), but got {len(shapes)} feed(s)")
        pairs = list(zip(inputs, shapes, strict=True))
        text = ";".join(f"{desc.name}:{','.join(map(str, shape))}" for desc, shape in pairs)
        if mode == "dymbatch":
            self.set_dynamic_batchsize(*_open_sizes(mode, pairs, 1))
        elif mode == "dymhw":
            self.set_dynamic_hw(*_open_sizes(mode, pairs, 2))
        elif mode == "dymdims":
            self.set_dynamic_dims(text)
        elif isinstance(custom_sizes, int | list):
            self.set_dynamic_shape(text)
            count = len(self.outputs_names)
            self.set_custom_outsize([custom_sizes] * count if isinstance(custom_sizes, int) else custom_sizes)
        else:
            raise SessionError(f"custom_sizes must be an int or a list, not {type(custom_sizes).__name__}")


def _open_sizes(mode: str, pairs: Iterable[tuple[tensor_desc, list[int]]], count: int) -> list[int]:
    """A feed's sizes where the first dynamic input has -1."""
    for desc, shape in pairs:
        dims = list(zip(desc.shape, shape, strict=False))
        if len(sizes := [size for dim, size in dims if dim < 0]) >= count:
            if any(dim != size for dim, size in itertools.takewhile(lambda pair: pair[0] >= 0, dims)):
                raise SessionError(f"input {desc.name!r} is {desc.shape}, but its feed is {shape}")
            return sizes[:count]
    raise SessionError(f"no input has the dynamic dimensions that the mode {mode} sets")


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        not_simulated("ais_bench.infer.interface", name, __all__)
