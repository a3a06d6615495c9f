"""MongoDB's errors: which of them fail a command, and those that `abort` sends."""

import re
from typing import Final, NamedTuple

from meshsleuth.contracts.protocols.error_messages import without_values
from meshsleuth.contracts.protocols.mongodb.bson import Element
from meshsleuth.contracts.protocols.parts import ErrorName, Exchange

_PREAMBLE = re.compile(r"\A(?:Plan ?)?[Ee]xecutor error[\w .:$-]*? :: caused by :: ")
_UNQUOTED_VALUE = re.compile(
    r"((?<!:):(?!:)(?! \$\w+(?:\Z|\. ))|\b(?:found|got|received)\b).+", re.S
)
"""MongoDB quotes only some values. The others follow a colon, or one of these words."""
_CAUSED_BY_APPLICATIONS = frozenset(
    {
        *(11000, 11001, 121),  # A duplicate key, and a document that fails validation.
        *(26, 48, 68),  # Set-up code drops what is not there, or makes what is.
        *(112, 251),  # A conflict that is meant to be tried again, and the transaction after it.
        237,  # The client has closed a cursor that was waiting.
    }
)
_NO_SUCH_INDEX = 27
_CHANGES_OF_INDEXES = ("dropIndexes", "collMod")
"""Set-up code again. A query gets the same error if it needs a text index that is gone."""


class ServerError(NamedTuple):
    code: int
    name: str
    message: str
    is_transient: bool = False


ERRORS: Final[dict[ErrorName, ServerError]] = {
    "unavailable": ServerError(91, "ShutdownInProgress", "The server is shutting down", True),
    "timeout": ServerError(50, "MaxTimeMSExpired", "operation exceeded time limit"),
    "read_only": ServerError(10107, "NotWritablePrimary", "not primary", True),
    "out_of_memory": ServerError(146, "ExceededMemoryLimit", "Exceeded memory limit"),
}


def judge(command: Exchange, reply: dict[bytes, Element]) -> None:
    """Of several errors, as in a bulk write, the first that is a failure counts."""
    nested = list(reply[b"writeErrors"].members.values()) if b"writeErrors" in reply else []
    nested += [reply[b"writeConcernError"]] if b"writeConcernError" in reply else []
    if command.operation == "bulkWrite" and b"cursor" in reply:
        results = reply[b"cursor"].members.get(b"firstBatch")
        nested += results.members.values() if results else ()
    for error in (reply, *(one.members for one in nested)):
        if b"errmsg" not in error:
            continue
        code = error[b"code"].number if b"code" in error else 0
        command.error_code = f"{code:.0f}"
        is_set_up = code == _NO_SUCH_INDEX and command.operation.startswith(_CHANGES_OF_INDEXES)
        if code not in _CAUSED_BY_APPLICATIONS and not is_set_up:
            name = f" {error[b'codeName'].text}:" if b"codeName" in error else ""
            command.failure = f"{command.error_code}{name} {_storable(error[b'errmsg'].text)}"
            return


def _storable(message: str) -> str:
    return _UNQUOTED_VALUE.sub(r"\1 ?", without_values(_PREAMBLE.sub("", message)))
