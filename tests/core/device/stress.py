"""Runs, closes, interrupts, forks, losses and timeouts on several models at once.

`python -m tests.core.device.stress SEED STEPS` counts events, and fails on a hang, leak or wrong answer.
"""

import contextlib
import faulthandler
import json
import os
import random
import signal
import sys
import threading
import warnings
from collections import Counter

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # OpenBLAS has a deadlock of its own in fork

import numpy as np

import tensorbus
from tensorbus.testing import MockDevice, inject_fault
from tests.core.executor.drivers import Chip, ResettableChip, runtime_with
from tests.core.executor.models import join_background_threads
from tests.helpers import text_model

HANG_SECONDS = 120
TEXT = "g (float[N, 1] x) => (float[N, 1] y) { a = MatMul(x, w)  b = Abs(a)  y = Add(b, a) }"


class Stress:
    def __init__(self):
        self.chips = [Chip(), ResettableChip()]
        self.chips[1].index = 1
        self.mocks = [
            MockDevice("npu", ["MatMul", "Add"], workspace_bytes=64, concurrency=2),
            MockDevice("wide", static_shapes=True, concurrency=None),
        ]
        self.runtimes = [runtime_with(*self.chips, *self.mocks) for _ in range(2)]
        self.names = ["chip", "chip:1", "npu", "wide", "cpu"]
        self.met, self.failures = Counter(), []
        self.turns = [threading.Lock() for _ in range(3)]  # each other thread holds one during a step
        self.models = [self.load(slot) for slot in range(2 * len(self.names))]
        for slot in range(len(self.models)):
            self.run(slot, 1, None)

    def load(self, slot):
        devices = dict.fromkeys([self.names[slot // 2], "cpu"])
        source = text_model(TEXT, w=np.float32([[slot + 1]]))
        policy = "fallback" if slot % 4 == 0 else "raise"
        return self.runtimes[slot % 2].compile(source, list(devices), on_device_error=policy)

    def run(self, slot, rows, timeout):
        x = np.arange(rows, dtype=np.float32)[:, None]
        y = self.models[slot].run({"x": x}, timeout=timeout)["y"]
        assert y.tolist() == (2 * (slot + 1) * x).tolist(), (slot, y)
        self.met["answer"] += 1

    def step(self, dice):
        """One random action, which may fail only in the ways that the others explain."""
        slot, roll = dice.randrange(len(self.models)), dice.random()
        try:
            if roll < 0.04:
                old, self.models[slot] = self.models[slot], self.load(slot)
                if roll < 0.03:  # or else it is just dropped
                    old.close()
                    self.met["close"] += 1
            elif roll < 0.10:
                at, effect = (
                    dice.choice(["allocate", "copy", "launch"]),
                    dice.choice(["lose", "fail", "hang"]),
                )
                details = {"seconds": 0.01} if effect == "hang" else {}
                inject_fault(self.runtimes[slot % 2], self.names[slot // 2], at, effect, **details)
            self.run(slot, dice.randrange(12), dice.choice([None, None, None, 0.0005, 0.005, 60]))
        except tensorbus.DeviceTimeoutError:
            self.met["timeout"] += 1
        except tensorbus.DeviceError as error:
            assert "injected" in str(error), error
            self.met["loss"] += isinstance(error, tensorbus.DeviceLostError)
        except tensorbus.InvalidParameterError as error:
            assert "is closed" in str(error), error
            if self.models[slot].closed:
                self.reload(slot)

    def reload(self, slot):
        try:
            self.models[slot] = self.load(slot)
        except tensorbus.DeviceError as error:
            assert "injected" in str(error), error

    def keep_stepping(self, seed, turn, stop):
        dice = random.Random(seed)
        try:
            while not stop.wait(0.0005):
                with turn:
                    self.step(dice)
        except BaseException as error:
            self.failures.append(error)
            raise

    def step_under_a_signal(self, dice):
        def close_one(*_):
            self.models[dice.randrange(len(self.models))].close()
            self.met["handler"] += 1

        handler = close_one if dice.random() < 0.1 else signal.default_int_handler
        try:
            try:
                signal.signal(signal.SIGALRM, handler)
                signal.setitimer(signal.ITIMER_REAL, dice.uniform(1e-5, 5e-4) * dice.choice([1, 1, 10]))
                self.step(dice)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.signal(signal.SIGALRM, lambda *_: None)  # for one that is on its way
        except KeyboardInterrupt:
            self.met["interrupt"] += 1

    def fork(self, dice):
        with contextlib.ExitStack() as stack:
            # Without the GIL, a child may inherit the lock of any dict that two threads were contending for.
            if not getattr(sys, "_is_gil_enabled", lambda: True)():
                for turn in self.turns:
                    stack.enter_context(turn)
                join_background_threads()
            self.step_in_a_child(dice)

    def step_in_a_child(self, dice):
        if not (child := os.fork()):
            status = 1
            try:
                signal.signal(signal.SIGALRM, lambda *_: (faulthandler.dump_traceback(), os._exit(2)))
                signal.alarm(HANG_SECONDS // 2)
                for _ in range(20):
                    self.step(dice)
                for runtime in self.runtimes:
                    runtime.close()
                assert not any(chip.memory.wrong for chip in self.chips), [c.memory.wrong for c in self.chips]
                status = 0
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == 0, f"the child ended with {status}"
        self.met["fork"] += 1

    def close(self):
        for runtime in self.runtimes:
            runtime.close()
        join_background_threads()
        for mock in self.mocks:
            mock.assert_no_leak()
        for chip in self.chips:
            assert (chip.memory.wrong, chip.memory.cells) == ([], {}), (chip.memory.wrong, chip.memory.cells)


def main(seed, steps):
    warnings.simplefilter("ignore", tensorbus.FallbackWarning)
    warnings.filterwarnings("error", ".*(could not|failed to give)", tensorbus.TensorbusWarning)
    sys.setswitchinterval(1e-4)
    stress, dice, stop = Stress(), random.Random(seed), threading.Event()
    threads = [
        threading.Thread(target=stress.keep_stepping, args=(f"{seed} {number}", turn, stop), daemon=True)
        for number, turn in enumerate(stress.turns)
    ]
    for thread in threads:
        thread.start()
    for number in range(steps):
        if number % 50 == 0:
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        if number % 150 == 75:
            stress.fork(dice)
        stress.step_under_a_signal(dice)
    stop.set()
    for thread in threads:
        thread.join()
    assert not stress.failures
    stress.close()
    print(json.dumps(stress.met))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
