import os

import pytest

import tensorbus
from tests.helpers import text_model


@pytest.fixture(scope="module")
def runtime():
    """One runtime for a module's tests, so that they share compiled kernels."""
    with tensorbus.Runtime() as runtime:
        try:
            relu = text_model("g (float[1] x) => (float[1] y) { y = Relu(x) }")
            runtime.compile(relu, ["webgpu"], {"webgpu": {"adapter": ""}}).close()
        except tensorbus.DeviceError as error:
            if os.environ.get("TENSORBUS_TEST_NEEDS_ADAPTER"):
                raise
            pytest.skip(str(error))
        yield runtime


@pytest.fixture
def load(runtime):
    """Loads a model on the best adapter, within WebGPU's default limits."""
    models = []

    def load(source, *others, state=None, **options):
        options = {"webgpu": {"adapter": "", "limits": "portable", **options}}
        models.append(runtime.compile(source, ["webgpu", *others], options, state=state))
        return models[-1]

    yield load
    for model in models:
        model.close()


@pytest.fixture
def calls(mocker, runtime):
    """Spies on one of wgpu's methods, as in `calls("GPUQueue", "submit")`."""
    import wgpu.backends.wgpu_native as native

    return lambda owner, method: mocker.spy(getattr(native, owner), method)
