"""Shape, indexing and reduction operators on seeded random arguments, against ONNX Runtime."""

import numpy as np
import pytest

from tensorbus import ExecutionError, TensorbusError
from tests.core.ops.nn.harness import Fixed, Random, check, run

LARGEST = 2**63 - 1
REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@pytest.fixture(params=range(12))
def random(request):
    return Random(request.param)


def either(random, values):
    """An integer input that is a constant or arrives with the run."""
    array = np.array(values, np.int64)
    return random.choice(Fixed(array), array)


def test_slice(random):
    for _ in range(4):
        starts, ends = random.ints(-7, 7, 2), [random.ints(-7, 7), random.choice(-LARGEST, 2, -1, 100)]
        steps = [random.choice(1, 2, -1, -3) for _ in starts]
        bounds = [either(random, values) for values in (starts, ends, [-1, 0], steps)]
        check("Slice", random(random.ints(0, 5), 2, 5), *bounds)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(random, mode):
    pads = either(random, random.ints(-1, 2, 4))
    check("Pad", random(2, 5, 6), pads, random(), either(random, [-1, 1]), mode=mode)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("axes", [None, [], [1], [-1, 0]])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_reductions(name, axes, keepdims):
    random = Random(keepdims)
    check(
        f"Reduce{name}",
        random.positive(2, 3, 4),
        None if axes is None else either(random, axes),
        keepdims=keepdims,
    )


@pytest.mark.parametrize("name", ["Sum", "Mean", "Max", "Min", "Prod", "L1"])
def test_integer_reductions(name):
    check(f"Reduce{name}", np.array([[-7, 2, 1], [5, 5, 1]], np.int32), Fixed([1]))


def test_top_k_and_arg_break_ties_by_position(random):
    x, axis = np.round(random(4, 6)), random.choice(0, 1, -1)
    check("TopK", x, either(random, [random.ints(0, 4)]), axis=axis, largest=random.ints(0, 1), outputs=2)
    for op in ("ArgMax", "ArgMin"):
        check(op, x, axis=axis, keepdims=random.ints(0, 1), select_last_index=random.ints(0, 1))


def test_gathers(random):
    x = random(3, 4, 5)
    check(
        "Gather",
        x,
        np.array(random.ints(-3, 2, random.choice((), (0,), (2, 2))), np.int64),
        axis=random.ints(-3, 2),
    )
    check("GatherElements", x, np.array(random.ints(-3, 2, (2, 3, 4))), axis=random.ints(-3, 2))
    tuples = np.array(random.ints(-3, 2, (3, 2, random.ints(1, 2))))
    check("GatherND", x, tuples, batch_dims=random.ints(0, 1))
    check("GatherND", x, tuples[0, 0])


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scatters_combine_repeated_indices(reduction):
    random = Random()
    x, indices = random(3, 4), np.array(random.ints(-3, 2, (5, 1)))
    check("ScatterElements", x, indices, random(5, 1), reduction=reduction)
    check("ScatterND", x, indices, random(5, 4), reduction=reduction)
    check("ScatterND", x, indices[0], random(4), reduction=reduction)


def test_reshaping(random):
    x = random(2, 1, 6)
    check("Reshape", x, either(random, random.choice([0, -1], [3, -1, 2], [12], [-1, 0, 0])))
    check("Flatten", x, axis=random.ints(-3, 3))
    check("Squeeze", x, either(random, [-2]))
    check("Unsqueeze", x, either(random, [random.ints(-2, -1), random.ints(0, 2)]))
    check("Expand", x, either(random, random.choice([3, 1], [2, 1, 0, 6], [1])))
    check("Tile", x, either(random, random.ints(0, 2, 3)))
    check("Split", x, either(random, [0, 4, 2]), axis=-1, outputs=3)
    check("Split", random(7), num_outputs=3, outputs=3)
    check("Concat", x, random(2, 0, 6), random(2, 3, 6), axis=-2)


def test_generators(random):
    check("Range", *[np.array(item) for item in (*random.ints(-9, 9, 2), random.choice(1, 4, -2))])
    check("Range", random(), random() * 4, random.positive() * np.float32(random.choice(1, -1)))
    check(
        "OneHot", np.array(random.ints(-5, 5, (2, 3))), either(random, 4), random(2), axis=random.ints(-3, 2)
    )
    check("CumSum", random(3, 4), either(random, -2), exclusive=random.ints(0, 1), reverse=random.ints(0, 1))
    check("Trilu", random(2, 3, 4), either(random, random.ints(-4, 4)), upper=random.ints(0, 1))


