"""Warnings about layers. A model gets one of each kind, since one cause tends to affect many layers."""

from __future__ import annotations

from tensorbus.plugin import Session, Step


def warn_once(session: Session, kind: str, message: str) -> None:
    """Give the model's first warning of this kind, and no other."""
    session.warn(session.data.setdefault(f"first {kind}", message))  # the core drops a repeated message


def warn_of_range(session: Session, counter: str, step: Step, problem: str, direction: str) -> None:
    """Warn that a step's values do not suit its range. `direction` is the way to move `input_range`."""
    advice = "Calibrate on inputs like these"
    if not session.options.calibration:
        advice += f", or {direction} input_range. Both are options, as in --option gna_sim.calibration=FILE"
    warn_once(
        session,
        counter,
        f"{counter} in {step.label} at {', '.join(map(repr, step.nodes))}: {problem}. {advice}. "
        "For this and other layers, see `tensorbus compare`; in Python, model.counters has the counts",
    )
