"""`python3 -m meshsleuth.kubernetes.attacher NAMESPACE NODE`."""

import sys

from meshsleuth.kubernetes.attacher.reconciler import Attacher
from meshsleuth.kubernetes.in_pod import run_in_pod

if __name__ == "__main__":
    run_in_pod(lambda cluster, redis_url: Attacher(cluster, redis_url, *sys.argv[1:]).serve())
