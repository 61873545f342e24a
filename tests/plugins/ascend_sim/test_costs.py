"""The cost model, against published throughputs and arithmetic."""

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.ascend_costs import ratio, spread, works
from benchmarks.ascend_published import FITTED, UNFITTED
from tensorbus._cli import main
from tensorbus_ascend_sim import build_om
from tensorbus_ascend_sim._davinci.cost import SPREAD
from tests.plugins.ascend_sim.support import dense, graph, load

pytestmark = pytest.mark.thorough


def test_the_spread_that_users_are_told_is_that_of_the_unfitted_rows():
    assert not {row.network for row in FITTED} & {row.network for row in UNFITTED}
    assert spread([ratio(row, works(row)) for row in UNFITTED]) == pytest.approx(SPREAD, rel=0.05)


@pytest.mark.parametrize("command", ["explain", "profile"])
@pytest.mark.parametrize(
    ("soc", "note"), [("Ascend310P3", "a factor of 1.2 on average"), ("Ascend910B3", "has not been measured")]
)
def test_an_estimate_comes_with_its_spread(tmp_path, command, soc, note):
    result = CliRunner().invoke(main, [command, str(build_om(dense(), tmp_path / "model", soc_version=soc))])
    assert note in " ".join(result.stdout.split()), result.output


def product(rows, depth, columns):
    source = graph(
        f"g (float[{rows}, {depth}] x, float[{depth}, {columns}] w) => (float[{rows}, {columns}] y) "
        "{ y = MatMul(x, w) }"
    )
    return next(step.estimate for step in load(source).steps if step.unit == "cube")


def test_a_large_product_nears_the_cubes_peak():
    cost, peak = product(1024, 1024, 1024), 69.5e12
    assert cost.bound == "cube"
    assert 0.6 * peak < 2 * 1024**3 / cost.seconds < peak


def test_a_thin_product_is_bound_by_memory_and_a_tiny_one_by_its_launch():
    cost, bandwidth = product(1, 8192, 8192), 204e9
    assert (cost.bound, product(1, 16, 16).bound) == ("memory", "launch")
    assert 0.6 * bandwidth < 2 * 8192**2 / cost.seconds < bandwidth


def test_partial_fractals_cost_as_whole_ones():
    assert product(1009, 1009, 1009).cycles == product(1024, 1024, 1024).cycles


def test_an_unknown_node_has_an_estimate():
    model = load(graph("g (float[64] x) => (int64[1, ?] y) { y = NonZero(x) }"))
    model.run({"x": np.ones(64, "f")})
    (step,) = model.steps
    assert (step.unit, step.estimate.memory_bytes) == ("aicpu", 256)
