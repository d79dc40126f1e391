"""The errors that gdmkit raises."""


class GdmkitError(Exception):
    """The base of every error that gdmkit raises."""


class InputError(GdmkitError, ValueError):
    """Bad input or usage. The message says where, what was found and what mends it."""
