"""A device that gets dozens of tiny subgraphs."""

import warnings

import pytest

import tensorbus
from tests.helpers import normal, text_model


def alternating(pairs, run_length=1):
    ops = (["Neg"] * run_length + ["Tanh"]) * pairs
    chain = " ".join(f"v{index + 1} = {op}(v{index})" for index, op in enumerate(ops))
    return text_model(f"g (float[4] v0) => (float[4] v{len(ops)}) {{ {chain} }}")


def warnings_of(model, devices=("npu", "host"), **settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with tensorbus.load(model, list(devices), **settings) as loaded:
            loaded.run({"v0": normal(4)})
    return [str(each.message) for each in caught if "subgraphs" in str(each.message)]


@pytest.fixture(autouse=True)
def devices(mock_device):
    mock_device("npu", "Neg")
    mock_device("host", host_memory=True)


def test_many_tiny_subgraphs_are_warned_of_once_with_the_cure():
    (message,) = warnings_of(alternating(30))
    assert message.startswith("npu: 30 of its 30 subgraphs")
    assert "min_subgraph_nodes: 4" in message


def test_the_cure_works():
    with pytest.warns(tensorbus.FallbackWarning):
        model = tensorbus.load(alternating(30), ["npu", "host"], min_subgraph_nodes=4)
    assert [stage.device for stage in model.stages] == ["host"]


def test_few_subgraphs_larger_ones_and_a_chosen_minimum_are_not_warned_of():
    assert not warnings_of(alternating(5))
    assert not warnings_of(alternating(30, run_length=5))
    assert not warnings_of(alternating(30), min_subgraph_nodes=0)
