"""Priority, reasons, and how claims become stages."""

import pytest

import tensorbus
from tensorbus import FallbackWarning
from tests.core.executor.models import X, assert_layers, layers, where
from tests.helpers import assert_outputs_match, normal, onnxruntime_outputs, text_model

BOTH = ["npu", "cpu"]
DIAMOND = "g (float[3, 4] x) => (float[3, 4] y) { [top] a = Neg(x) [side] b = Tanh(a) [foot] y = Add(a, b) }"


def stages(model):
    return [(stage.device, [record.op for record in stage.nodes]) for stage in model.stages]


def test_each_device_sees_what_is_left_and_says_why_not(mock_device):
    mock_device("a", "Tanh")
    mock_device("b", ["Tanh", "Neg"])
    model = tensorbus.load(text_model(DIAMOND), ["a", "b", "cpu"])
    assert [(record.device, record.reason) for record in model.placement] == [
        ("b", "a: does not support Neg"),
        ("a", ""),
        ("cpu", "a: does not support Add; b: does not support Add"),
    ]


def test_only_listed_devices_are_used(mock_device):
    mock_device("npu", "MatMul")
    with pytest.raises(tensorbus.PlacementError, match="Tanh 'squash' - npu: does not support Tanh"):
        tensorbus.load(layers(), "npu")


def test_a_first_choice_that_runs_nothing_is_warned_of(mock_device):
    mock_device("npu", "Conv")
    with pytest.warns(FallbackWarning, match="npu: runs none of the nodes"):
        tensorbus.load(layers(), BOTH)


@pytest.mark.parametrize(
    ("devices", "options", "path"),
    [
        (["cpu", "gpu"], None, ("devices", 1)),
        (["cpu", "CPU:0"], None, ("devices", 1)),
        (["cpu:1"], None, ("devices", 0)),
        ([], None, ("devices",)),
        (None, {"cpu": {"thread": 1}}, ("options", "cpu", "thread")),
        (None, {"cpuu": {}}, ("options", "cpuu")),
        (None, ["cpu"], ("options",)),
    ],
)
def test_a_bad_choice_of_devices(devices, options, path):
    with pytest.raises(tensorbus.ConfigError) as caught:
        tensorbus.load(layers(), devices, options)
    assert caught.value.path == path


def test_neighbours_are_not_joined_into_a_cycle(mock_device):
    mock_device("npu", ["Neg", "Add"])
    model = tensorbus.load(text_model(DIAMOND), BOTH)
    assert stages(model) == [("npu", ["Neg"]), ("cpu", ["Tanh"]), ("npu", ["Add"])]


def test_a_claim_that_would_be_a_cycle_is_not_split_but_moved(mock_device, mocker):
    def claim(offer):
        if nodes := [node for node in offer.nodes if node.name != "side"]:
            offer.take(*nodes)

    mocker.patch.object(mock_device("npu"), "claim", side_effect=claim)
    with pytest.warns(FallbackWarning, match="leaves that claim and comes back"):
        model = tensorbus.load(source := text_model(DIAMOND), BOTH)
    assert set(where(model).values()) == {"cpu"}
    assert_outputs_match(model.run(X), onnxruntime_outputs(source, X))


def test_parallel_branches_share_their_stages(mock_device):
    mock_device("npu", "MatMul")
    branches = " ".join(
        f"a{i} = MatMul(x, w{i}) b{i} = Tanh(a{i}) c{i} = MatMul(b{i}, w{i})" for i in range(6)
    )
    text = f"g (float[3, 4] x) => (float[3, 4] y) {{ {branches} y = Sum(c0, c1, c2, c3, c4, c5) }}"
    model = tensorbus.load(text_model(text, **{f"w{i}": normal(4, 4, seed=i) for i in range(6)}), BOTH)
    assert [stage.device for stage in model.stages] == BOTH * 2


def test_a_subgraph_of_no_ops_is_not_worth_its_copies(mock_device):
    mock_device("npu", ["Reshape", "Neg"])
    text = "g (float[3, 4] x) => (float[12] y) { a = Neg(x) b = Tanh(a) c = Reshape(b, flat) y = Sin(c) }"
    model = tensorbus.load(text_model(text, flat=[-1]), BOTH)
    assert stages(model) == [("npu", ["Neg"]), ("cpu", ["Tanh", "Reshape", "Sin"])]


def test_small_subgraphs_move_on_request_if_they_can(mock_device):
    mock_device("npu", "MatMul")
    mock_device("other", "Tanh")
    with pytest.warns(FallbackWarning, match="too few to pay for the copies"):
        assert set(where(tensorbus.load(layers(), BOTH, min_subgraph_nodes=2)).values()) == {"cpu"}
    assert_layers(tensorbus.load(layers(), ["npu", "other"], min_subgraph_nodes=2).run(X))


def test_shape_arithmetic_is_never_placed(mock_device):
    mock_device("npu")
    text = "g (float[N, 4] x) => (float[?, ?] y) { s = Shape(x) r = Gather(s, flip) y = Reshape(x, r) }"
    assert stages(tensorbus.load(text_model(text, flip=[1, 0]), "npu")) == [("npu", ["Reshape"])]


def test_strings_stay_out_of_device_memory(mock_device):
    mock_device("npu")
    text = (
        "g (string[2] x, float[2] f) => (string[4] y, float[2] g) { y = Concat<axis = 0>(x, x) g = Neg(f) }"
    )
    model = tensorbus.load(text_model(text), BOTH)
    assert model.run({"x": ["a", "b"], "f": [1, 2]})["y"].tolist() == list("abab")
    assert sorted(stages(model)) == [("cpu", ["Concat"]), ("npu", ["Neg"])]


def test_a_device_may_not_take_a_node_twice(mock_device, mocker):
    def claim(offer):
        node = offer.nodes[0]
        offer.take(node)
        offer.take(node)

    mocker.patch.object(mock_device("npu"), "claim", side_effect=claim)
    with pytest.raises(tensorbus.PluginError, match="npu claimed node 'first'"):
        tensorbus.load(layers(), BOTH)


@pytest.mark.filterwarnings("ignore:npu. 600 of its 600 subgraphs")
def test_a_deep_model_needs_no_deep_recursion(mock_device):
    mock_device("npu", "Neg")
    mock_device("other", host_memory=True)
    steps = " ".join(f"n{i} = Neg(t{i}) t{i + 1} = Abs(n{i})" for i in range(600))
    deep = text_model(f"g (float[1] t0) => (float[1] t600) {{ {steps} }}")
    with pytest.warns(tensorbus.TensorbusWarning, match="600 of its 600 subgraphs"):
        model = tensorbus.load(deep, ["npu", "other"])
    assert len(model.stages) == 1200
    assert model.run({"t0": [-2.0]})["t600"] == 2
