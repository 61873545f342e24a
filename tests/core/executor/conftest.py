from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    """A warning that a test here does not expect is a failure."""
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.filterwarnings("error::tensorbus.TensorbusWarning"), append=False)
