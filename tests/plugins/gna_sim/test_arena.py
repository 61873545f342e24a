import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorbus.errors import TensorbusError
from tensorbus_gna_sim import Arena, ArenaError, Handle


def floats(*values):
    return np.array(values, np.float32)


def dirty(nbytes):
    return np.full(nbytes, 0xFF, np.uint8)


def image(arena):
    return arena.image.view(np.float32).tolist()


@pytest.fixture
def arena():
    return Arena()


def test_push_copies_at_commit_and_push_local_at_once(arena):
    source = floats(1, 2, 3)
    late, now = arena.push(source), arena.push_local(source)
    source[0] = 9
    arena.commit()
    source[1] = 9
    assert arena.view(late, np.float32).tolist() == [9, 2, 3]
    assert arena.view(now, np.float32).tolist() == [1, 2, 3]


def test_push_value_repeats_and_reserve_zeroes(arena):
    repeated, zeroed = arena.push_value(np.int16(7), 3), arena.reserve(6)
    arena.commit(dirty)
    assert arena.view(repeated, np.int16).tolist() == [7, 7, 7]
    assert arena.view(zeroed, np.int16).tolist() == [0, 0, 0]


def test_pushes_are_contiguous_with_or_without_a_handle(arena):
    arena.push(floats(1, 2, 3))
    second = arena.push(floats(4, 5, 6), handle=Handle("second"))
    arena.commit()
    assert (image(arena), arena.offset(second)) == ([1, 2, 3, 4, 5, 6], 12)


def test_alignment_pads_with_zeros_and_not_with_the_next_bytes(arena):
    arena.push(floats(1, 2, 3, 4), 12, alignment=8)
    arena.commit(dirty)
    assert (arena.nbytes, image(arena)) == (16, [1, 2, 3, 0])


def test_two_alignments(arena):
    arena.push(floats(1, 2, 3), alignment=8)
    second = arena.push(floats(4, 5, 6), alignment=16)
    arena.commit()
    assert (arena.offset(second), arena.nbytes) == (16, 32)


@pytest.mark.parametrize(("page", "total", "writable"), [(1, 16, 8), (64, 128, 64)])
def test_a_page_rounds_each_section(page, total, writable):
    arena = Arena(page)
    arena.push(floats(1, 2))
    constant = arena.push(floats(3, 4), read_only=True)
    arena.commit()
    assert (arena.nbytes, arena.read_write_bytes, arena.offset(constant)) == (total, writable, writable)


def test_read_only_requests_lie_last(arena):
    handles = [
        arena.push(floats(1, 2), read_only=True),
        arena.push(floats(3, 4, 5)),
        arena.push(floats(6, 7, 8, 9), read_only=True),
    ]
    arena.commit()
    assert [arena.offset(handle) for handle in handles] == [12, 0, 20]
    assert (arena.nbytes, arena.read_write_bytes) == (36, 12)
    assert image(arena) == [3, 4, 5, 1, 2, 6, 7, 8, 9]


@pytest.mark.parametrize("order", [1, -1], ids=["binds last", "binds first"])
def test_offsets_add_up_along_a_chain(arena, order):
    a, b, c = Handle(), Handle(), Handle()
    requests = [
        lambda: arena.push(floats(1, 2, 3), handle=a),
        lambda: arena.bind(a, 4, handle=b),
        lambda: arena.bind(b, 4, handle=c),
    ]
    for request in requests[::order]:
        request()
    arena.commit()
    assert (arena.offset(b), arena.offset(c), arena.nbytes) == (4, 8, 12)
    assert [arena.view(each, np.float32).tolist() for each in (a, b, c)] == [[1, 2, 3], [2, 3], [3]]


def test_a_chain_grows_its_root_with_zeros(arena):
    b = arena.bind(arena.push(floats(1, 2, 3, 4), 12), 12, 12)
    c = arena.bind(b, 24, 12)
    arena.commit(dirty)
    assert (arena.offset(b), arena.offset(c), arena.nbytes) == (12, 36, 48)
    assert image(arena) == [1, 2, 3, *[0] * 9]


@pytest.mark.parametrize("pushed", [True, False])
def test_growth_leaves_the_next_request_intact(arena, pushed):
    a = arena.push(floats(1, 2, 3)) if pushed else arena.reserve(12)
    gap = arena.bind(a, 12, 12)
    last = arena.push(floats(7, 8, 9))
    arena.commit(dirty)
    assert (arena.offset(last), arena.nbytes) == (24, 36)
    assert image(arena)[3:] == [0, 0, 0, 7, 8, 9]
    arena.write(gap, floats(4, 5, 6))
    assert image(arena) == [*([1, 2, 3] if pushed else [0, 0, 0]), 4, 5, 6, 7, 8, 9]
    with pytest.raises(ArenaError, match="16 bytes do not fit"):
        arena.write(gap, floats(1, 2, 3, 4))


def test_the_read_only_section_cannot_be_written(arena):
    constant = arena.push(floats(1, 2), read_only=True)
    alias = arena.bind(constant, 4)
    arena.commit()
    for handle in (constant, alias):
        with pytest.raises(ArenaError, match="read-only section"):
            arena.write(handle, floats(5))
        with pytest.raises(ValueError, match="read-only"):
            arena.view(handle)[0] = 1
        with pytest.raises(ValueError, match="WRITEABLE"):
            arena.view(handle).flags.writeable = True


