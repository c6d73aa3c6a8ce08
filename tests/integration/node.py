"""node.py ADDRESS GPU_COUNT: a node of one CPU. `ray start` cannot join a head on loopback."""

import os
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    memory = {"object_store_memory": 700_000_000, "memory": 8_000_000_000}
    own = {"runtime_env_dir_name": f"runtime-{os.getpid()}"}  # or nodes unpack over one another
    ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
    node = Node(
        RayParams(
            gcs_address=sys.argv[1], num_cpus=1, num_gpus=int(sys.argv[2]), **own, **memory, **ports
        )
    )
    print("Joined from", node.node_ip_address)
    signal.pause()
