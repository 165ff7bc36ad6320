"""Errors that a user can put right."""


class UserError(ValueError):
    """Its message names the cause and the fix, so the CLI prints it without a traceback."""


class SettingsError(UserError):
    """A setting has a bad value or an unknown name."""
