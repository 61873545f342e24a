"""Wrappers of tasks that watch a model run: dumps, traces, meters and intermediate tensors."""

from tensorbus._observers.dump import Dump, DumpOptions, safe_name
from tensorbus._observers.intermediate_tensors import ExposingTask, UncountedLaunch, layers_of
from tensorbus._observers.meter import Meter, Part, Reading, node_work
from tensorbus._observers.plugin import Observers, observers_for
from tensorbus._observers.trace import CATEGORIES, Profile, Trace

__all__ = [
    "CATEGORIES",
    "Dump",
    "DumpOptions",
    "ExposingTask",
    "Meter",
    "Observers",
    "Part",
    "Profile",
    "Reading",
    "Trace",
    "UncountedLaunch",
    "layers_of",
    "node_work",
    "observers_for",
    "safe_name",
]
