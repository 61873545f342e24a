"""`python -m ais_bench`."""

import sys

from tensorbus_ascend_sim.ais_bench._command import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
