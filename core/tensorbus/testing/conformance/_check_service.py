"""What runs in the device's process: the device under test, and the checks that look at it."""

from __future__ import annotations

import faulthandler
import gc
import pickle
from collections.abc import Callable, Sequence

import onnx

from tensorbus._contract import Tolerance
from tensorbus._device.isolation import Parent
from tensorbus._ops import builtin_operators
from tensorbus.errors import PluginError, TensorbusError
from tensorbus.testing.conformance._device_under_test import DeviceUnderTest
from tensorbus.testing.conformance._outcome import CRASH, DISHONEST, Outcome, Violation
from tensorbus.testing.conformance.cases._case import Case

Job = Callable[[DeviceUnderTest, Outcome, Case], None]


class CheckService:
    """The worker's service that runs each job on the device under test."""

    def __init__(self, parent: Parent) -> None:
        self._parent = parent

    @staticmethod
    def warm_up() -> None:
        """Load what every worker needs, except plugins, once in the fork server."""
        builtin_operators()
        onnx.defs.get_schema("Relu")

    def start(self, setup: bytes) -> tuple[str, Tolerance]:
        """Make the device, and give its name and tolerance."""
        try:
            self._tested = tested = DeviceUnderTest(pickle.loads(setup))
            tested.check_opens()
        except TensorbusError:
            raise
        except Exception as error:
            raise PluginError(f"the device cannot be made: {type(error).__name__}: {error}") from None
        gc.freeze()  # the checks for leaks collect often
        return tested.label if isinstance(tested.setup.source, str) else tested.device.name, tested.tolerance

    def run(self, job: Job, cases: Sequence[Case], timeout: float) -> None:
        """Tell the parent of each case's outcome, up to the first fault."""
        for case in cases:
            faulthandler.dump_traceback_later(timeout, exit=True)  # which shows where it hangs
            outcome = Outcome()
            try:
                job(self._tested, outcome, case)
            except Violation as fault:
                outcome.fault, outcome.message = fault.kind, str(fault)
            except TensorbusError as error:
                outcome.fault, outcome.message = DISHONEST, str(error)
            except Exception as error:
                outcome.fault, outcome.message = CRASH, f"{type(error).__name__}: {error}"
            finally:
                faulthandler.cancel_dump_traceback_later()
            self._parent.tell("append", outcome)
            if outcome.fault:
                break
