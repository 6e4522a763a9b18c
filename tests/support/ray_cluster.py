"""A head and a second node, each with one core. A line on standard input stops the named one."""

import os
import sys
from unittest.mock import patch

from sequoia_like.experiments.engines.on_ray import on_loopback

with on_loopback():
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for name in ("head", "second"):
            with patch.dict(os.environ, NODE=name):
                node = cluster.add_node(include_dashboard=False, node_ip_address="127.0.0.1")
        print(cluster.address, flush=True)
        if sys.stdin.readline():
            cluster.remove_node(node, allow_graceful=False)
            sys.stdin.read()
    finally:
        cluster.shutdown()
