"""Where the command line says that a campaign's stack is."""

from typing import TYPE_CHECKING

from meshsleuth.contracts.api.client import DEFAULT_URL, Client
from meshsleuth.platforms.location import Location

if TYPE_CHECKING:
    from meshsleuth.campaigns.plans.preparation import StackLocation


def stack_location(where: Location) -> "StackLocation":
    from meshsleuth.campaigns.plans.preparation import StackLocation

    url = Client(where.url).url if where.url and not where.name else None
    return StackLocation(url, usual_url=DEFAULT_URL, **where.names)
