"""A small OpenVINO graph for each way that a layer converts: a function of Parameters, and their values."""

from tests.core.frontends.layer_cases import networks, regions, tensors  # noqa: F401
from tests.core.frontends.layer_cases.table import CASES

__all__ = ["CASES"]
