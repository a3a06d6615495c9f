"""`python3 -m meshsleuth.compose.attacher PROJECT`, which `attach` runs in a container."""

import asyncio
import sys

from meshsleuth.common.errors import UserError
from meshsleuth.common.own_log import log_to_stderr
from meshsleuth.compose.attacher.reconciler import Attacher
from meshsleuth.platforms.engine.client import docker_engine

if __name__ == "__main__":
    log_to_stderr()
    try:
        with docker_engine() as api:
            asyncio.run(Attacher(api, sys.argv[1]).serve())
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
