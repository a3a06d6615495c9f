"""A small stack of scripted services behind real sidecars."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from tests.support.harness import Mesh
from tests.support.servers import App


@contextmanager
def running_chain(folder, *quotes_flags):
    """web calls orders, and both call quotes. `bank` has no sidecar, and calls quotes too."""
    with ExitStack() as stack:
        mesh = stack.enter_context(Mesh(folder))
        web, orders, quotes, bank = (stack.enter_context(App()) for _ in range(4))
        quotes_door, _ = mesh.add_sidecar("quotes", quotes.port, None, *quotes_flags)
        orders_door, orders.exits = mesh.add_sidecar("orders", orders.port, {"quotes": quotes_door})
        callees = {"orders": orders_door, "quotes": quotes_door, "bank": bank.port}
        door, web.exits = mesh.add_sidecar("web", web.port, callees)
        bank.exits = {"quotes": quotes_door}
        mesh.wait_until_ready()
        yield SimpleNamespace(
            mesh=mesh,
            door=door,
            quotes_door=quotes_door,
            web=web,
            orders=orders,
            quotes=quotes,
            bank=bank,
        )
