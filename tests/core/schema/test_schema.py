import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pytest

from tensorbus import ConfigError, PluginError
from tensorbus._schema import Scalar, describe, json_schema, parse, parse_value

Generation = Literal["2.0", "3.0", "3.5"]


class Mode(enum.Enum):
    HOST = "host"
    DEVICE = "device"


@dataclass(frozen=True)
class Window:
    low: float = 0.0
    high: float = 1.0

    def __post_init__(self):
        if self.low > self.high:
            raise ConfigError("low is above high", path=["low"])
        if self.high == 13:
            raise ValueError("unlucky")


@dataclass(frozen=True)
class Options:
    threads: int | None = field(default=None, metadata={"help": "how many", "min": 1, "max": 64})
    generation: Generation = "3.5"
    cache_dir: Path | None = None
    window: Window = Window()


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (bool, "on", True),
        (bool, "No", False),
        (bool, 0, False),
        (bool, np.True_, True),
        (int, "4", 4),
        (int, "010", 10),
        (int, "0x10", 16),
        (int, "1_000", 1000),
        (int, "1e3", 1000),
        (int, "9007199254740993.0", 9007199254740993),
        (int, 4.0, 4),
        (int, np.int8(3), 3),
        (float, "1e-3", 0.001),
        (float, 2, 2.0),
        (float, "-.inf", -math.inf),
        (float, np.float32(0.5), 0.5),
        (str, Scalar("no"), "no"),
        (Generation, 3.5, "3.5"),
        (Generation, 3, "3.0"),
        (Literal["int8", "int16"], "INT8", "int8"),
        (Literal["on", "off", "auto"], False, "off"),
        (Literal[1, 2], "2", 2),
        (Mode, "Device", Mode.DEVICE),
        (list[int], 3, [3]),
        (list[str], "cpu", ["cpu"]),
        (Sequence[int], np.arange(2), (0, 1)),
        (tuple[int, str], ["1", "a"], (1, "a")),
        (dict[str, float], {"a": "1"}, {"a": 1.0}),
        (int | str, Scalar("4"), 4),
        (int | str, Scalar("4", quoted=True), "4"),
        (int | float, "0.5", 0.5),
        (bool | int, Scalar("1"), 1),
        (int | Literal["auto"], "AUTO", "auto"),
        (list[int] | int, 3, 3),
        (Path | None, None, None),
        (
            Any,
            {Scalar("no"): [Scalar("1e-3"), Scalar("off"), Scalar("7", True)]},
            {"no": [0.001, False, "7"]},
        ),
    ],
)
def test_values_are_read_as_people_type_them(hint, given, expected):
    result = parse_value(hint, given)
    assert result == expected
    assert type(result) is type(expected)


@pytest.mark.parametrize(
    ("hint", "given"),
    [
        (int, True),
        (int, np.True_),
        (int, 2.5),
        (int, "1,000"),
        (int, math.nan),
        (int, "9" * 5000),
        (int, None),
        (float, True),
        (float, "0,5"),
        (bool, 2),
        (bool, "maybe"),
        (str, True),
        (str, ["a"]),
        (Path, ""),
        (Literal[1, 2], True),
        (Generation, 4),
        (tuple[int, int], [1]),
        (dict[str, int], [1]),
        (int | None, "x"),
    ],
)
def test_nothing_is_misread(hint, given):
    with pytest.raises(ConfigError, match=r"expected .+, got "):
        parse_value(hint, given)


@pytest.mark.parametrize(
    ("data", "path", "words"),
    [
        ({"thread": 2}, ("thread",), "cpu: unknown key 'thread'. Did you mean 'threads'?"),
        ({"zzz": 2}, ("zzz",), "The keys here are: threads, generation"),
        ({"threads": "many"}, ("threads",), "cpu.threads: expected a whole number, got 'many'."),
        ({"threads": 0}, ("threads",), "expected at least 1, got 0"),
        ({"threads": 65}, ("threads",), "expected at most 64"),
        ({"threads": 1, "Threads": 2}, ("Threads",), "given twice"),
        ({"generation": "3.6"}, ("generation",), "one of 2.0, 3.0, 3.5"),
        ({"window": {"low": 2}}, ("window", "low"), "low is above high"),
        ({"window": {"high": 13}}, ("window",), "unlucky"),
        ("threads:2", (), "with a colon and a space"),
        (Options(threads=-1), ("threads",), "at least 1"),
    ],
)
def test_errors_lead_to_the_setting(data, path, words):
    with pytest.raises(ConfigError) as caught:
        parse(Options, data, path=("cpu",))
    assert caught.value.path == ("cpu", *path)
    assert words in str(caught.value)


def test_keys_take_any_case_and_paths_start_from_their_base(tmp_path):
    assert parse(Options, {"Cache-Dir": "c"}, base=tmp_path).cache_dir == tmp_path / "c"
    assert parse(Options, {"cache_dir": Scalar("c", base=tmp_path)}).cache_dir == tmp_path / "c"
    assert parse(Options, {"cache_dir": "~/c"}, base=tmp_path).cache_dir == Path.home() / "c"
    assert parse(Options, None) == Options()


def test_options_that_are_no_dataclass_are_the_plugins_fault():
    with pytest.raises(PluginError, match="dataclass"):
        parse(dict, {})


def test_descriptions():
    threads, generation, _, window = describe(Options)
    assert (threads.name, threads.type, threads.default, threads.help) == ("threads", "int", None, "how many")
    assert generation.type == "2.0 | 3.0 | 3.5"
    assert window.default == {"low": 0.0, "high": 1.0}


def test_json_schema():
    schema = json_schema(Options)
    assert schema["additionalProperties"] is False
    assert schema["properties"]["threads"] == {
        "anyOf": [{"type": "integer"}, {"type": "null"}],
        "description": "how many",
        "minimum": 1,
        "maximum": 64,
        "default": None,
    }
    assert {"3.5", 3.5} <= set(schema["properties"]["generation"]["enum"])
