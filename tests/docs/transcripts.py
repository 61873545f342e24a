"""Replays the `console` blocks of a page, and compares what they print with what the page shows.

A block with `title="NAME"` is saved as that file first. In a transcript, `$ ` starts a command and `> `
continues it. A command must succeed, unless `echo $?` follows it. The lines shown must be printed in that
order, with any others between them, and `...` ends a line early. Times may differ, and so may a fraction by
a quarter, since processors round differently.
"""

import os
import re
import subprocess
import sysconfig

import pytest

from tests.project.commands import ROOT

BLOCK = re.compile(
    r'^```(?P<language>\w*)(?P<models> models)?(?: title="(?P<title>.+)")?\n(?P<code>(?:(?!```).*\n)*)```\n',
    re.MULTILINE,
)
_COMMAND = re.compile(r"^\$ (?P<command>.*\n(?:> .*\n)*)(?P<shown>(?:(?!\$ ).*\n)*)", re.MULTILINE)
_TIME = re.compile(r"\b[\d.]+ (?:ns|us|ms|s)\b")
_FRACTION = re.compile(r"(?<![\w.]{2})(\d+\.\d+(?:e[-+]\d+)?)(?![\d%])")


def replay(text, folder):
    status = 0
    for block in BLOCK.finditer(text):
        if block["title"]:
            (folder / block["title"]).parent.mkdir(exist_ok=True)
            (folder / block["title"]).write_text(block["code"], encoding="utf-8")
        if block["language"] != "console":
            continue
        steps = list(_COMMAND.finditer(block["code"]))
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            command = step["command"].replace("\n> ", "\n").replace("$?", str(status))
            status, printed = _run(command, folder)
            assert status == 0 or (following and following["command"] == "echo $?\n"), f"$ {command}{printed}"
            missing = first_missing(step["shown"], printed)
            assert missing is None, f"no line like\n{missing}\nin the output of\n$ {command}{printed}"


def first_missing(shown, printed):
    """The first shown line that is not printed after the one before it, or None."""
    lines = iter(printed.splitlines())
    wanted = (line for line in shown.splitlines() if line.strip(" ."))
    return next((line for line in wanted if not any(_fits(line, each) for each in lines)), None)


def _fits(shown, printed):
    wanted, found = (_words(line) for line in (shown.removesuffix(" ..."), printed))
    found = found[: len(wanted)] if shown.endswith(" ...") else found
    return found == [pytest.approx(word, rel=0.25) if isinstance(word, float) else word for word in wanted]


def _words(line):
    pieces = _FRACTION.split(_TIME.sub("TIME", line))
    return [word for at, piece in enumerate(pieces) for word in ([float(piece)] if at % 2 else piece.split())]


def _run(command, folder):
    site = folder / ".site"  # what a page installs must not reach the other tests
    environment = os.environ | {
        "CLONE": str(ROOT),
        "COLUMNS": "200",
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHONPATH": str(site),
        "PIP_TARGET": str(site),
        **dict.fromkeys(("PIP_NO_INDEX", "PIP_NO_DEPS", "PIP_UPGRADE"), "1"),
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this as the value of `build_isolation`
    }
    done = subprocess.run(
        ["bash", "-c", command],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout
