import os
import subprocess
import sys

import pytest

from tests.core.tools.evaluation.test_sweeps import killable, stored

# Slow, and in need of the `ray` extra, like the other tests that the quick command leaves out.
pytestmark = pytest.mark.models

CLUSTER = """
import subprocess, sys
from ray.cluster_utils import Cluster
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
try:
    cluster.add_node(num_cpus=1)
    assert cluster.address.startswith("127.0.0.1:"), cluster.address
    with open(sys.argv[1], "a") as config:
        print("ray: {address: '%s'}" % cluster.address, file=config)
    status = subprocess.call([sys.executable, "-m", "tensorbus", "run", sys.argv[1]])
finally:
    cluster.shutdown()
sys.exit(status)
"""


@pytest.mark.parametrize("nodes", [1, 2])
def test_ray_gives_the_local_results_in_order_though_a_worker_is_killed(project, nodes):
    config = killable(project, stateful=nodes == 2)
    path = project.write(**config, results="ray", engine="ray")
    command = ["-c", CLUSTER, path] if nodes == 2 else ["-m", "tensorbus", "run", path]
    loopback = (
        {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"} if nodes == 2 else {}
    )
    subprocess.run([sys.executable, *command], check=True, timeout=300, env={**os.environ, **loopback})
    assert (project.folder / "mine.py.died").exists()
    project.rows(**config, results="local")
    assert stored(project.folder / "ray") == stored(project.folder / "local")
