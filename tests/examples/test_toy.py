"""The guide's accelerator."""

import pytest

import tensorbus
from tests.helpers import assert_outputs_match, normal, onnxruntime_outputs, text_model
from tests.project.commands import ROOT

TOY = ROOT / "examples" / "plugins" / "toy"


def test_it_has_at_most_forty_lines():
    assert len((TOY / "tensorbus_toy.py").read_text().splitlines()) <= 40


@pytest.mark.parametrize("file", ["tensorbus_toy.py", "pyproject.toml"])
def test_the_guide_shows_it_as_it_is(file):
    assert (TOY / file).read_text() in (ROOT / "docs" / "guides" / "write-a-plugin.md").read_text(
        encoding="utf-8"
    )


def test_it_sums_over_tiles_and_leaves_vectors_to_the_next_device(install):
    install("toy")
    graph = "g (float[2,3,300] x) => (float[2,3] z) { y = MatMul(x, w) z = MatMul(y, v) }"
    model = text_model(graph, w=normal(300, 5, seed=1), v=normal(5, seed=2))
    inputs = {"x": normal(2, 3, 300)}
    with tensorbus.load(model, ["toy", "cpu"]) as loaded:
        assert [record.device for record in loaded.placement] == ["toy", "cpu"]
        assert "reshape the vector" in loaded.placement[1].reason
        assert_outputs_match(loaded.run(inputs), onnxruntime_outputs(model, inputs), atol=1e-3)
