"""Log in to a cluster with the user's kubeconfig, once for each context.

A campaign asks for its cluster many times, and a login may run a program. Where the client library
reads a kubeconfig otherwise than kubectl does, we follow kubectl or refuse.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies

from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import should_bypass_proxies
from kubernetes.config.kube_config import KubeConfigMerger
from yaml import YAMLError

from meshsleuth.common.addresses import is_loopback
from meshsleuth.common.errors import UserError
from meshsleuth.kubernetes.api.cluster import Cluster, Object


def cluster_of(context: str | None) -> Cluster:
    return _log_in(context or _current_context())


@cache
def _current_context() -> str:
    """The first file that names one decides. The library would take the last: another cluster."""
    with _reading("a current context"):
        for content in _contents():
            if name := content.get("current-context"):
                return str(name)
        raise config.ConfigException("None is set")


@cache
def _log_in(context: str) -> Cluster:
    configuration = Configuration()
    with _reading(f"the context {context!r}"):
        config.load_kube_config(_paths(), context, configuration)
        chosen = _entry("context", context)
        user, cluster = (_entry(kind, chosen.get(kind)) for kind in ("user", "cluster"))
    if user.get("as"):
        raise UserError(
            f"The context {context} impersonates {user['as']}, which we cannot do. "
            "Pass --context with one whose user has the rights itself."
        )
    # The library only logs a failed login, and would go on as an anonymous user.
    if user.get("exec") and not (configuration.api_key or configuration.cert_file):
        raise UserError(
            f"The login program of the context {context}, `{user['exec'].get('command')}`, gave no "
            f"credentials. Log in again, so that `kubectl version --context {context}` works."
        )
    _choose_proxy(configuration, cluster)
    return Cluster(configuration, context)


def _paths() -> str:
    """Leave out the empty files, which the library refuses."""
    listed = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    files = (Path(name).expanduser() for name in listed)
    return os.pathsep.join(str(file) for file in files if file.is_file() and file.stat().st_size)


def _contents() -> list[Object]:
    return list(KubeConfigMerger(_paths()).config_files.values())


def _entry(kind: str, name: str | None) -> Object:
    entries = (entry for content in _contents() for entry in content.get(f"{kind}s") or ())
    return next((entry.get(kind) or {} for entry in entries if entry["name"] == name), {})


def _choose_proxy(configuration: Configuration, cluster: Object) -> None:
    """A cluster's own proxy always applies. The environment's never applies to loopback."""
    server = urlsplit(configuration.host)
    if cluster.get("proxy-url"):
        configuration.no_proxy = None
    else:
        configuration.proxy = getproxies().get(server.scheme)
        if is_loopback(server.hostname or ""):
            configuration.no_proxy = server.hostname
    is_socks = (configuration.proxy or "").startswith("socks")
    if is_socks and not should_bypass_proxies(configuration.host, configuration.no_proxy or ""):
        raise UserError(
            f"We cannot reach {configuration.host} through a SOCKS proxy. "
            "Use an HTTP proxy, or forward a port to the API server."
        )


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
