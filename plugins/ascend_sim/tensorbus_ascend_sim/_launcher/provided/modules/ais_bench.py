"""With this folder on the path, `ais_bench` is a real installation, or else the simulator's."""

from tensorbus_ascend_sim._launcher.toolkit import TOOLKIT

TOOLKIT.stand_in("ais_bench", as_main=__name__ == "__main__")
