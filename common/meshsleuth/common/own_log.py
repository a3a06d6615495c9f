"""The log of each of our long-running parts."""

import logging

from meshsleuth.common.wording import printable_lines


class _PrintableFormatter(logging.Formatter):
    """A line may quote traffic."""

    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.getLogger("mitmproxy.proxy").setLevel(logging.WARNING)
