import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from tensorbus.plugin import Lifetime, plan_memory

lifetimes = st.builds(
    lambda nbytes, first, length: Lifetime(nbytes, first, first + length),
    st.integers(0, 1000),
    st.integers(0, 15),
    st.integers(0, 6),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(lifetimes, max_size=30), st.sampled_from([1, 16, 64]))
def test_tensors_that_are_alive_together_never_overlap(lives, alignment):
    offsets, size = plan_memory(dict(enumerate(lives)), alignment)
    for key, life in enumerate(lives):
        assert offsets[key] % alignment == 0 and 0 <= offsets[key] <= size - life.nbytes
    for (i, a), (j, b) in itertools.combinations(enumerate(lives), 2):
        if a.nbytes and b.nbytes and a.first <= b.last and b.first <= a.last:
            assert offsets[i] + a.nbytes <= offsets[j] or offsets[j] + b.nbytes <= offsets[i]
    assert size <= sum(-(-life.nbytes // alignment) * alignment for life in lives)


def test_a_chain_needs_room_for_two_tensors():
    assert plan_memory({step: Lifetime(640, step, step + 1) for step in range(50)})[1] == 2 * 640


def test_neighbouring_holes_join():
    small = {key: Lifetime(64, 0, 0) for key in range(4)}
    assert plan_memory({**small, "large": Lifetime(256, 1, 1)})[1] == 256
