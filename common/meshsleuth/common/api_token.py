"""The API token: MESHSLEUTH_TOKEN, or one that is generated once for this user."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from meshsleuth.common.errors import UserError

VARIABLE = "MESHSLEUTH_TOKEN"


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "meshsleuth"


def given_token() -> str | None:
    token = os.environ.get(VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UserError(f"{VARIABLE} has to fit in a header. Use printable ASCII characters.")
    return token or None


def stored_token() -> str | None:
    try:
        return (state_folder() / "token").read_text().strip() or None
    except OSError:
        return None


def ensure_token() -> str:
    if token := given_token() or stored_token():
        return token
    folder = state_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder) as draft:
            draft.write(secrets.token_urlsafe(32))
            draft.flush()
            # A link appears whole or not at all, so two first starts agree on one token.
            with suppress(FileExistsError):
                (folder / "token").hardlink_to(draft.name)
    except OSError as error:
        raise UserError(
            f"Cannot store a token in {folder}: {error.strerror}. Set {VARIABLE} instead."
        ) from None
    if token := stored_token():
        return token
    raise UserError(f"{folder / 'token'} is empty or unreadable. Delete it, or set {VARIABLE}.")
