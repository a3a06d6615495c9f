"""`python3 -m meshsleuth.sidecar.launcher SOCKET`, as the first process of its container."""

import gc
import signal
import sys
from pathlib import Path

from meshsleuth.common.errors import UserError
from meshsleuth.common.own_log import log_to_stderr

if __name__ == "__main__":
    # The kernel drops a signal to a first process that has no handler for it.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # A collection would leave holes in pages that the sidecars share, and they would fill them.
    gc.disable()
    from meshsleuth.sidecar.launcher.server import serve

    log_to_stderr()
    try:
        serve(Path(sys.argv[1]))
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
