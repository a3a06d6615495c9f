"""Run the attacher or the controller as its pod's program."""

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

from meshsleuth.common.errors import UserError
from meshsleuth.common.own_log import log_to_stderr
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.api.cluster import Cluster


def run_in_pod(serve: Callable[[Cluster, str], Awaitable[None]]) -> None:
    """`serve` takes the cluster and Redis's URL, and is cancelled when the pod is to stop."""

    async def main() -> None:
        task = asyncio.current_task()
        assert task
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        with suppress(asyncio.CancelledError):
            await serve(Cluster.of_own_pod(), os.environ[names.REDIS_KEY])

    log_to_stderr()
    try:
        asyncio.run(main())
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
