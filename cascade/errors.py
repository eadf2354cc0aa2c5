"""The one exception that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class CascadeError(Exception):
    """A config, model, prompt, option or plug-in cannot be used. The message names the cause."""


class MustBeFirstError(CascadeError):
    """A drafter that reads the target's hidden states or cache was put under another drafter."""


def choices(wrong: object, valid: Iterable[str]) -> str:
    """The end of a message about a wrong name: the nearest valid one, or else all of them."""
    names = sorted(valid)
    nearest = get_close_matches(str(wrong).lower(), names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
