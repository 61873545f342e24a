"""The generated graphs are valid and varied, and the shrinker finds the smallest."""

import numpy as np
import onnx
import pytest

from tensorbus.testing.conformance._oracle import Oracle
from tensorbus.testing.conformance.cases._graphs import PATTERNS, chain_graph, random_graph
from tensorbus.testing.conformance.cases._input_limit import within_limit
from tensorbus.testing.conformance.cases._recipes import RECIPES
from tensorbus.testing.conformance.checks._shrink import shrink


@pytest.fixture(scope="module")
def cases():
    return [random_graph(seed) for seed in range(150)]


def test_every_graph_is_valid_onnx_and_its_outputs_have_the_declared_shapes(cases):
    for case in cases:
        onnx.checker.check_model(case.model, full_check=True)
        outputs = Oracle(case.model).exact(case.feeds[-1]).outputs
        for declared, array in zip(case.model.graph.output, outputs, strict=True):
            dims = declared.type.tensor_type.shape.dim
            assert all(d.dim_param or d.dim_value == n for d, n in zip(dims, array.shape, strict=True)), case


def test_the_graphs_hold_the_corners(cases):
    arrays = [array for case in cases for array in case.feeds[0].values()]
    assert any(array.size == 0 for array in arrays)
    assert any(array.ndim == 0 for array in arrays)
    assert any(np.isnan(array).any() for array in arrays)
    assert any(np.isinf(array).any() for array in arrays)
    assert any(case.feeds[0]["x0"].shape != case.feeds[-1]["x0"].shape for case in cases)
    reads = [[name for node in case.model.graph.node for name in node.input] for case in cases]
    assert any(names.count("t0") > 1 for names in reads)
    assert any(
        out.name in names for case, names in zip(cases, reads, strict=True) for out in case.model.graph.output
    )


def test_a_seed_gives_the_same_case(cases):
    again = random_graph(7)
    assert again.model == cases[7].model
    np.testing.assert_equal(again.feeds, cases[7].feeds)


def test_graphs_keep_to_the_given_operators():
    allowed = {"Conv", "Relu", "Add"}
    assert set().union(*(random_graph(seed, allowed).operators for seed in range(20))) == allowed
    assert random_graph(0, {"StringConcat"}) is None


def test_every_recipe_and_pattern_gives_graphs():
    for chain in (*((name,) for name in RECIPES), *PATTERNS):
        for seed in (0, 1):
            assert chain_graph(chain, seed).operators >= {name for name in chain if not name.islower()}


def test_inputs_are_scaled_into_a_limit(cases):
    def peaks(case):
        return [np.abs(array[np.isfinite(array)]).max() for feed in case.feeds for array in feed.values()]

    scaled = peaks(within_limit(cases[0], 0.5))
    assert 0 < min(scaled) <= max(scaled) <= 0.5 < max(peaks(cases[0]))


def test_shrinking_leaves_one_node_one_request_and_one_element():
    case = chain_graph(("Conv", "Relu", "Flatten", "Gemm"), 0)
    smallest = shrink(case, lambda candidate: "Relu" in candidate.operators)
    onnx.checker.check_model(smallest.model, full_check=True)
    assert [node.op_type for node in smallest.model.graph.node] == ["Relu"]
    assert [array.size for feed in smallest.feeds for array in feed.values()] == [1]
