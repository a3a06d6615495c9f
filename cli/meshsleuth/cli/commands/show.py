"""`meshsleuth show`."""

import re
from typing import Annotated

import typer

from meshsleuth.cli.options import Json, Unfold, with_diagnoser
from meshsleuth.cli.output import terminal
from meshsleuth.cli.output.transaction import print_transaction
from meshsleuth.common.errors import UserError
from meshsleuth.platforms.location import Location

_ROUTE = "/api/v1/transactions/"
_ID_OR_PATH = re.compile(rf"(?:.*{_ROUTE})?(?P<id>[0-9a-f]{{32}})(?:\?entry=(?P<entry>\w+))?")


@with_diagnoser
def show(
    transaction: Annotated[str, typer.Argument(help="Its id, as `rank` prints it.")],
    unfold: Unfold = False,
    *,
    where: Location,
    as_json: Json = False,
) -> None:
    """Print one transaction as a tree of calls, with its errors.

    Example: meshsleuth show 4bf92f3577b34da6a3ce929d0e0e4736
    """
    from meshsleuth.contracts.api.transactions import TransactionView

    if not (given := _ID_OR_PATH.fullmatch(transaction.strip().lower())):
        raise UserError(
            f"{transaction[:100]!r} is not a transaction's id, which is 32 hex digits. "
            f"Copy one from `meshsleuth rank{where.flags}` or `meshsleuth errors{where.flags}`."
        )
    found = where.connect().get(_ROUTE + given["id"], TransactionView, entry=given["entry"])
    terminal.print_model(found) if as_json else print_transaction(found, unfold=unfold)
