"""Each fuzz target reads its seeds, and answers damaged ones with nothing but a `TensorbusError`."""

import contextlib
import random

import pytest

from fuzz.mutations import mutated
from fuzz.targets import TARGETS
from tensorbus import TensorbusError


@pytest.mark.filterwarnings("ignore:Ignoring unknown external data key")
@pytest.mark.parametrize("name", TARGETS)
def test_seeds_are_read_and_mutations_are_read_or_refused(name, tmp_path):
    target, rng = TARGETS[name], random.Random(0)
    seeds, read = target.seeds(tmp_path), 0
    for seed in seeds:
        target.read(seed, tmp_path)
    for _ in range(80):
        with contextlib.suppress(TensorbusError):
            target.read(mutated(rng.choice(seeds), rng), tmp_path)
            read += 1
    assert read < 80, "no mutation reached the parser"
