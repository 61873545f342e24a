"""The `tensorbus devices` command."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import click

from tensorbus._cli.messages import byte_size, print_json
from tensorbus._cli.model_options import json_option
from tensorbus.errors import PluginError

_STATUS_STYLES = {"computes": "green", "opens": "yellow", "fails": "red"}


@click.command()
@json_option
def devices(as_json: bool) -> None:
    """List the devices, with their options, and check that each works.

    A plugin that cannot be loaded is named, with its distribution and its error.
    """
    from tensorbus._cli.terminal import show, spinner
    from tensorbus._runtime import Runtime

    with Runtime() as runtime, spinner("Checking the devices"):
        found = [_device(runtime, label) for label in runtime.devices]
        plugins = [
            {
                "name": plugin.name,
                "distribution": plugin.distribution,
                "version": plugin.version,
                "error": str(plugin.error) if plugin.error else None,
            }
            for plugin in runtime.plugins
        ]
    if as_json:
        print_json({"devices": found, "plugins": plugins})
    else:
        show(*_parts(found, [plugin for plugin in plugins if plugin["error"]]))


def _device(runtime: Any, label: str) -> dict[str, Any]:
    from tensorbus._schema import describe
    from tensorbus._tools.probe import probe_device

    device = runtime.devices[label]
    plugin = next((plugin for plugin in runtime.plugins if label in plugin.devices), None)
    try:
        options = [dataclasses.asdict(option) for option in describe(device.Options)]
    except PluginError:  # the probe meets the same error, and reports it
        options = []
    probed = probe_device(runtime, label)  # first, since a driver learns what it drives only when it opens
    return {
        "name": label,
        "description": device.description,
        "distribution": plugin and plugin.distribution,
        "version": plugin and plugin.version,
        "memory": "host" if device.memory is None else "device",
        "capacity": None if device.memory is None else device.memory.capacity,
        "options": options,
        **probed._asdict(),
    }


def _parts(found: list[dict[str, Any]], broken: list[dict[str, Any]]) -> Iterator[Any]:
    from tensorbus._cli.terminal import table, text

    first_instances: dict[str, dict[str, Any]] = {}
    for index, device in enumerate(found):
        if index:
            yield ""
        yield text(device["name"], "bold") + text(f"  {device['description']}")
        status = ": ".join(filter(None, (device["status"], device["detail"])))
        own_memory = (
            "its own" if device["capacity"] is None else f"{byte_size(device['capacity'])} of its own"
        )
        facts = [
            ("status", text(status, _STATUS_STYLES[device["status"]])),
            ("memory", "the host's" if device["memory"] == "host" else own_memory),
            ("from", _origin(device)),
        ]
        first = first_instances.setdefault(device["name"].partition(":")[0], device)
        repeated = first is not device and first["options"] == device["options"]
        if repeated or not device["options"]:
            facts.append(("options", f"as {first['name']}" if device["options"] else "none"))
        yield table(("", ""), facts, indent=2)
        if device["options"] and not repeated:
            rows = [(o["name"], o["type"], _default(o["default"]), o["help"]) for o in device["options"]]
            yield table(("option", "type", "default", "meaning"), rows, indent=2)
    for plugin in broken:
        yield ""
        yield text(f"broken plugin {plugin['name']}", "bold red")
        yield table(("", ""), [("from", _origin(plugin)), ("error", plugin["error"])], indent=2)


def _origin(record: dict[str, Any]) -> str:
    return " ".join(filter(None, (record["distribution"], record["version"]))) or "unknown"


def _default(value: Any) -> str:
    return "-" if value is None else value if isinstance(value, str) else json.dumps(value)
