from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import Mesh
from tests.servers import App

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _private_state(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        for name in ("MESHSLEUTH_URL", "MESHSLEUTH_TOKEN", "MESHSLEUTH_REDIS"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def mesh(tmp_path):
    with Mesh(tmp_path) as running:
        yield running


@contextmanager
def _chain(folder):
    """web calls orders, and both call quotes. `bank` has no sidecar, and calls quotes too."""
    with ExitStack() as stack:
        mesh = stack.enter_context(Mesh(folder))
        web, orders, quotes, bank = (stack.enter_context(App()) for _ in range(4))
        quotes_door, _ = mesh.add_sidecar("quotes", quotes.port)
        orders_door, orders.exits = mesh.add_sidecar("orders", orders.port, {"quotes": quotes_door})
        callees = {"orders": orders_door, "quotes": quotes_door, "bank": bank.port}
        door, web.exits = mesh.add_sidecar("web", web.port, callees)
        bank.exits = {"quotes": quotes_door}
        mesh.wait_until_ready()
        yield SimpleNamespace(
            mesh=mesh,
            door=door,
            quotes_door=quotes_door,
            web=web, orders=orders, quotes=quotes, bank=bank,
        )


@pytest.fixture(scope="session")
def _shared_chain(tmp_path_factory):
    with _chain(tmp_path_factory.mktemp("chain")) as running:
        yield running


@pytest.fixture
def chain(_shared_chain):
    """For tests that look at their own transactions only."""
    yield _shared_chain
    _shared_chain.mesh.api("/api/v1/faults", "DELETE")


@pytest.fixture
def fresh_chain(tmp_path):
    with _chain(tmp_path) as running:
        yield running
