"""How a config names models and devices."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self

from tensorbus._schema import KeyPath, normal_key, parse_value


class Location(str):
    """A path, or an address such as `hf://owner/repo/model.onnx`."""

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> Self:
        return cls(data if isinstance(data, str) and "://" in data else parse_value(Path, data, path, base))

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        return {"type": "string"}


class DeviceList(tuple[str, ...]):
    """Devices in order of priority, as a list or with commas between them."""

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> Self:
        items = parse_value(list[str], data, path)
        return cls(name.strip() for item in items for name in item.split(",") if name.strip())

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        return {"type": ["array", "string"], "items": {"type": "string"}}


def device_name(label: str) -> str:
    """A device's name without its instance number, in one spelling: `Gna-Sim:1` gives `gna_sim`."""
    return normal_key(label).partition(":")[0]
