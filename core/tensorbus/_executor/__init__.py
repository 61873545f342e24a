"""The hybrid executor: known subgraphs as prebuilt tasks, unknown nodes one by one, and control flow."""

from tensorbus._executor.hybrid_model import Engine
from tensorbus._executor.program import BoundedCache, Program
from tensorbus._executor.recovery import Supervisor

__all__ = ["BoundedCache", "Engine", "Program", "Supervisor"]
