"""Decide which device runs each node, and in which stage."""

from tensorbus._placement.claims import Candidate, format_reasons
from tensorbus._placement.flow import SHAPE_READERS, Flow, Role
from tensorbus._placement.parts import Splitter
from tensorbus._placement.pins import Pin, matching, pinned
from tensorbus._placement.place import Placement, place
from tensorbus._placement.records import PlacementRecord, Reasons, StageRecord, all_stages
from tensorbus._placement.schedule import Stage

__all__ = [
    "SHAPE_READERS",
    "Candidate",
    "Flow",
    "Pin",
    "Placement",
    "PlacementRecord",
    "Reasons",
    "Role",
    "Splitter",
    "Stage",
    "StageRecord",
    "all_stages",
    "format_reasons",
    "matching",
    "pinned",
    "place",
]
