"""Keeps the tests from reporting to anyone, and out of the user's cache."""

import gc
import os
import shutil
import tempfile

import pytest

import benchmarks  # noqa: F401 - importing it switches off the telemetry of the hub and the peers


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the folder
        folder = os.environ["TENSORBUS_CACHE_DIR"] = tempfile.mkdtemp(prefix="tensorbus-cache-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture(autouse=True, scope="module")
def earlier_objects_frozen():
    """Closing a mapped model collects garbage, which would walk all that earlier modules left behind."""
    gc.collect()
    gc.freeze()
