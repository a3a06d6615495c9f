"""What mitmproxy's layers are given to describe their connection.

Our layers use `context.client` and `context.server` only to tell the two sides apart. So all
connections share one pair, since making a pair costs as much as carrying a request.
"""

from mitmproxy.connection import Client, Server
from mitmproxy.options import Options
from mitmproxy.proxy.context import Context

CLIENT = Client(peername=("", 0), sockname=("", 0))
SERVER = Server(address=None)


class _Options(Options):
    proxy_debug = False
    """Each new layer asks for this, and a missing option is slow to answer."""


class SharedContext(Context):
    client, server, options = CLIENT, SERVER, _Options()

    def __init__(self) -> None:
        self.layers = []
