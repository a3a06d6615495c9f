"""Take the secrets out of text from traffic, before it is stored or exported."""

from meshsleuth.common.redaction.identifiers import host_without_tokens, is_identifier
from meshsleuth.common.redaction.text import redact

__all__ = ["host_without_tokens", "is_identifier", "redact"]
