"""Errors that are shown to the user as a message, without a traceback."""


class TilewrightError(Exception):
    """Something the user can put right. The message names the file, the place and the remedy."""


class VerificationError(TilewrightError):
    """A check ran to its end and found a wrong result."""
