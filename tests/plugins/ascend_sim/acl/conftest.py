import pytest

from tensorbus_ascend_sim import build_om
from tests.helpers import text_model
from tests.plugins.ascend_sim.acl.scripting import ok


@pytest.fixture
def card(acl):
    """`acl`, initialised and with device 0 set."""
    ok(acl.init())
    ok(acl.rt.set_device(0))
    return acl


@pytest.fixture(scope="session")
def om(tmp_path_factory):
    """Build a model in ONNX's text syntax, with `atc`'s flags as keywords."""

    def build(text, constants=None, **flags):
        output = tmp_path_factory.mktemp("om") / "model"
        return str(build_om(text_model(text, **(constants or {})), output, **flags))

    return build


@pytest.fixture(scope="session")
def double_om(om):
    return om("g (float[2, 32] x) => (float[2, 32] y) { [twice] y = Add(x, x) }")


@pytest.fixture(scope="session")
def batch_om(om):
    return om("g (float[N, 3] x) => (float[N, 3] y) { y = Add(x, x) }", dynamic_batch_size="1,2,8")


@pytest.fixture(scope="session")
def image_om(om):
    text = "g (float[1, 1, H, W] x) => (float[1, 1, W, H] y) { y = Transpose<perm=[0, 1, 3, 2]>(x) }"
    return om(text, dynamic_image_size="2,3;4,6")


@pytest.fixture(scope="session")
def dims_om(om):
    text = "g (float[A, 2] a, float[2, B] b) => (float[A, B] y) { y = MatMul(a, b) }"
    return om(text, dynamic_dims="1,3;2,4")


@pytest.fixture(scope="session")
def range_om(om):
    return om("g (float[N, 3] x) => (float[N, 3] y) { y = Add(x, x) }", input_shape="x:1~6,3")


@pytest.fixture(scope="session")
def nonzero_om(om):
    return om("g (float[6] x) => (int64[1, K] y) { y = NonZero(x) }")


@pytest.fixture
def small_chip(acl, tmp_path):
    """A card with 1 MiB, and few streams, events and models."""
    chips = tmp_path / "chips.yaml"
    figures = "base: Ascend310P3, memory_mib: 1, max_streams: 3, max_events: 2, max_models: 2"
    chips.write_text(f"version: 1\nchips:\n  Small: {{{figures}}}\n")
    acl.sim.configure(soc="Small", chips=chips)
