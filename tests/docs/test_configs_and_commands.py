"""Every YAML block and every `tensorbus` command line on a page is one that the product accepts."""

import itertools
import re
import shlex

import click
import pytest
import yaml

import tensorbus
from tensorbus._applications.settings import ExecConfig
from tensorbus._cli import main
from tensorbus._config import Config
from tensorbus._config.yaml_text import read_yaml
from tensorbus.plugin import ConfigError, parse_options, read_options
from tensorbus_ascend_sim import chips
from tensorbus_ascend_sim.acl._settings import Settings as AclSettings
from tests.docs.pages import blocks_in

YAML = blocks_in("yaml")
COMMANDS = [
    pytest.param(line, id=f"{block}+{number}")
    for block in blocks_in("sh")
    for number, line in enumerate(block.code.replace("\\\n", " ").splitlines())
    if line.startswith("tensorbus ")
]


@pytest.fixture(scope="module")
def runtime():
    with tensorbus.Runtime() as runtime:
        yield runtime


def check_yaml(text, file, runtime):
    """Reads the text as the kind of file that its keys show it to be."""
    file.write_text(text, encoding="utf-8")
    keys = yaml.safe_load(text)
    if "twins" in keys:
        AclSettings.of({"config": file})
    elif "chips" in keys:
        chips(file)
    elif "array" in keys:
        read_options(runtime.device("npu_sim").Options, file)
    elif "models" in keys:
        check_devices(read_options(ExecConfig, file), runtime)
    else:  # a page may show a few keys of a config, without the model
        check_devices(parse_options(Config, {"model": "model.onnx", **read_yaml(file).data}), runtime)


def check_devices(config, runtime):
    options = list(config.options.items())
    devices = list(config.devices)
    if matrix := getattr(config, "matrix", None):
        devices += itertools.chain(*matrix.devices)
        for device, axes in matrix.options.items():
            options += [(device, {key: value}) for key, values in axes.items() for value in values]
    for device in devices:
        runtime.device(device)
    for device, given in options:
        # Parsing a calibration would look for the reader's own data.
        checked = {key: None if key == "calibration" else value for key, value in given.items()}
        parse_options(runtime.device(device).Options, checked)


def check_command(line):
    words = shlex.split(line, comments=True)
    _, name, *arguments = itertools.takewhile(lambda word: not re.fullmatch(r"[|>&;]+", word), words)
    group = click.Context(main, **main.context_settings)
    _, command, _ = main.resolve_command(group, [name])
    command.make_context(name, arguments, parent=group)


@pytest.mark.parametrize("block", YAML, ids=str)
def test_a_yaml_block_is_valid(block, runtime, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for other in YAML:  # it may name another file of its page
        if other.page == block.page and other.title:
            (tmp_path / other.title).write_text(other.code, encoding="utf-8")
    check_yaml(block.code, tmp_path / "block.yaml", runtime)


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_line_parses(line):
    check_command(line)


@pytest.mark.parametrize(
    "text",
    [
        "device: cpu",
        "devices: [ascend]",
        "options: {cpu: {thread: 1}}",
        "matrix: {options: {gna_sim: {precision: [int8, int4]}}}",
        "models: {a: {pins: {}}}",
    ],
)
def test_a_wrong_config_is_noticed(text, runtime, tmp_path):
    with pytest.raises(ConfigError):
        check_yaml(text, tmp_path / "block.yaml", runtime)


@pytest.mark.parametrize("line", ["tensorbus walk a.onnx", "tensorbus run a.onnx --fix 1", "tensorbus run"])
def test_a_wrong_command_line_is_noticed(line):
    with pytest.raises(click.UsageError):
        check_command(line)
