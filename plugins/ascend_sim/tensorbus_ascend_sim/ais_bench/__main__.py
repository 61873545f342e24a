"""`python -m ais_bench`."""

import sys

from tensorbus_ascend_sim.acl._sanitiser import log
from tensorbus_ascend_sim.ais_bench._command import main

if __name__ == "__main__":
    log.disabled = True  # the command reports a failed call itself
    sys.exit(main(sys.argv[1:]))
