"""With this folder on the path, `acl` is a real installation, or else the simulator's."""

from tensorbus_ascend_sim._launcher.toolkit import TOOLKIT

TOOLKIT.stand_in("acl", as_main=__name__ == "__main__")
