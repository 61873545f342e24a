"""Each guide is followed from an empty folder, and prints what it says."""

import pytest

from tests.docs.transcripts import first_missing, replay
from tests.project.commands import ROOT


@pytest.mark.models
@pytest.mark.parametrize("guide", sorted((ROOT / "docs" / "guides").glob("*.md")), ids=lambda path: path.stem)
def test_following_it(guide, tmp_path):
    text = guide.read_text(encoding="utf-8")
    assert "```console" in text
    replay(text, tmp_path)


@pytest.mark.parametrize(
    ("shown", "fits"),
    [
        ("a pass 1.6e-03 99.2% 9 ms\n...\nb 2 ...", True),
        ("a fail 1.5e-03 99.2% 3 us", False),
        ("a pass 3.0e-03 99.2% 3 us", False),
        ("a pass 1.5e-03 98.0% 3 us", False),
        ("b 2", False),
        ("b 2 nodes\na pass ...", False),
    ],
)
def test_only_times_and_rounding_may_differ(shown, fits):
    printed = "a   pass  1.5e-03  99.2%  3.1 us\nanother line\nb 2 nodes\n"
    assert (first_missing(shown, printed) is None) == fits
