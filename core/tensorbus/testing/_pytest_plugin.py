"""The pytest plugin. Every pytest run loads it, so it imports the core only for a test that asks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tensorbus import Runtime
    from tensorbus.testing import ArmedFault, MockDevice, Sandbox

_INSTALLED = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tensorbus").addoption
    add(
        "--tensorbus-device",
        action="append",
        default=[],
        metavar="NAME",
        help="run tests marked each_device here; repeat it for more (default: all that need no hardware)",
    )
    add(
        "--tensorbus-onnxruntime",
        action="store_true",
        help="put the stand-in in place of onnxruntime, for conftests and child processes too",
    )
    add("--tensorbus-onnxruntime-config", metavar="FILE", help="the same, with a config of `tensorbus exec`")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Install the stand-in for `onnxruntime` before any conftest can import the application."""
    given = early_config.known_args_namespace
    if given.tensorbus_onnxruntime or given.tensorbus_onnxruntime_config:
        from tensorbus.errors import ConfigError
        from tensorbus.testing._onnxruntime import stand_in_provided

        stack = contextlib.ExitStack()
        try:
            stack.enter_context(stand_in_provided(given.tensorbus_onnxruntime_config))
        except ConfigError as error:
            raise pytest.UsageError(str(error)) from None
        early_config.add_cleanup(stack.close)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "each_device(*names): run once for each Tensorbus device, whose name is the argument `device`",
    )
    if config.getoption("tensorbus_device"):
        _chosen_devices(config)  # a misspelt name ends the run at once


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("each_device")
    if marker is None:
        return
    if "device" not in metafunc.fixturenames:
        name = metafunc.definition.name
        pytest.fail(f"{name} is marked each_device, so it must take an argument `device`", pytrace=False)
    names = _chosen_devices(metafunc.config)
    if marker.args:
        narrowed = bool(metafunc.config.getoption("tensorbus_device"))
        names = [name for name in marker.args if not narrowed or name.lower() in map(str.lower, names)]
    metafunc.parametrize("device", names)


@pytest.fixture
def tensorbus_sandbox() -> Iterator[Sandbox]:
    """Holds the test's mocks and faults, and fails the test if device memory leaks."""
    from tensorbus.testing import Sandbox

    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def tensorbus_runtime(tensorbus_sandbox: Sandbox) -> Runtime:
    """A runtime for this test alone, which is closed after it."""
    return tensorbus_sandbox.runtime


@pytest.fixture
def mock_device(tensorbus_sandbox: Sandbox) -> Callable[..., MockDevice]:
    """`mock_device("npu", ...)` adds a `MockDevice` to every runtime that the test makes."""
    return tensorbus_sandbox.mock_device


@pytest.fixture
def inject_fault(tensorbus_sandbox: Sandbox) -> Callable[..., ArmedFault]:
    """`inject_fault("cpu", "launch", nth=2)` arms a fault in every runtime that the test makes."""
    return tensorbus_sandbox.inject_fault


@pytest.fixture
def onnxruntime_on(tensorbus_sandbox: Sandbox) -> Iterator[Callable[..., None]]:
    """`onnxruntime_on("ascend_sim", "cpu", ...)` sets the devices of the test's `onnxruntime` sessions."""
    from tensorbus.testing._onnxruntime import devices_chosen_by_test

    with devices_chosen_by_test() as choose:
        yield choose


def _chosen_devices(config: pytest.Config) -> list[str]:
    if _INSTALLED not in config.stash:
        from tensorbus import ConfigError, Runtime
        from tensorbus._registry import device_label

        given = [name for names in config.getoption("tensorbus_device") for name in names.split(",") if name]
        with Runtime() as runtime:
            try:
                chosen = [device_label(runtime.device(name)) for name in given]
            except ConfigError as error:
                raise pytest.UsageError(f"--tensorbus-device: {error}") from None
            every = [
                label
                for label, device in runtime.devices.items()
                if not (device.index or device.needs_hardware)
            ]
            config.stash[_INSTALLED] = list(dict.fromkeys(chosen)) or every
    return config.stash[_INSTALLED]
