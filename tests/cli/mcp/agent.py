"""The SDK's own client, on a real `meshsleuth mcp`, for tests that are not async."""

import os
import re
from contextlib import contextmanager
from functools import partial

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from meshsleuth.cli.mcp.answer import MARGIN
from tests.support.harness import MESHSLEUTH, TOKEN


class Agent:
    def __init__(self, portal, client):
        self._portal, self._client = portal, client

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def start(self, tool, arguments, **options):
        return self._portal.start_task_soon(
            partial(self._client.call_tool, tool, arguments, **options)
        )

    def ask(self, tool, /, **arguments):
        return self._text(tool, arguments, is_error=False)

    def refusal(self, tool, /, **arguments):
        return self._text(tool, arguments, is_error=True)

    def mark(self):
        return re.search(r'start="(.*)"', self.ask("status"))[1]

    def _text(self, tool, arguments, is_error):
        result = self.start(tool, arguments).result()
        (content,) = result.content
        assert result.is_error is is_error, content.text
        return content.text


@contextmanager
def running_agent(*flags, folder=None, env=None, mode="auto"):
    variables = {**os.environ, "MESHSLEUTH_TOKEN": TOKEN, **(env or {})}
    server = StdioServerParameters(
        command=MESHSLEUTH[0], args=[*MESHSLEUTH[1:], "mcp", *flags], env=variables, cwd=folder
    )
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server, mode=mode)) as client,
    ):
        yield Agent(portal, client)


def own_words(text):
    return "\n".join(line for line in text.splitlines() if not line.startswith(MARGIN))
