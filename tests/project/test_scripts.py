"""The set-up that the README's commands share, with a stand-in for Python that records its calls."""

import os
import shutil

import pytest

from tests.project.commands import ROOT, run

FAKE_PYTHON = """#!/bin/sh
case "$*" in
    *ensurepip*) exit ${NO_VENV:-0} ;;
    *version_info*) exit ${TOO_OLD:-0} ;;
    "-m venv"*) mkdir -p "$4/bin"; for name in python pip tensorbus; do cp "$0" "$4/bin/$name"; done ;;
    "-m pip"*) echo install >>"$LOG"; exit ${PIP_STATUS:-0} ;;
    run*) echo run >>"$LOG" ;;
esac
"""


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "a checkout"
    shutil.copytree(ROOT / "scripts", folder / "scripts")
    (folder / "pyproject.toml").write_text("first")
    (tmp_path / "python").write_text(FAKE_PYTHON)
    (tmp_path / "python").chmod(0o755)
    return folder


def demo(checkout, status=0, **variables):
    """What the script called, and what it said."""
    log = checkout.parent / "log"
    log.write_text("")
    variables |= {"PYTHON": str(checkout.parent / "python"), "LOG": str(log)}
    done = run(checkout / "scripts" / "demo", status=status, cwd=checkout.parent, env=os.environ | variables)
    return log.read_text().split(), done.stderr


def test_it_installs_again_only_after_a_failure_a_change_or_a_move(checkout):
    assert demo(checkout, status=2, PIP_STATUS="1")[0] == ["install"]
    assert demo(checkout)[0] == ["install", "run"]
    assert demo(checkout)[0] == ["run"]
    (checkout / "pyproject.toml").write_text("second")
    assert demo(checkout)[0] == ["install", "run"]
    assert demo(checkout.rename(checkout.with_name("moved")))[0] == ["install", "run"]


def test_another_environment_can_be_named(checkout):
    assert demo(checkout, TENSORBUS_VENV=str(checkout.parent / "other"))[0] == ["install", "run"]
    assert (checkout.parent / "other" / "bin" / "python").exists()
    assert not (checkout / ".venv").exists()


@pytest.mark.parametrize(("fault", "advice"), [("NO_VENV", "python3-venv"), ("TOO_OLD", "3.11 or newer")])
def test_an_unfit_python_gets_advice(checkout, fault, advice):
    calls, message = demo(checkout, status=2, **{fault: "1"})
    assert calls == []
    assert advice in message
