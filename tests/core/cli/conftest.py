import sys
import textwrap

import onnx
import pytest
from click.testing import CliRunner

from tensorbus._cli import main
from tests.helpers import text_model


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli():
    def invoke(*args, status=0):
        result = CliRunner().invoke(main, args, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def save():
    def save(text, **constants):
        model = text_model(text, **constants)
        onnx.save(model, "m.onnx")
        return model

    return save


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a one-module plugin as the distribution `tensorbus-NAME` 1.2."""
    site = tmp_path / "site"
    names = []

    def install(name, source):
        metadata = site / f"tensorbus_{name}-1.2.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: tensorbus-{name}\nVersion: 1.2\n")
        (metadata / "entry_points.txt").write_text(f"[tensorbus]\n{name} = plugin_{name}\n")
        (site / f"plugin_{name}.py").write_text("from tensorbus.plugin import *\n" + textwrap.dedent(source))
        monkeypatch.syspath_prepend(site)
        names.append(f"plugin_{name}")

    yield install
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def toy(install):
    """The device `toy`, which takes Relu, and multiplies by the number in the file of its option `gain`."""
    install(
        "toy",
        """
        import dataclasses, pathlib

        @dataclasses.dataclass
        class ToyOptions:
            gain: pathlib.Path | None = dataclasses.field(default=None, metadata={"help": "a [red] file"})

        class Toy(NumpyDevice):
            name = "toy"
            description = "A toy"
            Options = ToyOptions
            kernels = {"Relu": None}
            memory = SimulatedMemory(1 << 20)

            def open(self, session):
                if session.options.gain:
                    gain = float(session.options.gain.read_text())
                    self.kernels = {"Relu": lambda x: x.clip(0) * gain}
                    session.warn("the gain\\nis set")

        @hookimpl
        def tensorbus_devices():
            return [Toy()]
        """,
    )
