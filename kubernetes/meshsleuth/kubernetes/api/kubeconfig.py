"""Log in to a cluster with the user's kubeconfig, once for each context.

A campaign asks for its cluster many times, and a login may run a program.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from kubernetes import config
from kubernetes.client import Configuration
from yaml import YAMLError

from meshsleuth.common.errors import UserError
from meshsleuth.kubernetes.api.cluster import Cluster


def cluster_of(context: str | None) -> Cluster:
    return _log_in(context or _current_context())


@cache
def _current_context() -> str:
    with _reading("a current context"):
        return str(config.list_kube_config_contexts()[1]["name"])


@cache
def _log_in(context: str) -> Cluster:
    configuration = Configuration()
    with _reading(f"the context {context!r}"):
        config.load_kube_config(context=context, client_configuration=configuration)
    return Cluster(configuration, context)


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (config.ConfigException, YAMLError, OSError, TypeError) as error:
        cause = " ".join(str(error).removeprefix("Invalid kube-config file. ").split())
        raise UserError(
            f"Cannot read {what} from your kubeconfig: {cause.rstrip('.')}. "
            "Check KUBECONFIG, and `kubectl config get-contexts`."
        ) from None
