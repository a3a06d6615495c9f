"""A Celery task that raised. The line before its traceback names the task."""

import re
from collections.abc import Sequence

from meshsleuth.contracts.logs.languages import python
from meshsleuth.contracts.logs.languages.base import Thrown
from meshsleuth.contracts.protocols.messaging.work import name_of

_RAISED = re.compile(r"\bTask ([^\s\[]{1,200})\[[^\]]{0,200}\] raised unexpected: ([\w.]+)(.*)")


def read(lines: Sequence[str], at: int) -> Thrown | None:
    if "raised unexpected" not in lines[at] or not (raised := _RAISED.search(lines[at])):
        return None
    operation = f"task {name_of(raised[1].encode(errors='replace'))}"
    traceback = python.read(lines, at + 1) if at + 1 < len(lines) else None
    if traceback and traceback.is_whole:
        return traceback._replace(operation=operation)
    message = raised[3].removeprefix("(").removesuffix(")").strip("'\"")
    return Thrown(
        raised[2], message, None, (traceback.end if traceback else at + 1), operation=operation
    )
