"""The modules of `ais_bench` that scripts import."""

from tensorbus_ascend_sim.ais_bench.infer import interface, summary

__all__ = ["interface", "summary"]
