"""Plugins as real entry points: each way of being broken, and none of them in the others' way."""

import json
import sys
import textwrap

import numpy as np
import pytest
from click.testing import CliRunner

import tensorbus
from tensorbus._cli import main
from tensorbus.plugin import Operator, hookimpl
from tensorbus.testing import MockDevice
from tests.core.executor.models import X, assert_layers, layers
from tests.helpers import text_model


def device_source(name, extra=""):
    return f"""
class Toy(NumpyDevice):
    name = {name!r}
    kernels = dict.fromkeys(["MatMul", "Tanh"])
    {extra}

@hookimpl
def tensorbus_devices():
    return [Toy()]
"""


BROKEN = {
    "import_error": ("import no_such_driver", "ModuleNotFoundError: No module named 'no_such_driver'"),
    "syntax": ("def (", "SyntaxError"),
    "exits": ("raise SystemExit('no card')", "no card"),
    "signature": ("@hookimpl\ndef tensorbus_devices(runtime): ...", "runtime"),
    "late_signature": (device_source("half") + "@hookimpl\ndef tensorbus_wrap_task(tusk): ...", "tusk"),
    "keyword_only": ("@hookimpl\ndef tensorbus_wrap_task(*, task): ...", "task"),
    "misspelt": ("@hookimpl\ndef tensorbus_device(): ...", "Did you mean 'tensorbus_devices'"),
    "undecorated": ("def tensorbus_devices(): ...", "lacks the decorator"),
    "empty": ("", "implements no hook"),
    "taken": (device_source("CPU"), "'CPU' is taken by plugin 'cpu'"),
    "future": ("TENSORBUS_API = 99\n" + device_source("future"), "wants plugin API 99"),
    "raises": ("@hookimpl\ndef tensorbus_devices(): raise OSError('no bus')", "OSError: no bus"),
    "no_device": ("@hookimpl\ndef tensorbus_devices(): return ['npu']", "must give Device objects"),
    "nameless": (device_source("two words"), "must be a word"),
    "no_lanes": (device_source("no_lanes", "concurrency = 0"), "concurrency"),
    "no_memory": (device_source("no_memory", "memory = 1024"), "memory"),
    "wrapper": ("@hookimpl(wrapper=True)\ndef tensorbus_wrap_task(task):\n    return (yield)", "wrapper"),
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(name, source, target=""):
        metadata = tmp_path / f"acme_{name}-2.5.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: acme-{name}\nVersion: 2.5\n")
        (metadata / "entry_points.txt").write_text(f"[tensorbus]\n{name} = acme_{name}{target}\n")
        (tmp_path / f"acme_{name}.py").write_text(
            "from tensorbus.plugin import *\n" + textwrap.dedent(source)
        )
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    for name in [name for name in sys.modules if name.startswith("acme_")]:
        del sys.modules[name]


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_plugin_is_kept_out_whole(install, name):
    with tensorbus.Runtime() as runtime:
        before = set(runtime.devices)
    source, error = BROKEN[name]
    install(name, source)
    install("sound", device_source("sound"))
    with tensorbus.Runtime() as runtime:
        [record] = [record for record in runtime.plugins if record.name == name]
        assert (record.name, record.distribution, record.version) == (name, f"acme-{name}", "2.5")
        assert error in record.error
        assert set(runtime.devices) == before | {"sound"}
        assert_layers(runtime.compile(layers(), "sound").run(X))
        with pytest.raises(tensorbus.ConfigError, match=rf"not available: .*\(acme-{name} 2.5\)"):
            runtime.compile(layers(), [name, "cpu"])


def test_the_devices_command_names_them_all(install):
    for name, (source, _) in BROKEN.items():
        install(name, source)
    install("sound", device_source("sound"))
    listing = json.loads(CliRunner().invoke(main, ["devices", "--json"], catch_exceptions=False).stdout)
    assert {each["distribution"] for each in listing["plugins"] if each["error"]} == {
        f"acme-{n}" for n in BROKEN
    }
    status = {device["name"]: device["status"] for device in listing["devices"]}
    assert status["cpu"] == status["sound"] == "computes"
    text = CliRunner().invoke(main, ["devices"], catch_exceptions=False).stdout
    assert all(f"broken plugin {name}" in text and f"acme-{name} 2.5" in text for name in BROKEN)


