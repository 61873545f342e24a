"""The `tensorbus schema` command."""

from __future__ import annotations

import json

import click


@click.command()
def schema() -> None:
    """Print the JSON Schema of config files, for an editor to check them with.

    It includes the options of the installed devices.
    """
    from tensorbus._config import Config
    from tensorbus._runtime import Runtime
    from tensorbus._schema import json_schema

    document = json_schema(Config)
    with Runtime() as runtime:
        devices = {device.name: json_schema(device.Options) for device in runtime.devices.values()}
    document["properties"]["options"]["properties"] = devices
    document["anyOf"] = [{"required": [key]} for key in (*document.pop("required"), "matrix")]
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Tensorbus config"}
    click.echo(json.dumps(head | document, indent=2, default=str))
