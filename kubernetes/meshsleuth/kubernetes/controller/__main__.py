"""`python3 -m meshsleuth.kubernetes.controller NAMESPACE`."""

import sys

from meshsleuth.kubernetes.controller.reconciler import Controller
from meshsleuth.kubernetes.in_pod import run_in_pod

if __name__ == "__main__":
    run_in_pod(lambda cluster, redis_url: Controller(cluster, redis_url, sys.argv[1]).serve())
