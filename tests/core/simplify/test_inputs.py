import numpy as np
import pytest

from tensorbus._graph import Symbol, constant, info
from tensorbus.errors import ConfigError, ModelError
from tests.core.simplify.checks import op_types, simplified
from tests.helpers import normal, text_model

MODEL = text_model(
    """g (float[N,3] image, float[N,3] mask, int8 rate, float[3] bias) => (float[7,7] y, int8 twice) {
    a = Add(image, mask) y = Add(a, bias) twice = Add(rate, rate) }""",
    bias=normal(3),
)


def test_the_file_is_trusted_for_inputs_alone():
    graph = simplified(MODEL)
    assert [value.name for value in graph.inputs] == ["image", "mask", "rate"]
    first, second = (info(value).shape[0] for value in graph.inputs[:2])
    assert (first.name, second.name) == ("N", "N")
    assert first is not second
    rows, columns = info(graph.outputs[0]).shape
    assert (type(rows), columns) == (Symbol, 3)


def test_pins_and_freezes():
    graph = simplified(
        MODEL, shapes={"image": [4, 3], "mask": [-1, 3]}, constants={"rate": 21, "bias": [1, 2, 3]}
    )
    assert [str(info(value)) for value in graph.inputs] == ["float32 [4, 3]", "float32 [N, 3]"]
    assert op_types(graph) == ["Add", "Add"]
    np.testing.assert_array_equal(constant(graph.outputs[1]), np.int8(42), strict=True)
    np.testing.assert_array_equal(constant(graph[1].inputs[1]), np.float32([1, 2, 3]), strict=True)


@pytest.mark.parametrize(
    ("setting", "name", "given", "message"),
    [
        ("shapes", "imgae", [1, 3], "Did you mean 'image'"),
        ("shapes", "image", [1, 4], r"\[N, 3\].*\[1, 4\]"),
        ("shapes", "image", [3], r"\[N, 3\].*\[3\]"),
        ("shapes", "image", [-2, 3], "list of sizes"),
        ("shapes", "image", [1.5, 3], "list of sizes"),
        ("shapes", "image", 3, "list of sizes"),
        ("constants", "Rate", 1, "Did you mean 'rate'"),
        ("constants", "rate", 300, "does not fit int8"),
        ("constants", "rate", 2**80, "rate"),
        ("constants", "rate", 1.5, "does not fit int8"),
        ("constants", "rate", "fast", "numbers"),
        ("constants", "rate", [1, 2], r"shape \[2\]"),
        ("constants", "bias", [1e99] * 3, "does not fit float32"),
        ("constants", "bias", [[1], [2, 3]], "bias"),
    ],
)
def test_bad_settings(setting, name, given, message):
    with pytest.raises(ConfigError, match=message) as caught:
        simplified(MODEL, **{setting: {name: given}})
    assert caught.value.path == (setting, name)


def test_pins_that_contradict_each_other_are_named():
    with pytest.raises(ModelError, match=r"image pinned to \[4, 3\], mask pinned to \[5, 3\].*Add"):
        simplified(MODEL, shapes={"image": [4, 3], "mask": [5, 3]})
