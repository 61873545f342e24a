"""A program or a plugin that was written for a release finds all that it used."""

import abc
import inspect

import pytest

import tensorbus
import tensorbus.plugin
from tensorbus._cli import main
from tests.releases.pin import RELEASES
from tests.releases.surface import PythonNames, breaks, commands, parameters, surface


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_nothing_of_a_release_is_gone(release):
    found = breaks((release / "surface.txt").read_text(encoding="utf-8").splitlines(), surface())
    assert not found, "\n".join(found)


def test_the_first_release_is_pinned():
    assert "0.1.0" in [folder.name for folder in RELEASES]


def facts(function):
    return ["f", *parameters("f", inspect.signature(function).parameters.values())]


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        (lambda a, b=1, d=2, *, c=None, **more: 0, False),
        (lambda a=0, b=1, c=None: 0, False),
        (lambda a, b=2, *, c=None: 0, True),
        (lambda a, d=2, b=1, *, c=None: 0, True),
        (lambda a, *, b=1, c=None: 0, True),
        (lambda a, /, b=1, *, c=None: 0, True),
        (lambda renamed, b=1, *, c=None: 0, True),
        (lambda a, b=1: 0, True),
        (lambda a, b=1, *, c=None, d: 0, True),
    ],
)
def test_a_signature_may_only_grow(changed, is_break):
    assert bool(breaks(facts(lambda a, b=1, *, c=None: 0), facts(changed))) == is_break


def test_a_lost_member_a_lost_flag_and_a_new_abstract_method_are_breaks(monkeypatch):
    before = [*PythonNames().facts(), *commands(main)]
    run, task = main.get_command(None, "run"), tensorbus.plugin.Task
    monkeypatch.setattr(run, "params", [given for given in run.params if "--junit" not in given.opts])
    monkeypatch.delattr(tensorbus.Model, "new_state")
    monkeypatch.setattr(task, "abort", abc.abstractmethod(lambda self: None), raising=False)
    monkeypatch.setattr(task, "__abstractmethods__", task.__abstractmethods__ | {"abort"})
    assert set(breaks(before, [*PythonNames().facts(), *commands(main)])) >= {
        "gone: command tensorbus run --junit takes a value",
        "gone: tensorbus.Model.new_state",
        "new demand: tensorbus.plugin.Task requires the method abort",
    }
