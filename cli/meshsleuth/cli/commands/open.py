"""`meshsleuth open`."""

import os
import sys
from typing import Annotated

import typer

from meshsleuth.cli.options import Json, Project, Url, connect
from meshsleuth.cli.output import terminal


def open_dashboard(
    only_print: Annotated[
        bool, typer.Option("--print", help="Print the link instead of opening it.")
    ] = False,
    url: Url = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Open the dashboard in a browser, logged in.

    Example: meshsleuth open --project shop
    """
    from meshsleuth.contracts.api.logins import LoginCode

    client = connect(url, project)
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


def _show(link: str) -> bool:
    import webbrowser

    # With no display, the module would start a text browser, which cannot run the page.
    ways = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    if sys.platform == "linux" and not any(map(os.environ.get, ways)):
        return False
    return webbrowser.open(link)
