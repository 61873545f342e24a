"""Holds every bind by formulas to the bind by rules and plain numbers, word for word."""

import collections
import itertools
import zlib

import numpy as np

from tensorbus._executor.shape_binding import ShapeBinder
from tensorbus.errors import TensorbusError
from tensorbus_cpu._jit import runner
from tensorbus_cpu._jit.plan import JitPlan
from tensorbus_cpu._jit.template import TemplateMaker


def hold_to_slow_bind(monkeypatch):
    """Returns a count of the `binds` that were checked, and of those that were `replayed` without tracing."""
    counts, slow_twins, makers = collections.Counter(), {}, {}
    bind, template, make_plan = ShapeBinder.bind, TemplateMaker.template, JitPlan.__init__

    def checked_bind(self, tensors):
        known = self._traces
        try:
            slow = self.bind_by_rules(tensors)
        except TensorbusError as error:
            try:
                bind(self, tensors)
            except TensorbusError as same:
                assert (type(same), str(same)) == (type(error), str(error))
                raise
            raise AssertionError(f"the formulas took what the rules refuse: {error}") from None
        fast = bind(self, tensors)
        for value in (value for node in self.nodes for value in node.outputs):
            ours, theirs = fast.info(value), slow.info(value)
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), value.name
            np.testing.assert_array_equal(ours.value, theirs.value, value.name, strict=True)
        if fast.formulas is not None:
            slow_twins[fast.formulas] = slow
            counts.update(binds=1, replayed=fast.formulas.table in known)
        return fast

    def remembering_template(self, binding):
        makers[binding] = self
        return template(self, binding)

    def checked_plan(self, outline, fast, binding):
        make_plan(self, outline, fast, binding)
        maker = makers.pop(binding)
        if binding.formulas is not None:
            slow_binding, slow = slow_twins[binding.formulas], JitPlan.__new__(JitPlan)
            make_plan(slow, outline, template(maker, slow_binding), slow_binding)
            _compare_plans(self.places, slow.places)
            counts.update(plans=1)

    monkeypatch.setattr(ShapeBinder, "bind", checked_bind)
    monkeypatch.setattr(TemplateMaker, "template", remembering_template)
    monkeypatch.setattr(JitPlan, "__init__", checked_plan)
    return counts


def _compare_plans(fast, slow):
    assert fast.template.starts == slow.template.starts
    np.testing.assert_allclose(fast.template.cycles.at(fast.numbers), slow.template.cycles.at(()))
    assert _portable_words(fast) == _portable_words(slow)
    lives = {}
    for index, (ours, theirs) in enumerate(zip(fast.template.steps, slow.template.steps, strict=True)):
        assert list(map(fast.plain, ours.views)) == theirs.views
        for storage, nbytes in zip(ours.sizes, theirs.sizes.values(), strict=True):
            room = fast.template.rooms.room_of[storage]
            assert fast.offsets[room] % 64 == 0 and fast.offsets[room] + nbytes <= fast.offsets[room + 1]
            lives.setdefault(room, {}).setdefault(storage, []).append(index)
    for tenants in lives.values():
        spans = [(steps[0], steps[-1]) for steps in tenants.values()]
        assert all(before[1] < after[0] for before, after in itertools.pairwise(spans))


def _portable_words(places):
    """The words, with each address as an offset in a storage, and storages numbered by their first use."""
    template, words, numbers = places.template, places.words.tolist(), {}
    for step, first_call in zip(template.steps, template.first_calls, strict=False):
        start = template.starts[first_call]
        for position, storage in step.addresses:
            if storage.contents:
                base = places.contents(storage).ctypes.data
            else:
                base = places.offsets[template.rooms.room_of[storage]]
            words[start + position] = (
                numbers.setdefault(storage, len(numbers)),
                words[start + position] - base,
            )
        constants = {each.address: each.array for each in step.arrays}
        for position in range(start + runner.ARGUMENTS, start + len(step.words)):
            if (array := constants.get(words[position])) is not None:
                words[position] = zlib.crc32(array) if array.size else 0
    return words[: template.starts[-1]]
