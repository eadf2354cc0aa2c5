"""Longest-suffix matching over a growing text, with a suffix automaton."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

LONGEST = 32  # longer matches count as this long, which bounds every walk along the suffix links
RECENT = 6  # of a context's continuations, the latest ones that are considered


class Cursor(NamedTuple):
    """The longest suffix of some text that occurs in the index. It is valid until the index next grows."""

    state: int
    length: int


class Match(NamedTuple):
    token: int
    length: int  # of the longest context that the token has followed
    times: int  # that it followed that context
    total: int  # times that anything did
    latest: bool  # whether it was the last to


class SuffixIndex:
    """Appending a token and looking up a context each take constant time, however long the text."""

    def __init__(self, tokens: Iterable[int] = ()) -> None:
        # A state stands for the substrings that end at the same places. Its edges are kept in order of last use.
        self._edges: list[dict[int, int]] = [{}]
        self._link, self._longest, self._occurrences, self._followed = [-1], [0], [0], [0]
        self._last = 0
        self.end = Cursor(0, 0)  # the text's own last tokens
        self.extend(tokens)

    def extend(self, tokens: Iterable[int]) -> None:
        edges, link = self._edges, self._link
        for token in tokens:
            self._append(token)
            before = self._shorten(*self.end)  # the state may have just been split
            self.end = self.advance(before, token)
            state = before.state
            while state >= 0:
                edges[state][token] = edges[state].pop(token)
                self._followed[state] += 1
                state = link[state]
            state = self.end.state
            while state >= 0:
                self._occurrences[state] += 1
                state = link[state]

    def advance(self, cursor: Cursor, token: int) -> Cursor:
        """The cursor for the same text with one more token."""
        state, length = cursor
        while token not in self._edges[state]:
            if not state:
                return Cursor(0, 0)
            state = self._link[state]
            length = self._longest[state]
        return self._shorten(self._edges[state][token], min(length + 1, LONGEST))

    def matches(self, cursor: Cursor, count: int) -> list[Match]:
        """Up to `count` tokens that have followed the text's suffixes: by longest suffix, commonest, then latest."""
        state, length = cursor
        found: dict[int, Match] = {}
        while state and len(found) < count:
            recent = enumerate(islice(reversed(self._edges[state].items()), RECENT))
            for _, age, token, times in sorted((-(n := self._times(to)), age, token, n) for age, (token, to) in recent):
                if token not in found:
                    total = self._followed[state]
                    found[token] = Match(token, length, min(times, total), total, age == 0)
            state = self._link[state]
            length = self._longest[state]
        return list(found.values())[:count]

    def _times(self, state: int) -> int:
        return self._occurrences[state] or 1  # states beyond LONGEST are not counted

    def _shorten(self, state: int, length: int) -> Cursor:
        while state and self._longest[self._link[state]] >= length:
            state = self._link[state]
        return Cursor(state, length)

    def _append(self, token: int) -> None:
        edges, link, longest = self._edges, self._link, self._longest
        state, new = self._last, self._add(longest[self._last] + 1, 0)
        self._last = new
        while state >= 0 and token not in edges[state]:
            edges[state][token] = new
            state = link[state]
        if state < 0:
            return
        old = link[new] = edges[state][token]
        if longest[old] > longest[state] + 1:  # only the shorter of its substrings end here too, so they part company
            link[old] = link[new] = split = self._add(longest[state] + 1, link[old])
            edges[split].update(edges[old])
            self._occurrences[split], self._followed[split] = self._occurrences[old], self._followed[old]
            while state >= 0 and edges[state][token] == old:
                edges[state][token] = split
                state = link[state]

    def _add(self, longest: int, link: int) -> int:
        self._edges.append({})
        for column, value in (self._link, link), (self._longest, longest), (self._occurrences, 0), (self._followed, 0):
            column.append(value)
        return len(self._link) - 1
