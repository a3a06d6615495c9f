"""The one error that reaches users as a message instead of a traceback."""


class UserError(Exception):
    """Bad input or a broken environment. The message names the cause and the fix."""


def words_of(error: Exception) -> str:
    """Describe what went wrong in a plug-in, which may raise anything."""
    return str(error) if isinstance(error, UserError) else repr(error)
