import json
from pathlib import Path

import pytest

from tensorbus import ConfigError
from tensorbus._config import Config, Settings, flag_settings, is_config
from tensorbus._schema import json_schema, parse_value
from tests.project.commands import ROOT

PLAIN = """\
model: m.onnx
devices: [npu, cpu]
options:
  npu:
    table: t.bin
    depth: 2
shapes:
  x: [1, 3]
"""


@pytest.fixture
def read(tmp_path):
    def read(content, **flags):
        path = tmp_path / "c.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Settings.read(str(path), flag_settings(**flags))

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("  ", "\t"),
        PLAIN.replace("  ", "\N{NO-BREAK SPACE}" * 2),
        PLAIN.replace(": ", ":\t"),
        PLAIN.replace(": ", ":\N{NO-BREAK SPACE}"),
        f"```yaml\n{PLAIN}```\n",
        PLAIN.replace("model", "Model").replace("devices", "DEVICES"),
        PLAIN.replace("[npu, cpu]", "npu, cpu"),
        PLAIN.replace("[1, 3]", "1x3"),
        PLAIN.replace("[1, 3]", "(1, 3)"),
        PLAIN.replace("depth: 2", "<<: {depth: 2, table: other}"),
        f"---\nversion: 1\n{PLAIN}inputs:\n---\n",
    ],
)
def test_other_spellings_mean_the_same(read, content):
    assert read(content).config == read(PLAIN).config


def test_paths_are_relative_to_the_file_and_flags_to_the_working_folder(read, tmp_path):
    config = read(PLAIN, options=["npu.other=o.bin"], output="out.npz").config
    assert config.model == str(tmp_path / "m.onnx")
    assert parse_value(Path, config.options["npu"]["table"]) == tmp_path / "t.bin"
    assert parse_value(Path, config.options["npu"]["other"]) == Path("o.bin")
    assert config.output == Path("out.npz")
    assert read("model: hf://a/b/c.onnx").config.model == "hf://a/b/c.onnx"


def test_names_stay_text(read):
    names = ["no", "010", "1e3", "null", "1.10", "2024-01-01", "input:0"]
    config = read("model: m\nshapes:\n" + "".join(f"  {name}: [1]\n" for name in names)).config
    assert list(config.shapes) == names


BOMB = "model: m\na0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
TOWER = "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(2000))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("model: m\ndevice: cpu", "c.yaml:2: unknown key 'device'. Did you mean 'devices'?"),
        ("# nothing", "c.yaml: the key 'model' is missing"),
        ("- model: m", "c.yaml:1: expected a mapping"),
        ("model: m\nversion: 2", "c.yaml:2: version: expected 1"),
        ("model: m\n\nmodel: n", "c.yaml:3: the key 'model' is repeated from line 1"),
        ("model: m\nModel: n", "c.yaml:2: Model: 'model' is given twice"),
        ("model: m\nshapes:\n  x:\n    - 1\n    - two", "c.yaml:5: shapes.x[1]: expected a whole number"),
        ("model: m\nshapes: {x: [-1, 3]}", "c.yaml:2: shapes.x[0]: expected a size of 0 or more"),
        ("model: m\ninputs:\n  x: {random: norml}", "c.yaml:3: inputs.x.random: expected one of normal"),
        ("model: m\ninputs:\n  x: {randm: normal}", "Did you mean 'random'?"),
        ("model: m\ninputs:\n  x: {random: normal, low: 1}", "'low' does not apply to normal"),
        ("model: m\noutput: m.onnx", "c.yaml:2: output: expected a name that ends in .npz"),
        ("model: m\ndevices: [cpu\noutput: a.npz", "c.yaml:2: this is not valid YAML"),
        ('model: "C:\\models\\m.onnx"', "use single quotes"),
        ("model: m\noptions:\n    a:\n\tb: 1", "c.yaml:4: tabs and spaces are mixed"),
        (PLAIN.replace("    table", "\ttable"), "c.yaml:5: tabs and spaces are mixed"),
        ("model: m\n---\nmodel: n", "c.yaml:2: a second document"),
        ("model: !!python/name:os.getcwd", "c.yaml:1: the tag"),
        (b"model: m\n# caf\x81e", "c.yaml:2: this is not UTF-8"),
        ("model: m\ninputs: \x1b", "c.yaml:2: '\\x1b' is no text"),
        ("model: &m [*m]", "no anchor &m"),
        pytest.param("model: " + "[" * 70 + "]" * 70, "may nest 64 deep", id="nesting"),
        pytest.param("model: " + "[" * 100_000, " nest", id="endless nesting"),
        ("model: m\nconstants: {x: 1}\ninputs: {x: 2}", "c.yaml:3: 'x' is both a constant and an input"),
        pytest.param(TOWER, "may nest 64 deep", id="nesting by alias"),
        pytest.param(BOMB, "1,000,000 values", id="expansion"),
        pytest.param("#" * (5 << 20), "4 MiB", id="size"),
    ],
)
def test_a_fault_names_file_line_and_cause(read, content, words):
    with pytest.raises(ConfigError) as caught:
        read(content)
    assert words in str(caught.value)


def test_flags_override_single_settings(read):
    config = read(PLAIN, options=["NPU.Depth=5", "cpu.a.b=[1, 2]"], shapes=["y=2,2"]).config
    assert config.options == {"npu": {"table": "t.bin", "depth": "5"}, "cpu": {"a": {"b": ["1", "2"]}}}
    assert config.shapes == {"x": (1, 3), "y": (2, 2)}
    assert read(PLAIN, devices=["cpu"]).config.devices == ("cpu",)


def test_a_flag_freezes_a_files_input_and_frees_its_constant(read):
    config = read("{model: m, inputs: {a: 1}, constants: {b: 2}}", constants=["a=3"], inputs=["b=4"]).config
    assert (config.constants.names, config.inputs.names) == ({"a"}, {"b"})


@pytest.mark.parametrize(
    ("path", "flags", "start"),
    [
        (("options", "npu", "table"), {}, "c.yaml:5: "),
        (("options", "npu", "table", "deeper"), {"options": ["npu.depth=1"]}, "c.yaml:5: "),
        (("options", "npu", "depth"), {"options": ["npu.depth=1"]}, ""),
        (("devices", 1), {}, "c.yaml:2: "),
        (("devices", 1), {"devices": ["a", "b"]}, ""),
    ],
)
def test_later_errors_get_the_line_unless_a_flag_gave_the_value(read, path, flags, start):
    with pytest.raises(ConfigError) as caught, read(PLAIN, **flags).located():
        raise ConfigError("wrong", path=path)
    assert Path(str(caught.value)).name == f"{start}wrong"


@pytest.mark.parametrize("flags", [{"options": ["threads=1"]}, {"shapes": ["1,3"]}, {"inputs": ["x=[1"]}])
def test_malformed_flags(flags):
    with pytest.raises(ConfigError, match=r"^--"):
        flag_settings(**flags)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.YML", b"", True),
        ("a.txt", b"# mine\nmodel: m.onnx", True),
        ("a", "model: m.onnx".encode("utf-16"), True),
        ("a.onnx", b"\x08\x0a\x00\nmodel: m", False),
        ("a.xml", b"<net>\nmodel: m</net>", False),
    ],
)
def test_configs_are_told_from_models(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert is_config(str(tmp_path / name)) is expected


def test_the_json_schema_and_the_docs_have_every_key():
    schema = json.loads(json.dumps(json_schema(Config)))
    assert schema["required"] == ["model"]
    page = (ROOT / "docs" / "configs.md").read_text()
    assert [key for key in schema["properties"] if f"| `{key}` |" not in page] == []
