"""Protocols inside an HTTP body, which can report an error under the status 200."""
