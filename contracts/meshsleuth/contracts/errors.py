"""The one error that reaches users as a message instead of a traceback."""


class UserError(Exception):
    """Bad input or a broken environment. The message names the cause and the fix."""
