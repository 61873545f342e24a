"""Worker threads: how many, sharing them, fork and exit."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensorbus
from tensorbus_cpu._jit.threads import usable_cores
from tests.plugins.cpu.graphs import GRAPHS

CASE = GRAPHS["deep product"]
PRELUDE = """
import os, sys, threading, numpy as np, tensorbus
model = tensorbus.load(sys.argv[1], options={"cpu": {"threads": 3}})
feed = {"x": np.ones((151, 1601), np.float32)}
expected = model.run(feed)["y"]
"""


def workers():
    return {thread for thread in threading.enumerate() if thread.name.startswith("tensorbus-cpu")}


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"pod/cpu.max": "50000 100000", "pod/box/cpu.max": "400000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_default_follows_affinity_and_quota(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in {"membership": "0::/pod/box\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(text)
    assert usable_cores(tmp_path, tmp_path / "membership") == cores


def test_concurrent_runs_agree_and_workers_end_with_the_runtime():
    before, feed = workers(), CASE.feeds[1]
    expected = tensorbus.load(CASE.model(), options={"cpu": {"threads": 1}}).run(feed)["y"]
    with tensorbus.Runtime() as runtime:
        model = runtime.compile(CASE.model(), ["cpu"], {"cpu": {"threads": 3}})
        with ThreadPoolExecutor(4) as callers:
            for outputs in callers.map(model.run, [feed] * 100):
                np.testing.assert_array_equal(outputs["y"], expected)
        assert len(workers() - before) == 2
    assert not workers() - before


@pytest.mark.parametrize(
    "script",
    [
        "if not os.fork(): sys.exit(not np.array_equal(model.run(feed)['y'], expected))\n"
        "sys.exit(os.wait()[1] != 0)",
        "def spin():\n    while True: model.run(feed)\nthreading.Thread(target=spin, daemon=True).start()",
    ],
    ids=["fork", "exit during a run"],
)
def test_process_ends_cleanly(script, tmp_path):
    if "fork" in script and not hasattr(os, "fork"):
        pytest.skip("needs fork")
    (tmp_path / "model.onnx").write_bytes(CASE.model().SerializeToString())
    subprocess.run([sys.executable, "-c", PRELUDE + script, tmp_path / "model.onnx"], check=True, timeout=120)
