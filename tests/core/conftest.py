from pathlib import Path

import pytest

STRICT = [Path(__file__).parent / name for name in ("device", "executor")]


def pytest_collection_modifyitems(items):
    """A warning that a test of the executor or its devices does not expect is a failure."""
    for item in items:
        if item.path.parent in STRICT:
            item.add_marker(pytest.mark.filterwarnings("error::tensorbus.TensorbusWarning"), append=False)
