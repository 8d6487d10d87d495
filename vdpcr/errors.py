"""The exception for errors that the user can correct."""


class InputError(Exception):
    """Invalid input. The message names the file, the location, the offending value and the fix."""
