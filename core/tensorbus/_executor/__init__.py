"""The hybrid executor: known subgraphs as prebuilt tasks, unknown nodes one by one, and control flow."""

from tensorbus._executor.hybrid_model import HybridModel
from tensorbus._executor.program import BoundedCache, Program
from tensorbus._executor.recovery import Recovery

__all__ = ["BoundedCache", "HybridModel", "Program", "Recovery"]
