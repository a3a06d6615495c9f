"""`meshsleuth open`."""

import os
import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from meshsleuth.cli.options import Json, with_diagnoser
from meshsleuth.cli.output import terminal
from meshsleuth.platforms.location import Location


@with_diagnoser
def open_dashboard(
    only_print: Annotated[
        bool, typer.Option("--print", help="Print the link instead of opening it.")
    ] = False,
    *,
    where: Location,
    as_json: Json = False,
) -> None:
    """Open the dashboard in a browser, logged in.

    Example: meshsleuth open --project shop
    """
    from meshsleuth.contracts.api.logins import LoginCode

    client = where.connect()
    login = client.post("/api/v1/login-codes", {}, LoginCode)
    # In the fragment, which a browser never sends, so that no log on the way holds the code.
    link = f"{client.url}/#login={login.code}"
    if as_json:
        terminal.print_json({"url": link, "expires_in_s": login.expires_in_s})
    elif only_print:
        print(link)
    elif _show(link):
        terminal.print_progress(f"The dashboard is open in your browser, at {client.url}.")
    else:
        terminal.print_progress(
            f"Open this link within {login.expires_in_s // 60} minutes. It works once."
        )
        print(link)
    if where.platform().forwards_port:
        sys.stdout.flush()
        terminal.print_progress("The dashboard works while this command runs. Ctrl-C ends it.")
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(60)


def _show(link: str) -> bool:
    import webbrowser

    # With no display, the module would start a text browser, which cannot run the page.
    ways = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    if sys.platform == "linux" and not any(map(os.environ.get, ways)):
        return False
    return webbrowser.open(link)
