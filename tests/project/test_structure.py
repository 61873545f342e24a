"""No files import each other in a circle, and no two classes in a package share a name."""

import ast
import importlib.util
import tomllib
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

from tests.project.commands import ROOT

PACKAGES = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"][
    "root_packages"
]

# These export names that load on first use, and show them to type checkers by imports that never run.
LAZY_FACES = {"tensorbus", "tensorbus.plugin", "tensorbus.testing", "tensorbus_ascend_sim"}


def import_circles(*packages):
    """One circle through each import that is part of any, type-only and function-level imports included."""
    graph = grimp.build_graph(*packages, cache_dir=None)
    running = grimp.build_graph(*packages, cache_dir=None, exclude_type_checking_imports=True)
    for face in LAZY_FACES & graph.modules:
        lazy = graph.find_modules_directly_imported_by(face) - running.find_modules_directly_imported_by(face)
        for module in lazy:
            graph.remove_import(importer=face, imported=module)
    circles = set()
    for module in graph.modules:
        for imported in graph.find_modules_directly_imported_by(module) - {module}:
            if chain := graph.find_shortest_chain(imported, module):
                first = chain.index(min(chain))
                circles.add(" -> ".join(chain[first:] + chain[: first + 1]))
    return sorted(circles)


def shared_class_names(package):
    """The files that define each such name. A leading underscore does not make a name another."""
    folder = Path(importlib.util.find_spec(package).origin).parent
    files = defaultdict(list)
    for source in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(source.read_bytes())):
            if (
                isinstance(node, ast.ClassDef) and node.name != "Options"
            ):  # the contract's name, in any device
                files[node.name.lstrip("_")].append(source.relative_to(folder).as_posix())
    return {name: found for name, found in files.items() if len(found) > 1}


def test_no_files_import_each_other_in_a_circle():
    circles = import_circles(*PACKAGES)
    assert not circles, "\n".join(circles)


@pytest.mark.parametrize("package", PACKAGES)
def test_no_two_classes_share_a_name(package):
    assert shared_class_names(package) == {}


def test_hidden_circles_and_private_twins_are_found(tmp_path, monkeypatch):
    sources = {
        "__init__": "",
        "a": "from tangled import b\nclass Twin: ...",
        "b": "def late():\n    import tangled.c",
        "c": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from .a import Twin",
        "d": "from tangled import a\nclass _Twin: ...",
    }
    (tmp_path / "tangled").mkdir()
    for name, text in sources.items():
        (tmp_path / "tangled" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert import_circles("tangled") == ["tangled.a -> tangled.b -> tangled.c -> tangled.a"]
    assert shared_class_names("tangled") == {"Twin": ["a.py", "d.py"]}
