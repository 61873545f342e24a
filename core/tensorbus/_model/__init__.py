"""Compiled models, as users run them."""

from tensorbus._model.compiling import LoadOptions, compile_model
from tensorbus._model.environment import Environment
from tensorbus._model.model import Model
from tensorbus._model.state import State
from tensorbus._model.usage import MemoryUse

__all__ = ["Environment", "LoadOptions", "MemoryUse", "Model", "State", "compile_model"]
