"""Failures that come from the Vulkan driver itself, beneath wgpu, which aborts on some of them."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorbus
from tests.helpers import text_model
from tests.project.commands import run

SOFTMAX = text_model("g (float[n, 4] x) => (float[n, 4] y) { y = Softmax(x) }")
MANIFESTS = sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not MANIFESTS or not shutil.which("cc"),
    reason="needs Mesa's software Vulkan and a C compiler",
)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """That of `failing_driver.c`, built."""
    folder = tmp_path_factory.mktemp("driver")
    run("cc", "-shared", "-fPIC", "-o", folder / "driver.so", Path(__file__).with_name("failing_driver.c"))
    described = json.loads(MANIFESTS[0].read_text())
    described["ICD"]["library_path"] = str(folder / "driver.so")
    (folder / "driver.json").write_text(json.dumps(described))
    return folder / "driver.json"


@pytest.mark.parametrize(
    ("failure", "error", "message"),
    [
        ("vkQueueSubmit.lose", tensorbus.DeviceLostError, "its process died"),
        ("vkWaitSemaphores.lose", tensorbus.DeviceLostError, "its process died"),
        ("vkQueueSubmit.exhaust", tensorbus.DeviceLostError, "its process died"),
        ("vkAllocateMemory.lose", tensorbus.DeviceLostError, "device is lost"),
        ("vkAllocateMemory.exhaust", tensorbus.OutOfMemoryError, "memory"),
    ],
)
@pytest.mark.thorough
def test_an_isolated_device_recovers(runtime, manifest, tmp_path, monkeypatch, failure, error, message):
    monkeypatch.setenv("REAL_DRIVER", json.loads(MANIFESTS[0].read_text())["ICD"]["library_path"])
    monkeypatch.setenv("VK_ICD_FILENAMES", str(manifest))
    monkeypatch.delenv("VK_DRIVER_FILES", raising=False)
    monkeypatch.setenv("FAILURES", str(tmp_path))
    small = {"x": np.zeros((2, 4), np.float32)}
    # The request must outlast its submission, or need more memory than wgpu has set aside.
    large = {"x": np.zeros((5_000_000 if "Memory" in failure else 100_000, 4), np.float32)}
    with tensorbus.load(SOFTMAX, "webgpu", {"webgpu": {"adapter": ""}}, isolate=["webgpu"]) as model:
        model.run(small)
        (tmp_path / failure).touch()
        with pytest.raises(error, match=message):
            model.run(large)
        (tmp_path / failure).unlink()
        np.testing.assert_allclose(model.run(small)["y"], 0.25)
