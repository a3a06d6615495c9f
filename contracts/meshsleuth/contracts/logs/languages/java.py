"""Stack traces of the JVM."""

import re
from collections.abc import Sequence

from meshsleuth.contracts.logs.languages.at_frames import read_frames
from meshsleuth.contracts.logs.languages.base import Frame, Thrown

_FRAME = re.compile(
    r"\s+at (?:[\w.@-]*+/){0,2}([\w.$/<>-]+)\.([^.(\s]+)"
    r"\((?:([\w$-]+\.\w+|<\w+>)(?::(\d+))?|Native Method|Unknown Source)\)"
)
_LIBRARY = re.compile(
    r"(?:javax?|jakarta|jdk|sun|kotlinx?|scala|groovy|clojure|akka|play|reactor|feign|okhttp3|okio"
    r"|retrofit2|redis\.clients|ch\.qos|net\.(?:sf|bytebuddy)|software\.amazon|oracle"
    r"|com\.(?:sun|google|fasterxml|zaxxer|mysql|mongodb|rabbitmq|netflix|amazonaws|microsoft)"
    r"|io\.(?:netty|grpc|vertx|quarkus|micronaut|micrometer|undertow|lettuce|opentelemetry|ktor)"
    r"|org\.(?:springframework|apache|hibernate|eclipse|glassfish|jboss|postgresql|mariadb|h2"
    r"|jooq|mybatis|aspectj|bson))\."
)


def read(lines: Sequence[str], at: int) -> Thrown | None:
    return read_frames(lines, at, _frame_in)


def _frame_in(line: str) -> Frame | None:
    if not (found := _FRAME.match(line)):
        return None
    owner, method, file, number = found.groups()
    is_generated = number is None and "$" in owner
    return Frame(file or owner, number, method, is_generated or bool(_LIBRARY.match(owner)))
