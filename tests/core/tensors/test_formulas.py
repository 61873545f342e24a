"""Traced numbers against plain ones."""

import math
import operator
import pathlib
import random
import re

import numpy as np
import pytest

import tensorbus._ops
from tensorbus._tensors import FormulaTable, Traced, evaluated

OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod) * 3,
    *(min, max, operator.or_, operator.and_),
    lambda a, b: a * b // b,
    lambda a, b: -(-a // 4) * 4 + b,
    lambda a, b: a if a == b else abs(b),
    lambda a, b: a or b,
    lambda a, b: np.int64(3) * (a % 7) + int(b > 2),
    lambda a, b: len(range(a % 3)) + b,
    lambda a, b: a + (b / 4 > 1.5),
]


def _program(seed, variables):
    rng, numbers = random.Random(seed), [*variables, 0, 1, 2, 6, -3]
    for _ in range(10):
        result = rng.choice(OPERATIONS)(rng.choice(numbers), rng.choice(numbers))
        numbers.append(int(result) if type(result) is np.int64 else result)
    return numbers


def test_where_its_guards_hold_a_formula_gives_what_the_code_would():
    replayed = refused = 0
    for seed in range(400):
        rng, table = random.Random(seed), FormulaTable(2)
        recordings = []
        for _ in range(12):
            sizes = [rng.randint(0, 9), rng.randint(0, 9)]
            try:
                expected = tuple(_program(seed, sizes))
                recordings.append(table.record(sizes.copy(), _program, seed, table.variables))
            except ZeroDivisionError:
                expected = None
            numbers = table.evaluate(sizes.copy())
            for results, guards in recordings:
                if all(numbers[guard] for guard in guards):
                    assert evaluated(results, numbers) == expected, (seed, sizes)
                    replayed += 1
                else:
                    refused += 1
    assert min(replayed, refused) > 3000


@pytest.mark.parametrize(
    "use",
    [
        int,
        float,
        hash,
        str,
        range,
        np.empty,
        math.sqrt,
        "{:d}".format,
        np.float32(2).__mul__,
        "abcdefg".__getitem__,
    ],
)
def test_a_bare_number_is_only_given_under_a_guard(use):
    table = FormulaTable(1)
    result, guards = table.record([5], use, table.variables[0])
    if result is NotImplemented:
        result, guards = table.record([5], operator.mul, np.float32(2), table.variables[0])
    assert type(result) is not Traced
    assert [all(table.evaluate([size])[guard] for guard in guards) for size in (4, 5, 6)] == [
        False,
        True,
        False,
    ]


def test_equal_sizes_are_one_entry():
    def layers(batch, length):
        results = []
        for _ in range(3):
            length = batch * length * 384 // (batch * 12 * 32) + 2 - 2
            results.append(length)
        return results

    table = FormulaTable(2)
    results, _ = table.record([2, 9], layers, *table.variables)
    assert all(result is table.variables[1] for result in results)


def test_no_shape_rule_overlooks_traced_sizes():
    """`isinstance` takes one for an int. A test of the exact type would skip the check that it guards."""
    paths = list(pathlib.Path(tensorbus._ops.__file__).parent.rglob("*.py"))
    assert "shapes.py" in {path.name for path in paths}
    for path in paths:
        assert not re.search(r"\) is (not )?int\b", path.read_text()), path
