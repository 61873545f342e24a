"""The `webgpu` device beside ONNX Runtime's WebGPU provider: ``python -m benchmarks.webgpu [CASE]...``.

The provider is the package ``onnxruntime-ep-webgpu``. Both take the machine's best adapter.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import click
import onnxruntime
from rich.console import Console

import tensorbus
from benchmarks.engines import OURS
from benchmarks.harness import CLOCKS, Expectation, Settings
from benchmarks.models import ALL_CASES
from benchmarks.report import Table

PEER = "onnxruntime"


def peer_loader() -> Callable[[str], Any]:
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    import onnxruntime_ep_webgpu as provider

    onnxruntime.set_default_logger_severity(4)
    onnxruntime.register_execution_provider_library("webgpu", provider.get_library_path())
    found = [each for each in onnxruntime.get_ep_devices() if each.ep_name == provider.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_provider_for_devices(found[:1], {})
    load = partial(onnxruntime.InferenceSession, sess_options=options, enable_fallback=False)
    load(str(ALL_CASES["wake-alexa"].path()))  # only now does it look at the adapter
    return load


def time_to_submission(run: Callable[[], object], clock: Callable[[], float]) -> float:
    """From the start of a request until its commands are encoded and handed to the queue."""
    import wgpu.backends.wgpu_native as native

    submit, times = native.GPUQueue.submit, []

    def noted(queue: Any, commands: Any) -> None:
        times.append(clock())
        submit(queue, commands)

    with mock.patch.object(native.GPUQueue, "submit", noted):
        start = clock()
        run()
    return times[0] - start


@click.command(context_settings={"show_default": True})
@click.argument("cases", nargs=-1, type=click.Choice(list(ALL_CASES)), metavar="[CASE]...")
@click.option("--budget", default=3.0, help="Seconds of measuring for each row, or three rounds.")
@click.option("--clock", default="wall", type=click.Choice(list(CLOCKS)), help="'cpu' suits software only.")
def main(cases: tuple[str, ...], budget: float, clock: str) -> None:
    """A ratio is the peer's time over ours: above 1, Tensorbus is ahead."""
    settings, console = Settings(cases, (1,), budget, clock), Console(highlight=False, markup=False)
    try:
        load_peer = peer_loader()
    except Exception as error:
        load_peer = None
        console.print(f"ONNX Runtime's WebGPU provider cannot run here: {str(error).strip()}\n")
    speed, host = Table("One run", "ms"), Table("The host's time before the submission", "ms", compare=False)
    with tensorbus.Runtime() as runtime:
        for case in settings.cases("minilm-16", "minilm-128", "ocr-rec", "ocr-det", "resnet50"):
            inputs = case.inputs()
            expected = Expectation.of(case, inputs)
            with speed.row(case.name) as row, runtime.compile(case.path(), ["webgpu", "cpu"]) as model:
                calls = {OURS: partial(model.run, inputs)}
                row.check(OURS, dict(calls[OURS]()), expected)
                if load_peer:
                    session = load_peer(str(case.path()))
                    calls[PEER] = partial(session.run, list(expected.answer), inputs)
                    row.check(PEER, dict(zip(expected.answer, calls[PEER](), strict=True)), expected)
                probes = {name: partial(settings.timed, call) for name, call in calls.items()}
                row.values.update(settings.take_turns(probes))
                if case.name == "minilm-16":
                    own_clock = time.thread_time if clock == "cpu" else time.perf_counter
                    with host.row(case.name) as early:
                        probe = partial(time_to_submission, calls[OURS], own_clock)
                        early.values.update(settings.take_turns({OURS: probe}))
        console.print(runtime.device("webgpu").description)
    speed.show(console)
    host.show(console)
    sys.exit(any(row.failure for row in speed.rows + host.rows))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.webgpu")
