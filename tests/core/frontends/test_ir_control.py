"""Bodies and state, against OpenVINO."""

import numpy as np
import pytest

import tensorbus
from tensorbus._frontends import builtin_front_ends, read_model
from tests.core.frontends.ir_files import (
    NUMPY_TIER,
    ON_ARM,
    assert_agrees,
    assert_same,
    openvino_request,
    ov,
    parameter,
    save,
    save_function,
)
from tests.helpers import normal

op = ov.opset16
X = normal(2, 6, 3)


def like(*shape, dtype=np.float32):
    return op.parameter(list(shape), dtype)


@pytest.mark.parametrize("condition", [True, False])
def test_if(condition, tmp_path):
    def build(flag, x, y):
        node = op.if_op(flag.output(0))
        a, b, c = like(2, 6, 3), like(3), like(2, 6, 3)
        then = [op.result(op.add(a, b)), op.result(op.constant(normal(2)))]
        otherwise = [op.result(c), op.result(op.reduce_sum(c, np.int64([0, 1])))]
        node.set_then_body(ov.Model(then, [a, b]))
        node.set_else_body(ov.Model(otherwise, [c]))
        node.set_input(x.output(0), a, c)
        node.set_input(y.output(0), b, None)
        return [node.set_output(*pair) for pair in zip(then, otherwise, strict=True)]

    assert_agrees(*save_function(tmp_path, build, np.array(condition), X, normal(3)))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("slicing", [(0, 1, 1, -1), (-1, -1, 1, 0), (0, 2, 2, -1), (-1, -2, 2, 0)])
def test_tensor_iterator(slicing, dynamic, tmp_path):
    def build(x, first, gain):
        part, total, factor = like(2, slicing[2], 3), like(2, 1, 3), like(3)
        mixed = op.tanh(op.add(op.multiply(total, factor), part))
        summed = op.result(op.reduce_sum(mixed, np.int64([1]), True))
        each, negated = op.result(mixed), op.result(op.negative(mixed))
        node = op.tensor_iterator()
        node.set_function(ov.Model([summed, each, negated], [part, total, factor]))
        node.set_sliced_input(part, x.output(0), *slicing, 1)
        node.set_merged_input(total, first.output(0), summed.output(0))
        node.set_invariant_input(factor, gain.output(0))
        return [
            node.get_concatenated_slices(each.output(0), *slicing, 1),
            node.get_iter_value(summed.output(0), -1),
            node.get_iter_value(negated.output(0), -1),
        ]

    assert_agrees(*save_function(tmp_path, build, X, normal(2, 1, 3), normal(3), dynamic=dynamic))


@pytest.mark.parametrize("trips", [-1, 2, 50])
def test_loop_ends_by_count_or_by_condition(trips, tmp_path):
    def build(count, x):
        turn, total = like(1, dtype=np.int64), like(1, 3)
        grown = op.add(total, op.convert(turn, "f32"))
        going, kept = op.result(op.less(turn, np.int64([4]))), op.result(grown)
        doubled = op.result(op.add(grown, grown))
        node = op.loop(count, op.constant(np.array(True)))
        node.set_function(ov.Model([going, kept, doubled], [turn, total]))
        node.set_special_body_ports([0, 0])
        node.set_merged_input(total, x.output(0), kept.output(0))
        return [
            node.get_iter_value(kept.output(0), -1),
            node.get_concatenated_slices(doubled.output(0), 0, 1, 1, -1, 0),
        ]

    x = normal(1, 3)
    path, inputs = save_function(tmp_path, build, np.array(trips, np.int64), x)
    totals = x + np.arange(2 if trips == 2 else 5, dtype=np.float32).cumsum()[:, None]
    with tensorbus.load(path, options=NUMPY_TIER) as model:
        assert_same(list(model.run(inputs).values()), [totals[-1:], 2 * totals])
    if not ON_ARM:  # where OpenVINO itself gets this wrong
        assert_agrees(path, inputs)


def constant_start(x):
    return op.constant(normal(2, 3, seed=5)), [2, 3]


def zeros_for_each_row(x):
    rows = op.gather(op.shape_of(x), np.int64([0]), np.int64(0))
    return op.broadcast(np.float32(0.5), op.concat([rows, op.constant(np.int64([3]))], 0)), [-1, 3]


def first_input(x):
    return op.relu(x), [-1, -1]


@pytest.mark.parametrize("start", [constant_start, zeros_for_each_row, first_input])
def test_state_carries_from_run_to_run(start, tmp_path):
    x = parameter(normal(2, 3), "x", dynamic=start is not constant_start)
    initial, shape = start(x)
    described = ov.op.util.VariableInfo()
    described.data_shape, described.data_type, described.variable_id = (
        ov.PartialShape(shape),
        ov.Type.f32,
        "Total",
    )
    variable = ov.op.util.Variable(described)
    total = op.add(op.read_value(initial, variable), x)
    path = save(tmp_path / "state.xml", op.tanh(total), [x], [op.assign(total, variable)])

    graph = read_model(path, builtin_front_ends())
    assert [tie.name for tie in graph.states] == ["Total"]
    request = openvino_request(path)
    with tensorbus.load(graph, options=NUMPY_TIER) as model:
        for seed in range(3):
            inputs = {"x": normal(2, 3, seed=seed)}
            assert_same(list(model.run(inputs).values()), request.infer(inputs).to_tuple())