def test_data_dependent_operators(random):
    x = np.round(random(6, 2))
    check("NonZero", x)
    check("Compress", x, random(2) > 0, axis=random.choice(None, 0, 1))
    check("Unique", x, axis=random.choice(None, 0), sorted=random.ints(0, 1), outputs=4)


def test_strings_move_like_numbers():
    words = np.array([["a", "bb"], ["", "é"]], object)
    check("Gather", words[0], np.array(1))
    check("Where", np.array([True, False]), words, words.T)
    check("Equal", words, words[0, 0, ...])
    check("Unique", words, outputs=4)
    assert run("Pad", words[0], Fixed([1, 0])).tolist() == ["", "a", "bb"]


def test_an_empty_batch_keeps_its_other_sizes():
    assert run("Reshape", np.zeros((0, 3, 4), np.float32), Fixed([0, -1])).shape == (0, 12)


@pytest.mark.parametrize(
    ("op", "indices"), [("Gather", [3]), ("Gather", -4), ("GatherElements", [[3]]), ("GatherND", [[0, 2]])]
)
def test_an_index_out_of_range_is_an_error(op, indices):
    with pytest.raises(ExecutionError, match="out of bounds"):
        run(op, np.zeros((3, 2), np.float32), np.array(indices))


X = np.zeros((2, 3), np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Add", [X, X.T], {}, "do not broadcast"),
        ("Add", [X, X.astype(np.float64)], {}, "must be the same"),
        ("Exp", [X.astype(np.int32)], {}, "must be floating-point"),
        ("Where", [X, X, X], {}, "must be bool"),
        ("PRelu", [X[0], X], {}, "does not broadcast"),
        ("Clip", [X, X], {}, "one value"),
        ("Cast", [X], {"to": 99}, "element types"),
        ("Reshape", [X, np.array([4, -1])], {}, "do not fill"),
        ("Reshape", [X, np.array([-1, -1])], {}, "more than once"),
        ("Reshape", [X, np.array([-2, -3])], {}, "negative"),
        ("Reshape", [X, np.array([2, 3, 0])], {}, "no dimension to copy"),
        ("Squeeze", [X, np.array([0])], {}, "must be equal"),
        ("Unsqueeze", [X, np.array([0, -4])], {}, "twice"),
        ("Transpose", [X], {"perm": [0, 0]}, "each axis once"),
        ("Concat", [X, X.T], {"axis": 0}, "must be equal"),
        ("Concat", [X, X[0]], {"axis": 0}, "ranks"),
        ("Split", [X, np.array([1, 2])], {"outputs": 2}, "sum of the parts"),
        ("Split", [X, np.array([1, 1, 1])], {"axis": 1, "outputs": 2}, "3 sizes.* 2 outputs"),
        ("Split", [X, Fixed([1, 1, 1])], {"axis": 1, "outputs": 2}, "3 sizes.* 2 outputs"),
        ("Split", [X, np.array([3])], {"axis": 1, "outputs": 2}, "1 sizes.* 2 outputs"),
        ("Slice", [X, *np.array([[0], [1], [0], [0]])], {}, "step"),
        ("Pad", [X, np.array([0, -4, 0, 0])], {}, "negative"),
        ("Pad", [X[:0], np.array([1, 0, 0, 0])], {"mode": "edge"}, "no elements"),
        ("Expand", [X, Fixed([2])], {}, "do not broadcast"),
        ("Tile", [X, np.array([2])], {}, "rank"),
        ("Gather", [X, X], {}, "int32 or int64"),
        ("GatherElements", [X, np.zeros((1, 4), np.int64)], {}, "larger than the data"),
        ("ScatterND", [X, np.array([[0]]), X], {}, "must be equal"),
        ("ReduceSum", [X, np.array([2])], {}, "out of range"),
        ("ArgMax", [X[:0]], {}, "no elements"),
        ("TopK", [X, np.array([4])], {"outputs": 2}, "only 3"),
        ("Range", [np.array(0), np.array(1), np.array(0)], {}, "delta"),
        ("ConstantOfShape", [np.array([-1])], {}, "negative"),
    ],
)
def test_rules_reject_what_does_not_fit(op, inputs, attributes, message):
    for knowledge in ("static", "unranked"):
        with pytest.raises(TensorbusError, match=f"cannot take.*{message}"):
            run(op, *inputs, knowledge=knowledge, **attributes)
