import json
import sys

import pytest

DEVICE = """
class Odd(NumpyDevice):
    name = "odd"
    {}

@hookimpl
def tensorbus_devices():
    return [Odd()]
"""


@pytest.fixture(autouse=True)
def no_gpu_driver(monkeypatch):
    monkeypatch.setitem(sys.modules, "wgpu", None)


def listed(cli):
    return {device["name"]: device for device in json.loads(cli("devices", "--json").stdout)["devices"]}


def test_each_device_is_described(cli, toy):
    devices = listed(cli)
    assert (devices["cpu"]["status"], devices["cpu"]["distribution"]) == ("computes", "tensorbus")
    assert "threads" in [option["name"] for option in devices["cpu"]["options"]]
    assert (devices["toy"]["status"], devices["toy"]["capacity"]) == ("computes", 1 << 20)
    shown = cli("devices").stdout
    assert all(words in shown for words in ("A toy", "1 MiB of its own", "tensorbus-toy 1.2", "a [red] file"))


@pytest.mark.parametrize(
    ("body", "status", "detail"),
    [
        ("kernels = {'Conv': None}", "opens", "nothing was computed"),
        ("kernels = {'Relu': lambda x: x * 0}", "fails", "100% wrong"),
        ("def open(self, session): raise OSError('no driver')", "fails", "no driver"),
        ("Options = int", "fails", "dataclass"),
    ],
)
def test_a_device_is_tried(cli, install, body, status, detail):
    install("odd", DEVICE.format(body))
    odd = listed(cli)["odd"]
    assert odd["status"] == status
    assert detail in odd["detail"]


def test_a_broken_plugin_is_named_and_harms_no_other(cli, install):
    install("bad", "import libvendor")
    shown = cli("devices").stdout
    assert all(
        words in shown for words in ("broken plugin bad", "tensorbus-bad 1.2", "libvendor", "computes")
    )
