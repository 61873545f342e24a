import pytest

import tensorbus


@pytest.fixture
def runtime():
    with tensorbus.Runtime() as runtime:
        yield runtime


@pytest.fixture
def models(runtime):
    return runtime.models
