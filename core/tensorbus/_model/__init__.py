"""Compiled models, as users run them."""

from tensorbus._model.compiling import LoadOptions, compile_model
from tensorbus._model.environment import Environment
from tensorbus._model.host import HostService
from tensorbus._model.loaded_model import LoadedModel
from tensorbus._model.model import Model, close_with, given_specs, loaded_model
from tensorbus._model.state import State
from tensorbus._model.usage import MemoryUse

__all__ = [
    "Environment",
    "HostService",
    "LoadOptions",
    "LoadedModel",
    "MemoryUse",
    "Model",
    "State",
    "close_with",
    "compile_model",
    "given_specs",
    "loaded_model",
]
