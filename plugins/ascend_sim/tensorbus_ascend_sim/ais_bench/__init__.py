"""Huawei's inference tool, on the simulator. `tensorbus acl` makes this the module `ais_bench`."""

from tensorbus_ascend_sim.ais_bench import infer

__all__ = ["infer"]