def test_lifetimes_share_bytes_and_a_bind_extends_one(arena):
    first, second = arena.reserve(64, lifetime=(0, 1)), arena.reserve(64, lifetime=(1, 2))
    third, fourth = arena.reserve(64, lifetime=(2, 3)), arena.reserve(64, lifetime=(3, 4))
    arena.bind(second, 8, lifetime=(3, 3))
    arena.commit()
    assert arena.offset(third) == arena.offset(first)
    assert len({arena.offset(each) for each in (second, third, fourth)}) == 3
    assert arena.nbytes == 192


def test_regions_are_labels(arena):
    arena.push(b"abcd", read_only=True, region="weights")
    arena.reserve(8, region="inputs")
    arena.reserve(16, region="scratch", lifetime=(0, 0))
    arena.reserve(4, region="scratch", lifetime=(1, 1))
    arena.commit()
    assert arena.regions == [("inputs", 0, 8), ("scratch", 8, 16), ("weights", 24, 4)]


def test_a_chain_of_100_000_binds(arena):
    handles = [Handle() for _ in range(100_000)]
    for handle, target in zip(handles, [*handles[1:], arena.reserve(1)], strict=True):
        arena.bind(target, 1, 1, handle=handle)
    arena.commit()
    assert (arena.offset(handles[0]), arena.nbytes) == (100_000, 100_001)


def cycle(arena):
    start = Handle("a")
    arena.bind(arena.bind(start), handle=start)
    arena.commit()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (cycle, "cycle"),
        (lambda a: (a.bind(Handle("lost")), a.commit()), "unresolved bind.*'lost'"),
        (lambda a: a.view(a.reserve(4)), "before commit"),
        (lambda a: a.offset(a.reserve(4)), "before commit"),
        (lambda a: a.nbytes, "before commit"),
        (lambda a: (a.commit(), a.reserve(4)), "committed"),
        (lambda a: (a.commit(), a.commit()), "committed"),
        (lambda a: (a.commit(), a.view(Handle())), "no request"),
        (lambda a: a.reserve(4, handle=a.reserve(4)), "another request"),
        (lambda a: (a.bind(a.reserve(4), 5), a.commit()), "byte 5 of an allocation of 4"),
        (lambda a: a.bind(a.reserve(4), -1), "offset"),
        (lambda a: a.reserve(4, alignment=0), "alignment"),
        (lambda a: a.reserve(1.5), "whole number"),
        (lambda a: a.reserve(4, lifetime=(2, 1)), "ends before"),
        (lambda a: a.reserve(4, lifetime=(0, 1), read_only=True), "no lifetime"),
        (lambda a: a.push(b"ab", 3), "3 bytes from a buffer of 2"),
        (lambda a: a.push(np.zeros((4, 4))[:, 0]), "contiguous"),
        (lambda a: a.push_value(1, 2), "NumPy type"),
    ],
)
def test_misuse_is_a_clear_error(arena, misuse, message):
    with pytest.raises(TensorbusError, match=message):
        misuse(arena)


SIZES = st.integers(0, 40)
ALLOCATIONS = st.tuples(st.binary(max_size=40), st.sampled_from([1, 4, 8, 64]), st.booleans())
BINDS = st.tuples(st.integers(0, 99), SIZES, SIZES)


@settings(deadline=None, derandomize=True, database=None)
@given(
    st.lists(ALLOCATIONS, min_size=1, max_size=8),
    st.lists(BINDS, max_size=12),
    st.sampled_from([1, 64]),
    st.data(),
)
def test_against_a_model_made_of_bytearrays(allocations, binds, page, data):
    arena = Arena(page)
    handles = [Handle() for _ in (*allocations, *binds)]
    blocks = [bytearray(contents) for contents, _, _ in allocations]
    places = [(root, 0, len(block)) for root, block in enumerate(blocks)]
    for target, offset, size in binds:
        root, start, _ = places[target % len(places)]
        places.append((root, start + offset, size))
        blocks[root] += bytes(max(start + offset + size - len(blocks[root]), 0))
    for block, (_, alignment, _) in zip(blocks, allocations, strict=True):
        block += bytes(-len(block) % alignment)
    order = data.draw(st.permutations(range(len(handles))))
    for index in order:
        if index < len(allocations):
            contents, alignment, read_only = allocations[index]
            arena.push(contents, handle=handles[index], alignment=alignment, read_only=read_only)
        else:
            target, offset, size = binds[index - len(allocations)]
            arena.bind(handles[target % index], offset, size, handle=handles[index])
    arena.commit(dirty)

    for index, (handle, (root, start, size)) in enumerate(zip(handles, places, strict=True)):
        assert arena.view(handle).tobytes() == blocks[root][start : start + size]
        if not allocations[root][2]:
            blocks[root][start : start + size] = written = bytes([index + 1]) * size
            arena.write(handle, written)
        roots = [each for each in order if each < len(allocations)]
        sections = [
            b"".join(blocks[each] for each in roots if allocations[each][2] == kind) for kind in (0, 1)
        ]
        assert arena.image.tobytes() == b"".join(each + bytes(-len(each) % page) for each in sections)


@settings(deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.integers(1, 200), st.integers(0, 9), st.integers(0, 4)), min_size=1, max_size=16)
)
def test_buffers_that_are_alive_together_never_overlap(requests):
    arena = Arena()
    lives = {
        arena.reserve(n, alignment=64, lifetime=(at, at + span)): (at, at + span) for n, at, span in requests
    }
    arena.commit()
    for step in range(14):
        used = np.zeros(arena.nbytes, int)
        for handle in (handle for handle, (first, last) in lives.items() if first <= step <= last):
            assert arena.offset(handle) % 64 == 0
            used[arena.offset(handle) :][: arena.view(handle).size] += 1
        assert used.max() <= 1
