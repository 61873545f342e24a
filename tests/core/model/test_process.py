"""Signals, `fork` and exit, with a model loaded."""

import os
import signal
import subprocess
import sys

import onnx
import pytest

from tests.helpers import normal, text_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and affinity")

PRELUDE = """
import os, sys, signal, threading, numpy as np, tensorbus
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
feed = {"x": np.ones((256, 512), np.float32)}
"""


@pytest.fixture
def start(tmp_path):
    product = text_model("g (float[N, 512] x) => (float[N, 512] y) { y = MatMul(x, w) }", w=normal(512, 512))
    onnx.save(product, tmp_path / "m.onnx")
    children = []

    def start_script(script):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", PRELUDE + script]
        children.append(subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes))
        return children[-1]

    yield start_script
    for child in children:
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)
            child.communicate()


def assert_succeeds(child):
    errors = child.communicate(timeout=180)[1]
    assert child.returncode == 0, errors


def test_ctrl_c_stops_runs_on_workers_and_the_model_still_works(start):
    child = start("""
model = tensorbus.load("m.onnx", options={"cpu": {"threads": 3}})
expected = model.run(feed)["y"]
try:
    print("running", flush=True)
    while True:
        model.run(feed)
except KeyboardInterrupt:
    sys.exit(not np.array_equal(model.run(feed)["y"], expected))
""")
    assert child.stdout.readline() == "running\n"
    child.send_signal(signal.SIGINT)
    assert_succeeds(child)


def test_a_forked_child_runs_with_a_timeout_and_loads_and_both_exit_with_requests_queued(start):
    assert_succeeds(
        start("""
model = tensorbus.load("m.onnx", options={"cpu": {"threads": 2}}, timeout=60)
expected = model.run(feed)["y"]
if os.fork():
    assert os.wait()[1] == 0
else:
    assert np.array_equal(model.run(feed)["y"], expected)
models = tensorbus.Runtime().models
loaded = models.load("m.onnx")
models.start(loaded)
for _ in range(4):
    models.submit(loaded, feed)
""")
    )


def test_a_forked_child_can_use_its_parents_model_manager(start):
    assert_succeeds(
        start("""
models = tensorbus.Runtime().models
loaded = models.load("m.onnx")
models.start(loaded)
expected = models.submit(loaded, feed).result(60)["y"]
if os.fork():
    assert os.wait()[1] == 0
else:
    assert np.array_equal(models.submit(loaded, feed).result(20)["y"], expected)
""")
    )


def test_a_process_pinned_to_one_core_starts_no_workers(start):
    assert_succeeds(
        start("""
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
model = tensorbus.load("m.onnx")
model.run(feed)
assert threading.active_count() == 1
""")
    )
