"""Where `--url` and `--project` say that a campaign's stack is."""

from typing import TYPE_CHECKING

from meshsleuth.contracts.api.client import DEFAULT_URL, Client

if TYPE_CHECKING:
    from meshsleuth.campaigns.plans.preparation import StackLocation


def stack_location(url: str | None, project: str | None) -> "StackLocation":
    from meshsleuth.campaigns.plans.preparation import StackLocation

    return StackLocation(None if project or not url else Client(url).url, project, DEFAULT_URL)
