"""Tensors share a room of the workspace only if they are never alive together."""

import itertools
import random

import pytest

from tensorbus_cpu._jit.template import BoundStep, SharedRooms


def rooms_for(lives):
    """The rooms of storages that are each given as their first step, last step and size."""
    steps = [BoundStep() for _ in range(max(last for _, last, _ in lives) + 1)]
    for storage, (first, last, size) in enumerate(lives):
        steps[first].sizes[storage] = steps[last].sizes[storage] = size
    return SharedRooms(steps, ())


@pytest.mark.parametrize("longest", [0, 3, 300])
def test_no_two_that_are_alive_together_share_a_room(longest):
    dice = random.Random(longest)
    firsts = [dice.randrange(200) for _ in range(400)]
    lives = [(first, first + dice.randint(0, longest), dice.randint(1, 9)) for first in firsts]
    room_of = rooms_for(lives).room_of
    sharing = [(a, b) for a, b in itertools.combinations(range(400), 2) if room_of[a] == room_of[b]]
    assert sharing
    assert all(lives[a][1] < lives[b][0] or lives[b][1] < lives[a][0] for a, b in sharing)


def test_one_wide_layer_takes_over_the_rooms_of_the_last():
    width = 1000
    lives = [(step, (step // width + 1) * width - 1, 8) for step in range(3 * width)]
    assert rooms_for(lives).count == width


@pytest.mark.parametrize("held", [63, 64, 200])
def test_a_chain_reuses_its_rooms_however_many_others_are_held(held):
    chain = [(held + step, held + step + 1, 8) for step in range(2000)]
    assert rooms_for([(step, held + 2000, 10) for step in range(held)] + chain).count == held + 2


def test_branches_need_a_room_for_each_result_and_one_more():
    width, depth = 300, 10
    lives = [
        (step, width * depth if (step + 1) % depth == 0 else step + 1, 8) for step in range(width * depth)
    ]
    assert rooms_for(lives).count == width + 1


def test_beside_many_held_rooms_a_small_tensor_leaves_a_large_room_to_a_large_one():
    held = [(0, 9, 1 << 20)] * 100
    large, small = 1 << 16, 64
    rooms = rooms_for([*held, (0, 1, large), (1, 1, small), (2, 3, small), (3, 3, large)])
    assert rooms.offsets(())[-1] == (100 << 20) + large + small
