"""`explain` opens with the answer, and its remedies work."""

import numpy as np
import pytest

from tests.helpers import normal

DEPTHWISE = """g (float[1, 8, 6, 6] x) => (float[1, 128] y) {
    a = Conv<group = 8>(x, w)  b = Relu(a)  c = Flatten(b)  d = MatMul(c, v)  y = Softmax(d)
}"""
OLD = {"devices": ["gna_sim", "cpu"], "options": {"gna_sim": {"generation": "2.0"}}}


@pytest.fixture
def depthwise(project):
    project.model(DEPTHWISE, w=normal(8, 1, 3, 3), v=normal(128, 128))
    return project


def test_the_answer_comes_first_and_the_named_option_takes_the_node(depthwise):
    answer, _, what, why, remedy = depthwise.invoke(command="explain", **OLD).stdout.splitlines()[:5]
    assert answer.startswith("model partly fits gna_sim (generation 2.0")
    assert "depthwise Conv 1" in what and "generation 2.0" in why
    assert remedy == "  remedy: --option gna_sim.generation=3.5 takes it"  # 3.0 needs a height of 16
    mended = depthwise.json("explain", *remedy.split()[1:3], **OLD)
    assert [each["ops"] for each in mended["refusals"]] == [{"Softmax": 1}]
    assert "best class" in mended["remedies"][0]["remedy"]


def test_a_model_that_cannot_run_gets_remedies_and_the_error(depthwise):
    result = depthwise.invoke(command="explain", **{**OLD, "devices": ["gna_sim"]})
    assert result.exit_code and "no listed device takes" in result.stderr
    assert "generation=3.5 takes it" in result.stdout


def test_each_row_of_a_matrix_is_answered(depthwise, mock_device):
    mock_device("npu")
    mock_device("dsp", ops=["Tanh"])
    rows = depthwise.json("explain", matrix={"devices": ["npu", ["dsp", "cpu"], "dsp"]})["rows"]
    assert [row["fits"] for row in rows] == ["wholly", "not at all", "not at all"]
    assert "failure" in rows[2]


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        ("e = Gather(table, ids)", "leave it on the host as pre-processing"),
        ("t = DequantizeLinear(levels, scale)  e = Gather(t, ids)", "leave it on the host as pre-processing"),
        ("e = Gather(x, ids)", "--constant ids=VALUE"),
    ],
)
def test_the_tokens_of_an_embedding_are_not_to_be_frozen(project, body, remedy):
    project.model(
        f"g (int64[2] ids, float[9, 8] x) => (float[2, 8] y) {{ {body}  y = MatMul(e, w) }}",
        table=normal(9, 8),
        levels=np.ones((9, 8), np.int8),
        scale=np.float32(0.5),
        w=normal(8, 8),
    )
    shown = project.invoke(command="explain", devices=["gna_sim", "cpu"]).stdout
    assert remedy in shown and shown.count("--constant") == remedy.count("--constant")


@pytest.mark.parametrize("attributes", ["<hidden_size = 4>", ""])
def test_a_recurrent_layer_is_weighed_with_both_of_its_matrices(project, mock_device, attributes):
    project.model(
        f"g (float[5, 2, 3] x) => (float[5, 1, 2, 4] y) {{ h = LSTM{attributes}(x, w, r)  y = Tanh(h) }}",
        w=normal(1, 16, 3),
        r=normal(1, 16, 4),
    )
    mock_device("npu", ops=["Tanh"])
    (refusal,) = project.json("explain", devices=["npu", "cpu"], parts=False)["refusals"]
    products, elements = 5 * 2 * 16 * (3 + 4), 5 * 2 * 4
    assert refusal["share"] == pytest.approx(products / (products + elements))
