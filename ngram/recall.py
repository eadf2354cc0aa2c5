"""What a model last expected after each token, kept as guesses for when that token comes again."""

from collections.abc import Sequence

Expected = Sequence[tuple[int, float]]


class Recall:
    def __init__(self) -> None:
        self._expected: dict[tuple[int, ...], Expected] = {}

    def remember(self, context: tuple[int, ...], expected: Expected) -> None:
        """`expected` holds the model's top tokens after `context`, with their probabilities."""
        self._expected[context[-1:]] = self._expected[context[-2:]] = expected

    def lookup(self, context: tuple[int, ...]) -> tuple[int, Expected]:
        """How many of the context's last tokens matched (up to two), and what was expected then."""
        for key in context[-2:], context[-1:]:
            if key in self._expected:
                return len(key), self._expected[key]
        return 0, ()
