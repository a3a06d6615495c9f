"""Run analyses in a process of their own, so that a heavy one never holds up ingest or the API.

The process ends when its input closes, so it cannot outlive a diagnoser that is killed.
"""

import asyncio
import os
import pickle
import pkgutil
import sys
from typing import Any

_LENGTH_BYTES = 8


class AnalysisPool:
    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()

    async def run(self, function: str, *arguments: object) -> Any:
        """Call `MODULE:FUNCTION` over there. It is named, since importing it would load numpy."""
        async with self._turn:
            process, self._process = self._process, None
            if process is None or process.returncode is not None:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-m", __name__),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                    start_new_session=True,
                )
            assert process.stdin
            assert process.stdout
            process.stdin.write(pickle.dumps((function, arguments)))
            length = int.from_bytes(await process.stdout.readexactly(_LENGTH_BYTES))
            result = pickle.loads(await process.stdout.readexactly(length))
            # Kept only now, so that an answer nobody waited for is never taken for the next.
            self._process = process
        if isinstance(result, Exception):
            raise result
        return result


def _serve() -> None:
    os.nice(10)
    while True:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            result = pkgutil.resolve_name(function)(*arguments)
        except Exception as error:
            result = error
        answer = pickle.dumps(result)
        sys.stdout.buffer.write(len(answer).to_bytes(_LENGTH_BYTES) + answer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
