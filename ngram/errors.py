"""The package's one exception."""


class NgramError(Exception):
    """A table or a corpus cannot be used. The message names the file and the cause."""
