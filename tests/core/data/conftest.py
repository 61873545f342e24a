import pytest

from tests.core.data.project import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
