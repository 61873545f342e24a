"""Helpers that many plugins need. Plugins import them from `tensorbus.plugin`."""

from tensorbus._plugin_kit.clipping import ClippedCalibration, Histogram
from tensorbus._plugin_kit.memory_plan import Lifetime, plan_memory
from tensorbus._plugin_kit.number_formats import NumberFormat
from tensorbus._plugin_kit.numpy_device import NumpyDevice, NumpyTask
from tensorbus._plugin_kit.passes import fold_batch_norm
from tensorbus._plugin_kit.products import MatrixProduct
from tensorbus._plugin_kit.simulated_memory import ALIGNMENT, SimulatedMemory, aligned_bytes, out_of_memory
from tensorbus._plugin_kit.workspace import WorkspaceLayout, claim_results
from tensorbus._plugin_kit.wrappers import PLAN_FIELDS, BlockingLaunch, LaunchProxy, PlanWrapper, TaskWrapper

__all__ = [
    "ALIGNMENT",
    "PLAN_FIELDS",
    "BlockingLaunch",
    "ClippedCalibration",
    "Histogram",
    "LaunchProxy",
    "Lifetime",
    "MatrixProduct",
    "NumberFormat",
    "NumpyDevice",
    "NumpyTask",
    "PlanWrapper",
    "SimulatedMemory",
    "TaskWrapper",
    "WorkspaceLayout",
    "aligned_bytes",
    "claim_results",
    "fold_batch_norm",
    "out_of_memory",
    "plan_memory",
]
