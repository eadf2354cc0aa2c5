"""Builds a Katz table from tokens."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ngram.errors import NgramError
from ngram.katz import MAX_ORDER, KatzTable, Level

BREAK = -1  # no n-gram spans it
MAX_TOKENS = 200_000_000
RELIABLE = 5  # larger counts are not discounted


def build_table(
    pieces: Iterable[Sequence[int]], vocabulary: int, order: int = 3, tokenizer: str = "", fingerprint: str = ""
) -> KatzTable:
    """Count the n-grams in `pieces`, which are joined end to end. Put a `BREAK` between documents."""
    if not 1 <= order <= MAX_ORDER:
        raise NgramError(f"the order must be from 1 to {MAX_ORDER}, not {order}")
    text = _join(pieces, vocabulary)
    counts = np.bincount(text[text != BREAK], minlength=vocabulary)
    unigrams = (counts + 1 / vocabulary) / (counts.sum() + 1)  # one count, spread thin, keeps every token possible
    levels = [_level(np.zeros(vocabulary, np.int64), np.arange(vocabulary), unigrams, np.zeros(1))]
    grams = text  # at each position, the index in the last level of the n-gram that starts there
    for length in range(2, order + 1):
        level, grams = _count(grams, text[length - 1 :], levels[-1], vocabulary)
        levels.append(level)
    return KatzTable(levels, int(counts.sum()), tokenizer, fingerprint)


def _join(pieces: Iterable[Sequence[int]], vocabulary: int) -> NDArray[np.int32]:
    arrays, total = [np.empty(0, np.int32)], 0
    for piece in pieces:
        arrays.append(np.asarray(piece, np.int32))
        if (total := total + len(piece)) > MAX_TOKENS:
            raise NgramError(f"a table may be built from at most {MAX_TOKENS:,} tokens")
    text = np.concatenate(arrays)
    if not (text != BREAK).any():
        raise NgramError("there is no text to build a table from")
    if text.min() < BREAK or text.max() >= vocabulary:
        raise NgramError(f"the text holds ids outside the vocabulary of {vocabulary}")
    return text


def _count(
    grams: NDArray[np.int32], following: NDArray[np.int32], lower: Level, vocabulary: int
) -> tuple[Level, NDArray[np.int32]]:
    """The next level, and the index in it of the n-gram at each position."""
    whole = (grams[:-1] != BREAK) & (following != BREAK)
    keys = grams[:-1][whole].astype(np.int64) * vocabulary + following[whole]
    keys, indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
    contexts, tokens = np.divmod(keys, vocabulary)
    shorter = np.empty(len(keys), np.float32)  # each n-gram's probability without its first token
    shorter[indices] = lower.probabilities[grams[1:][whole]]
    longer = np.full(len(following), BREAK, np.int32)
    longer[whole] = indices
    del keys, indices

    def by_context(values: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(contexts, values, len(lower.tokens))

    probabilities = counts * _discounts(counts)[np.minimum(counts, RELIABLE + 1)] / by_context(counts)[contexts]
    seen, unseen = by_context(probabilities), 1 - by_context(shorter)
    nowhere = unseen < 1e-6  # the shorter context has no other token to give the discounted mass to
    probabilities /= np.where(nowhere, seen, 1)[contexts]
    backoffs = np.where(nowhere, 0, np.maximum(1 - seen, 0) / np.maximum(unseen, 1e-6))
    return _level(contexts, tokens, probabilities, backoffs), longer


def _discounts(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Katz's Good-Turing factors, by count. Where too little text makes one senseless, take half a count instead."""
    n = np.bincount(np.minimum(counts, RELIABLE + 2), minlength=RELIABLE + 3).astype(np.float64)
    r = np.arange(1, RELIABLE + 1)
    with np.errstate(all="ignore"):
        common = (RELIABLE + 1) * n[RELIABLE + 1] / n[1]
        factors = ((r + 1) * n[r + 1] / (r * n[r]) - common) / (1 - common)
    return np.concatenate([[1], np.where((factors > 0) & (factors < 1), factors, 1 - 0.5 / r), [1]])


def _level(
    contexts: NDArray[np.int64], tokens: NDArray[Any], probabilities: NDArray[Any], backoffs: NDArray[Any]
) -> Level:
    probabilities = probabilities.astype(np.float32)
    starts = contexts.searchsorted(np.arange(len(backoffs) + 1))
    ranking = np.argsort(
        (contexts << 32) - probabilities.view(np.int32), kind="stable"
    )  # positive floats sort as their bits
    indices = (array.astype(np.uint32) for array in (starts, tokens, ranking))
    return Level(next(indices), backoffs.astype(np.float32), next(indices), probabilities, next(indices))
