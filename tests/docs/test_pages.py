"""Runs the Python on every page.

A page's blocks become one module, which pytest imports: they share a namespace, and the tests that they
define are run. All pages share one process, whose working folder holds the files of the digits example. A
block fenced as `python models` needs the hub. A `text` block right after a Python block is what that one
prints. A page whose blocks all have titles consists of files, which its transcript runs (`test_guides.py`).
"""

import re
import shutil
import sys

import onnx_ir as ir
import pytest

from tests.docs.pages import blocks_in
from tests.project.commands import DIGITS, run

pytestmark = pytest.mark.thorough

# The blocks that cannot run, by their page and a phrase in them.
FRAGMENTS = {
    ("docs/cpu.md", "class Double(Kernel)"): "the outline of a kernel, which has no lowering to call it",
    ("docs/cpu.md", '"isa": "avx2"'): "an error on a processor without AVX2",
}

# These pages speak of the reader's own `model.onnx`, whose input is `x`, and of the reader's own data.
OWN_MODEL = ("docs/quantize.md",)
OWN_DATA = "import numpy; samples = numpy.load('calibration.npy')"

BLOCKS = blocks_in("python")
NEW_PAGE = "=== page "


def module_of(page, blocks):
    source = f"print({NEW_PAGE + page!r}); {OWN_DATA if page in OWN_MODEL else ''}"
    for block in blocks:  # each on its own line of the page, so that a traceback points there
        source += "\n" * (block.line - source.count("\n")) + block.code
    return source + "\ndef test_the_page_was_imported(): pass\n"  # pytest fails a run without tests


def copy_the_digits_example(folder):
    for file in (DIGITS / "digits.onnx", *DIGITS.glob("*.npy")):
        shutil.copy(file, folder)
    shutil.copytree(DIGITS, folder / "examples" / "digits")  # as the README has them
    model = ir.load(DIGITS / "digits.onnx")
    model.graph.inputs[0].name = "x"
    ir.save(model, folder / "model.onnx")


def is_fragment(block):
    return any(page == block.page and phrase in block.code for page, phrase in FRAGMENTS)


@pytest.mark.parametrize(
    "models", [pytest.param(False, id="offline"), pytest.param(True, id="hub", marks=pytest.mark.models)]
)
def test_the_code_runs_and_prints_what_the_page_says(models, tmp_path):
    runnable = [block for block in BLOCKS if not is_fragment(block) and (models or not block.needs_models)]
    pages = {block.page for block in runnable if not block.title and block.needs_models == models}
    blocks = {page: [block for block in runnable if block.page == page] for page in pages}
    for page in pages:
        name = re.sub(r"\W", "_", page)
        (tmp_path / f"test_{name}.py").write_text(module_of(page, blocks[page]), encoding="utf-8")
    copy_the_digits_example(tmp_path)

    flags = ["-q", "--capture=no", "--tb=short", "--tensorbus-acl"]
    output = run(sys.executable, "-m", "pytest", *flags, cwd=tmp_path).stdout

    printed = dict(part.split("\n", 1) for part in output.split(NEW_PAGE)[1:])
    assert set(printed) == pages
    for page in pages:
        for block in blocks[page]:
            assert block.printed in printed[page], str(block)


@pytest.mark.parametrize(("page", "phrase"), FRAGMENTS)
def test_an_exception_names_one_block(page, phrase):
    assert sum(block.page == page and phrase in block.code for block in BLOCKS) == 1