def test_of_two_strangers_with_one_name_the_first_by_name_keeps_it(install):
    install("second", device_source("npu"))
    install("first", device_source("npu"))
    errors = {record.name: record.error for record in tensorbus.Runtime().plugins}
    assert (errors["first"], errors["second"]) == (None, "the device name 'npu' is taken by plugin 'first'")


def test_an_entry_point_may_name_a_device_class(install):
    install("bare", device_source("bare"), ":Toy")
    assert_layers(tensorbus.load(layers(), "bare").run(X))


def test_the_api_version_of_a_device_class_is_that_of_its_module(install):
    install("bare", "TENSORBUS_API = 99\n" + device_source("bare"), ":Toy")
    with pytest.raises(tensorbus.ConfigError, match="wants plugin API 99"):
        tensorbus.load(layers(), "bare")


def test_a_damaged_distribution_stops_nothing(install, tmp_path):
    install("torn", device_source("torn"))
    (tmp_path / "acme_torn-2.5.dist-info" / "METADATA").unlink()
    install("garbled", device_source("garbled"), " ? ?")
    assert_layers(tensorbus.load(layers()).run(X))


def test_a_wrapper_that_raises_is_named(tensorbus_runtime):
    class Tracer:
        @hookimpl
        def tensorbus_wrap_task(self):
            raise KeyError("span")

    tensorbus_runtime.register(Tracer())
    with pytest.raises(tensorbus.PluginError, match=r"tensorbus_wrap_task of plugin 'Tracer'.*KeyError"):
        tensorbus_runtime.compile(layers())


def test_runtimes_share_no_plugins_and_no_devices():
    with tensorbus.Runtime() as one, tensorbus.Runtime() as other:
        one.register(device := MockDevice("npu:1"))
        assert one.device("NPU:1") is device and "npu:1" not in other.devices
        assert one.device("cpu") is not other.device("cpu")
        with pytest.raises(tensorbus.PluginError, match="'npu:1' is taken"):
            one.register(MockDevice("npu:1"))


CUSTOM = """
@hookimpl
def tensorbus_operators():
    infer = lambda x, factor: TensorInfo(x.dtype, x.shape)
    return [Operator("acme.Scale", infer, kernel=lambda x, factor: x * factor)]
"""


def custom_model():
    model = text_model(
        "g (float[N] x) => (float[N] y) { a = Neg(x) b = acme.Scale<factor = 3.0>(a) y = Abs(b) }"
    )
    model.opset_import.add(domain="acme", version=1)
    return model


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_a_custom_operator_runs_inside_a_known_subgraph(install, mock_device, device):
    with pytest.raises(tensorbus.TensorbusError, match=r"acme\.Scale"):
        tensorbus.load(custom_model())
    install("scale", CUSTOM)
    mock_device("npu")
    model = tensorbus.load(custom_model(), device)
    assert model.run({"x": [1, -2]})["y"].tolist() == [3, 6]
    assert [stage.kind for stage in model.stages] == ["known"]


def test_a_custom_operator_is_held_to_its_shape_rule(tensorbus_runtime):
    class Plugin:
        @hookimpl
        def tensorbus_operators(self):
            return [Operator("acme.Scale", lambda x, factor: x, lambda x, factor: np.tile(x, 2))]

    tensorbus_runtime.register(Plugin())
    with pytest.raises(tensorbus.TensorbusError):
        tensorbus_runtime.compile(custom_model()).run({"x": [1, 2]})


def test_two_plugins_may_not_define_one_operator(install):
    install("first", CUSTOM)
    install("second", CUSTOM)
    errors = {record.name: record.error for record in tensorbus.Runtime().plugins}
    assert errors["first"] is None and "'acme.Scale' is defined by plugin 'first'" in errors["second"]
