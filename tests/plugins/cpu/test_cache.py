"""Object code on disk."""

import dataclasses
import os
import sys

import numpy as np
import pytest

import tensorbus
from tensorbus_cpu._jit import cache, library, target
from tests.plugins.cpu.graphs import graph

CASE = graph("y = Neg(x)", {"x": (5,)})


@pytest.fixture
def compilations(monkeypatch, mocker):
    """Loads and runs a model as a new process would, and returns how many routines that compiled."""
    spy = mocker.spy(library, "compile_routine")

    def count(**options):
        monkeypatch.setattr(library, "_loaded", {})
        spy.reset_mock()
        with tensorbus.load(CASE.model(), options={"cpu": {"threads": 1, **options}}) as model:
            np.testing.assert_array_equal(model.run(CASE.feeds[0])["y"], -CASE.feeds[0]["x"])
        return spy.call_count

    return count


def test_warm_load_compiles_nothing(compilations, tmp_path):
    assert compilations(cache_dir=tmp_path) > 0
    assert compilations(cache_dir=tmp_path) == 0


def test_another_processor_or_generator_misses(compilations, tmp_path, monkeypatch):
    cold = compilations(cache_dir=tmp_path)
    other = dataclasses.replace(target.choose_target("auto", "cpu"), registers=31)
    monkeypatch.setattr(target, "host_targets", lambda: {other.isa: other})
    assert compilations(cache_dir=tmp_path) == cold
    fingerprint = library._fingerprint
    monkeypatch.setattr(library, "_fingerprint", lambda processor: fingerprint(processor) + "changed")
    assert compilations(cache_dir=tmp_path) == cold


def test_another_kind_of_python_misses(compilations, tmp_path, monkeypatch):
    cold = compilations(cache_dir=tmp_path)
    monkeypatch.setattr(library, "_PYTHON_ABI", (".another-python.so", 48))
    monkeypatch.setattr(library, "_fingerprint", library._fingerprint.__wrapped__)
    assert compilations(cache_dir=tmp_path) == cold


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes()[:-9] + b"123456789"),
        lambda path: path.write_bytes(b""),
        pytest.param(
            lambda path: path.chmod(0o666),
            marks=pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes"),
        ),
    ],
    ids=["cut", "changed", "empty", "writable by others"],
)
def test_doubtful_file_is_compiled_again(compilations, tmp_path, spoil):
    cold = compilations(cache_dir=tmp_path)
    for path in tmp_path.iterdir():
        spoil(path)
    assert compilations(cache_dir=tmp_path) == cold
    assert compilations(cache_dir=tmp_path) == 0


def test_unusable_folder_only_costs_time(compilations, tmp_path):
    (tmp_path / "file").touch()
    assert compilations(cache_dir=tmp_path / "file" / "below") > 0


def test_environment_names_the_folder_and_the_option_switches_it_off(compilations, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORBUS_CACHE_DIR", str(tmp_path))
    compilations(cache=False)
    assert not any(tmp_path.iterdir())
    assert compilations() == len(list((tmp_path / "kernels").iterdir()))


def test_full_folder_loses_what_went_unused_for_longest(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_FILES", 4)
    keys, earlier = [digit * 40 for digit in "01234"], cache.ObjectCache(tmp_path)
    for age, key in enumerate(keys[:4]):
        earlier.write(key, b"code")
        os.utime(tmp_path / key, (age, age))
    (tmp_path / "notes.txt").write_text("the user's own")
    os.utime(tmp_path / "notes.txt", (0, 0))
    later = cache.ObjectCache(tmp_path)
    assert later.read(keys[0]) == b"code"
    later.write(keys[4], b"code")
    assert {path.name for path in tmp_path.iterdir()} == {keys[0], keys[3], keys[4], "notes.txt"}
