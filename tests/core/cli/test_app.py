import os
import subprocess
import sys

import tensorbus

RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tensorbus", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "onnx", "onnx_ir", "rich", "yaml", "pluggy", "tensorbus_cpu"}
    assert all(name in result.stdout for name in ("run", "explain", "devices"))


def test_version(cli):
    assert cli("--version").stdout == f"tensorbus {tensorbus.__version__}\n"


def test_a_wrong_command_gets_a_suggestion(cli, save):
    save(RELU)
    assert "Did you mean 'explain'?" in cli("explian", status=2).stderr
    assert "Did you mean 'tensorbus run m.onnx'?" in cli("m.onnx", status=2).stderr


def test_plugins_add_commands_whatever_another_plugin_does(cli, install):
    hook = "import click\n@hookimpl\ndef tensorbus_cli_commands():\n    return "
    install("good", hook + "[click.Command('greet', callback=lambda: print('hello'), help='Say hello.')]")
    install("bad", hook + "1 / 0")
    assert "Say hello." in cli("--help").stdout
    result = cli("greet")
    assert result.stdout == "hello\n"
    assert "plugin 'bad' failed" in result.stderr


def test_ctrl_c_is_quiet(cli, save, mocker):
    save(RELU)
    mocker.patch("tensorbus.Model.run", side_effect=KeyboardInterrupt)
    assert cli("run", "m.onnx", status=130).output == ""


def test_a_closed_pipe_is_quiet(save):
    save(RELU)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tensorbus", "explain", "m.onnx"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")
