"""The child's side: make the device, then do jobs until the pipe closes."""

from __future__ import annotations

import faulthandler
import gc
import importlib.machinery
import importlib.util
import os
import pickle
import signal
import sys
from collections.abc import Mapping
from typing import Any

import onnx

from tensorbus._ops import builtin_operators
from tensorbus.errors import PluginError, TensorbusError
from tensorbus.testing.conformance._device_under_test import DeviceUnderTest
from tensorbus.testing.conformance._outcome import DISHONEST, Outcome, Violation


class _ParentsModules:
    """The last resort of an import: the file that the parent has the module from."""

    def __init__(self, places: Mapping[str, tuple[str | None, list[str] | None]]) -> None:
        self._places = places

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in self._places:
            return None
        file, path = self._places[name]
        if file is not None:
            return importlib.util.spec_from_file_location(name, file, submodule_search_locations=path)
        spec = importlib.machinery.ModuleSpec(name, None)
        spec.submodule_search_locations = path or []
        return spec


def warm_up() -> None:
    """Do once what every worker would, short of loading a plugin."""
    builtin_operators()
    onnx.defs.get_schema("Relu")
    gc.freeze()


def main() -> None:
    # What a device prints must not get into the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    faulthandler.enable()

    def reply(message: object) -> None:
        faulthandler.cancel_dump_traceback_later()
        replies.write(pickle.dumps(message))
        replies.flush()

    places, setup, timeout = pickle.load(sys.stdin.buffer)
    importlib.invalidate_caches()  # a fork knows the folders as they once were
    sys.meta_path.append(_ParentsModules(places))
    try:
        tested = DeviceUnderTest(pickle.loads(setup))
        tested.check_opens()
    except TensorbusError as error:
        return reply(error)
    except Exception as error:
        return reply(PluginError(f"the device cannot be made: {type(error).__name__}: {error}"))
    gc.freeze()  # the checks for leaks collect often
    source = tested.setup.source
    reply((tested.label if isinstance(source, str) else tested.device.name, tested.tolerance))
    while True:
        try:
            job, cases = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)  # a device's threads must not keep an orphan alive
        for case in cases:
            faulthandler.dump_traceback_later(timeout, exit=True)
            outcome = Outcome()
            try:
                job(tested, outcome, case)
            except Violation as fault:
                outcome.fault, outcome.message = fault.kind, str(fault)
            except TensorbusError as error:
                outcome.fault, outcome.message = DISHONEST, str(error)
            reply(outcome)
            if outcome.fault:
                break
