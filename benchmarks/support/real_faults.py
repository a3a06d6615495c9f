"""Ways to break the stacks of `site_stacks`, as an operator or a deploy would.

None goes through meshsleuth. Each is a context manager that repairs the stack when it ends.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from benchmarks.support.site_stacks import Site
from tests.support.harness import eventually
from tests.support.stacks import docker

type Fault = Callable[[Site], AbstractContextManager[None]]

_PSQL = ("psql", "--host=/tmp", "--dbname=shop")
_MARIADB = ("mariadb", "--socket=/tmp/mysql.sock", "blog")
_SQL_CLIENTS = {"django": (*_PSQL, "-c"), "wordpress": (*_MARIADB, "--user=mysql", "-e")}
_HOLDING = "/tmp/holding"
_HOLDERS = {
    "django": f"{' '.join(_PSQL)} --username=shop -c 'SELECT pg_sleep(60)'",
    "wordpress": f"{' '.join(_MARIADB)} --user=blog --password=blog -e 'DO SLEEP(60)'",
}
_END_HOLDERS = {
    "django": "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'shop'",
    "wordpress": "KILL USER blog",
}
_CONNECTIONS_FOR_USERS = {"django": 17, "wordpress": 15}
"""`max_connections`, less the three that PostgreSQL keeps for its administrator."""


def run_sql(site: Site, statement: str) -> None:
    site.run("db", *_SQL_CLIENTS[site.kind], statement)


def changed(change: Callable[[Site], object], undo: Callable[[Site], object]) -> Fault:
    @contextmanager
    def fault(site: Site) -> Iterator[None]:
        try:
            change(site)
            yield
        finally:
            undo(site)

    return fault


def sql(change: str, undo: str) -> Fault:
    return changed(lambda site: run_sql(site, change), lambda site: run_sql(site, undo))


def renamed(form: str, name: str) -> Fault:
    """`form` is a statement with places for the old name and the new."""
    return sql(form.format(name, f"{name}_old"), form.format(f"{name}_old", name))


def redis(change: str, undo: str) -> Fault:
    return changed(
        lambda site: site.run("redis", "redis-cli", *change.split()),
        lambda site: site.run("redis", "redis-cli", *undo.split()),
    )


def defect(service: str, name: str) -> Fault:
    """Turn on one of the application's own bugs, in the service's first container."""
    path = f"/tmp/defect-{name}"
    return changed(
        lambda site: site.run(service, "touch", path), lambda site: site.run(service, "rm", path)
    )


def stopped(service: str) -> Fault:
    return changed(
        lambda site: docker("stop", site.container(service)),
        lambda site: docker("start", site.container(service)),
    )


def throttled(service: str) -> Fault:
    """Allow 0.01 CPU: 1 ms in each period of 100 ms."""
    return changed(
        lambda site: docker("update", "--cpu-quota=1000", site.container(service)),
        lambda site: docker("update", "--cpu-quota=-1", site.container(service)),
    )


def deployed_prices(price_format: str) -> Fault:
    def deploy(site: Site, version: str) -> None:
        site.environment["PRICE_FORMAT"] = version
        site.compose("up", "--detach", "--no-deps", "prices")

    return changed(lambda site: deploy(site, price_format), lambda site: deploy(site, "usual"))


def locked(statement: str) -> Fault:
    """`statement` takes a lock and sleeps, so it ends by itself."""

    def lock(site: Site) -> None:
        docker("exec", "--detach", site.container("db"), *_SQL_CLIENTS[site.kind], statement)

    return changed(lock, lambda _: None)


@contextmanager
def connections_used_up(site: Site) -> Iterator[None]:
    """Idle clients take every connection. One that finds none free tries again."""
    holder = f"while [ -e {_HOLDING} ]; do {_HOLDERS[site.kind]}; sleep 0.3; done"
    holders = f"for _ in $(seq {_CONNECTIONS_FOR_USERS[site.kind]}); do {holder} & done; wait"
    site.run("db", "touch", _HOLDING)
    try:
        docker("exec", "--detach", site.container("db"), "sh", "-c", holders)
        yield
    finally:
        site.run("db", "rm", _HOLDING)
        # A health check may hold the one connection that is kept for the administrator.
        eventually(lambda: run_sql(site, _END_HOLDERS[site.kind]) is None)
