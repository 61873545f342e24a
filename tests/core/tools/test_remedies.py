"""`explain` opens with the answer, and its remedies work."""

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
