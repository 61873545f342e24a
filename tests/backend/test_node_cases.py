"""All node cases of ONNX's backend suite, against a list of known failures that can only shrink."""

import pytest

from tests.backend.operator_table import PAGE, current_page
from tests.backend.outcomes import by_default, faults, without_reference
from tests.backend.suite import known_failures

pytestmark = pytest.mark.thorough


@pytest.mark.parametrize(
    ("outcomes", "sections", "floor"),
    [(without_reference, ["always", "without reference"], 1300), (by_default, ["always"], 2150)],
)
def test_only_the_known_failures_fail(outcomes, sections, floor):
    failed, known = faults(outcomes()), set().union(*map(known_failures, ["by chance", *sections]))
    assert {name: fault for name, fault in failed.items() if name not in known} == {}
    assert known - set(failed) == set(), "these pass now: take them off known_failures.txt"
    assert len(outcomes()) - len(failed) >= floor


def test_the_operator_page_is_current():
    assert PAGE.read_text() == current_page(), "run: python -m tests.backend.operator_table"
