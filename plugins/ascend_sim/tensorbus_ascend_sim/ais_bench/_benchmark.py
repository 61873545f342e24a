"""What `python -m ais_bench` does on one device."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorbus.plugin import Array
from tensorbus_ascend_sim._om.gears import is_static
from tensorbus_ascend_sim.aclruntime import tensor_desc
from tensorbus_ascend_sim.aclruntime._tensors import SessionError
from tensorbus_ascend_sim.ais_bench._files import input_files, is_npy, read_input, stem_of, write_result
from tensorbus_ascend_sim.ais_bench.infer.interface import InferSession, MemorySummary
from tensorbus_ascend_sim.ais_bench.infer.summary import Summary

_NO_INPUT = "pure_infer_data"


class Benchmark:
    """Runs a session on the inputs that the flags name, and writes its results into `folder`, if given."""

    def __init__(self, session: InferSession, flags: argparse.Namespace, folder: Path | None) -> None:
        self._session = session
        self._flags = flags
        self._folder = folder
        self._summary = Summary()
        self._batches: list[int] = []
        self._takes_shapes_from_files = flags.auto_set_dymdims_mode or flags.auto_set_dymshape_mode

    def run(self, words: Sequence[str]) -> None:
        flags, session, summary = self._flags, self._session, self._summary
        MemorySummary.reset()
        self._set_shapes(flags.dymDims, flags.dymShape)
        if flags.input is not None:
            paths = [Path(part) for part in flags.input.split(",") if part]
            self._run_files(input_files(paths, len(session.get_inputs())))
        else:
            self._run_without_files()
        summary.infodict.update(args=["ais_bench", *words], note=session.session.time_note())
        summary.npu_compute_time_list = session.session.run_lengths()
        summary.h2d_latency_list = MemorySummary.get_h2d_time_list()
        summary.d2h_latency_list = MemorySummary.get_d2h_time_list()
        if self._folder is not None:
            print(f"[INFO] output path: {self._folder}")
        batch = flags.batchsize or sum(self._batches) / len(self._batches)
        prefix = None if self._folder is None else os.path.abspath(self._folder)
        summary.report(int(batch) if batch % 1 == 0 else batch, prefix, flags.display_all_summary)

    def _set_shapes(self, dims: str | None, shapes: str | None) -> None:
        flags, session = self._flags, self._session
        if flags.dymBatch:
            session.set_dynamic_batchsize(flags.dymBatch)
        elif flags.dymHW:
            session.set_dynamic_hw(*flags.dymHW)
        elif dims:
            session.set_dynamic_dims(dims)
        elif shapes:
            session.set_dynamic_shape(shapes)
        if flags.outputSize:
            session.set_custom_outsize(flags.outputSize)

    def _sized_inputs(self) -> list[tensor_desc]:
        inputs = self._session.get_inputs()
        for desc, shape in zip(inputs, self._session.session.input_shapes(), strict=True):
            if not is_static(shape):
                raise SessionError(
                    f"input {desc.name!r} is {desc.shape}. Give its shape with --dymBatch, --dymHW, "
                    "--dymDims or --dymShape, or give .npy files and --auto_set_dymdims_mode or "
                    "--auto_set_dymshape_mode."
                )
        return inputs

    def _run_without_files(self) -> None:
        random, feeds = np.random.default_rng(0), list[Array]()
        for desc in self._sized_inputs():
            is_random = self._flags.pure_data_type == "random"
            feeds.append(random.integers(0, 256 if is_random else 1, desc.realsize, np.uint8))
        self._run_once(feeds, [[Path(_NO_INPUT)] * max(len(feeds), 1)], 1)

    def _run_files(self, files: list[list[Path]]) -> None:
        count = 1 if self._takes_shapes_from_files else self._files_per_run(files[0][0])
        self._check_stems(files[0])
        for start in range(0, len(files[0]), count):
            paths = [each[start : start + count] for each in files]
            arrays = [[read_input(path) for path in each] for each in paths]
            if self._takes_shapes_from_files:
                self._set_shapes_from([each[0] for each in paths], [each[0] for each in arrays])
            feeds = list(map(_joined, self._session.get_inputs(), paths, arrays, [count] * len(paths)))
            self._run_once(feeds, list(zip(*paths, strict=True)), count)

    def _files_per_run(self, first: Path) -> int:
        desc, size = self._sized_inputs()[0], read_input(first).nbytes
        if not size or desc.realsize < size or desc.realsize % size:
            raise SessionError(
                f"input {desc.name!r} is {desc.datatype.name} {desc.shape} and takes {desc.realsize:,} "
                f"bytes, which is no multiple of the {size:,} in {str(first)!r}"
            )
        return desc.realsize // size

    def _check_stems(self, files: Sequence[Path]) -> None:
        """Raise if two input files would give their results the same name."""
        seen: dict[str, Path] = {}
        for path in files if self._folder is not None else ():
            if (other := seen.setdefault(stem_of(path), path)) != path:
                raise SessionError(
                    f"the results of {str(other)!r} and {str(path)!r} would overwrite each other, since a "
                    "result is named after its input up to the first dot"
                )

    def _set_shapes_from(self, paths: Sequence[Path], arrays: Sequence[Array]) -> None:
        for path in paths:
            if not is_npy(path):
                raise SessionError(f"{str(path)!r} holds no shape. The automatic modes need .npy files.")
        pairs = zip(self._session.get_inputs(), arrays, strict=True)
        text = ";".join(f"{desc.name}:{','.join(map(str, array.shape))}" for desc, array in pairs)
        self._set_shapes(*((text, None) if self._flags.auto_set_dymdims_mode else (None, text)))

    def _run_once(self, feeds: list[Array], samples: Sequence[Sequence[Path]], parts: int) -> None:
        """Run one batch, and write each sample's results. A sample is one file for each input.

        Each output is split into `parts`. Parts beyond the samples only filled the batch, and are dropped.
        """
        results = self._session.run(feeds, out_array=True)
        shapes = self._session.session.input_shapes()
        self._batches.append(shapes[0][0] if shapes and shapes[0] else 1)
        if self._folder is None:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        outputs = [self._split(index, result, parts) for index, result in enumerate(results)]
        listed, suffix = self._summary.infodict["filesinfo"], self._flags.outfmt.lower()
        for place, files in enumerate(samples):
            written = [self._folder / f"{stem_of(files[0])}_{n}.{suffix}" for n in range(len(outputs))]
            for output, path in zip(outputs, written, strict=True):
                write_result(output[place], path)
            listed[len(listed)] = {"infiles": list(map(str, files)), "outfiles": list(map(str, written))}

    def _split(self, index: int, result: Array, parts: int) -> list[Array]:
        axis = self._flags.output_batchsize_axis
        if parts > 1 and (axis >= result.ndim or result.shape[axis] % parts):
            raise SessionError(
                f"output {index} is {list(result.shape)}, whose axis {axis} does not divide among {parts} "
                "files. Name the batch's axis with --output_batchsize_axis."
            )
        return np.split(result, parts, axis) if parts > 1 else [result]


def _joined(desc: tensor_desc, paths: Sequence[Path], arrays: Sequence[Array], count: int) -> Array:
    """One input's files end to end. A short last run is filled with its first file."""
    for path, array in zip(paths, arrays, strict=True):
        if array.nbytes * count != desc.realsize:
            raise SessionError(
                f"input {desc.name!r} is {desc.datatype.name} {desc.shape} and takes {desc.realsize:,} bytes "
                f"from {count} file(s), but {str(path)!r} holds {array.nbytes:,}"
            )
    filled = [*arrays, *[arrays[0]] * (count - len(arrays))]
    return np.concatenate([array.reshape(-1).view(np.uint8) for array in filled])
