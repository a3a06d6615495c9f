"""The routes put together, behind the same guard as the diagnoser's."""

from collections.abc import Callable, Sequence

from aiohttp import web

from meshsleuth.campaigns.api import campaigns, plans, resources
from meshsleuth.campaigns.api.threads import STACK_LOCATION
from meshsleuth.campaigns.plans.preparation import StackLocation
from meshsleuth.common.addresses import Address, cannot_listen
from meshsleuth.common.api_token import ensure_token
from meshsleuth.common.web.auth import guard
from meshsleuth.common.web.openapi import self_description
from meshsleuth.common.web.routing import Route, application

ROUTES: list[Route] = [*plans.ROUTES, *campaigns.ROUTES, *resources.ROUTES]
ROUTES += self_description("meshsleuth campaigns", ROUTES)


def serve(
    listen: Address,
    allowed_hosts: Sequence[str],
    place: StackLocation,
    on_ready: Callable[[], None],
) -> None:
    app = application(ROUTES, guard(ensure_token(), listen.host, allowed_hosts))
    app[STACK_LOCATION] = place
    try:
        web.run_app(
            app,
            host=listen.host,
            port=listen.port,
            access_log=None,
            shutdown_timeout=1,
            print=lambda _: on_ready(),
        )
    except OSError as error:
        raise cannot_listen(listen, error) from None
