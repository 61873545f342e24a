import json

import onnx
import yaml
from click.testing import CliRunner

import tensorbus
from tensorbus._cli import main
from tests.helpers import text_model


class Project:
    """A folder with a model and a config."""

    def __init__(self, folder):
        self.folder = folder

    def model(self, text, names=(), **constants):
        model = text_model(text, **constants)
        for node, name in zip(model.graph.node, names, strict=False):
            node.name = name
        onnx.save(model, self.folder / "model.onnx")

    def echo(self, shape):
        """A model whose output is its input, to show what reached it."""
        self.model(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Identity(x) }}")

    def write(self, **config):
        path = self.folder / "run.yaml"
        path.write_text(yaml.safe_dump({"model": "model.onnx", **config}, sort_keys=False))
        return str(path)

    def invoke(self, *flags, command="run", **config):
        arguments = [command, self.write(**config), *map(str, flags)]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    def json(self, command, *flags, **config):
        result = self.invoke("--json", *flags, command=command, **config)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def rows(self, **config):
        return self.json("run", **config)["rows"]

    def figures(self, **config):
        return self.rows(**config)[0]["figures"]

    def results(self, **config):
        return list(tensorbus.read_results(self.rows(results="out", **config)[0]["results"]))

    def error(self, **config):
        result = self.invoke(**config)
        assert result.exit_code == 2, result.output
        return result.stderr
