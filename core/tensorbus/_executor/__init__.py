"""Runs a placed model, stage by stage: known subgraphs, unknown nodes and control flow."""

from tensorbus._executor.hybrid_model import HybridModel
from tensorbus._executor.plan_binding import HeldPlan, bind_plan
from tensorbus._executor.program import BoundedCache, Program
from tensorbus._executor.recovery import Recovery
from tensorbus._executor.request import LaunchTarget, RequestContext
from tensorbus._executor.shape_binding import BoundShapes

__all__ = [
    "BoundShapes",
    "BoundedCache",
    "HeldPlan",
    "HybridModel",
    "LaunchTarget",
    "Program",
    "Recovery",
    "RequestContext",
    "bind_plan",
]
