"""The pytest plugin that provides pyACL. Every pytest run loads it, so it imports the simulator late."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from types import ModuleType

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tensorbus").addoption
    add(
        "--tensorbus-acl",
        action="store_true",
        help="provide the simulator as acl, aclruntime, ais_bench and atc, to conftests and children too",
    )
    add(
        "--tensorbus-acl-strict",
        action="store_true",
        help="the same, and the sanitiser's findings fail tests",
    )
    add("--tensorbus-acl-config", metavar="FILE", help="the same, with the settings of a YAML file")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Provide the simulator before any conftest loads, since one may import code that imports `acl`."""
    given = early_config.known_args_namespace
    settings: dict[str, object] = {"strict": True} if given.tensorbus_acl_strict else {}
    if given.tensorbus_acl_config:
        from tensorbus.plugin import ConfigError
        from tensorbus_ascend_sim.acl._settings import Settings

        settings["config"] = os.path.abspath(given.tensorbus_acl_config)
        try:
            Settings.of(settings)
        except ConfigError as error:
            raise pytest.UsageError(str(error)) from None
    if settings or given.tensorbus_acl:
        from tensorbus_ascend_sim._launcher.toolkit import TOOLKIT, settings_variable

        stack = contextlib.ExitStack()
        stack.enter_context(TOOLKIT.provided(settings_variable(settings)))
        early_config.add_cleanup(stack.close)


@pytest.fixture
def acl() -> Iterator[ModuleType]:
    """The simulated `acl` module, as in a new process. `acl.sim` injects faults and maps models."""
    from tensorbus_ascend_sim._launcher.toolkit import TOOLKIT, settings_variable

    if other := TOOLKIT.real_module("acl"):
        pytest.skip(f"`import acl` finds {other.origin}, which the simulator does not shadow")
    from tensorbus_ascend_sim import acl as simulator
    from tensorbus_ascend_sim.acl._machine import machine

    with TOOLKIT.provided(settings_variable({})):
        simulator.sim.reset()
        yield simulator
        findings = simulator.sim.findings() if machine().settings.strict else []
        simulator.sim.reset()
    if findings:
        pytest.fail("\n".join(["the ACL sanitiser found:", *map(str, findings)]), pytrace=False)
