"""The errors that reach users as a message instead of a traceback."""


class UserError(Exception):
    """Bad input or a broken environment. The message names the cause and the fix."""


def words_of(error: Exception) -> str:
    """Describe what went wrong in a plug-in, which may raise anything."""
    return str(error) if isinstance(error, UserError) else repr(error)


class FieldError(UserError, ValueError):
    """A mistake in one field of a request. A command can then name the flag that set it."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


def root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return getattr(error, "strerror", None) or str(error)
