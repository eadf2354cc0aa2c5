import numpy as np
import pytest

from ngram import Recall, SuffixIndex
from ngram.suffix import LONGEST


def followers(text, context, length):
    return [text[end] for end in range(length, len(text)) if text[end - length : end] == context[-length:]]


@pytest.mark.parametrize("seed", range(40))
def test_matches_agree_with_a_search_of_the_text(seed):
    rng, index, text = np.random.default_rng(seed), SuffixIndex(), []
    while len(text) < 150:
        copied = text[rng.integers(len(text)) :][:50] if text and rng.random() < 0.2 else []
        piece = copied or rng.integers(1 + seed % 4, size=rng.integers(1, 5)).tolist()
        index.extend(piece)
        text += piece
        cursor, context = index.end, list(text)
        for token in rng.integers(5, size=3).tolist():
            expected = {}
            for length in range(min(LONGEST, len(context)), 0, -1):
                seen = followers(text, context, length)
                for follower in seen:
                    expected.setdefault(follower, (length, seen.count(follower), len(seen), follower == seen[-1]))
            matches = index.matches(cursor, 9)
            assert {match.token: match.length for match in matches} == {t: facts[0] for t, facts in expected.items()}
            assert [match.length for match in matches] == sorted((match.length for match in matches), reverse=True)
            assert all(match[1:] == expected[match.token] for match in matches if match.length < LONGEST)
            cursor, context = index.advance(cursor, token), [*context, token]


def test_recall_prefers_the_longer_context():
    recall = Recall()
    recall.remember((1, 2), [(7, 0.9)])
    recall.remember((3, 2), [(8, 0.9)])
    assert [recall.lookup(context) for context in ((0, 1, 2), (9, 2), (2, 9))] == [
        (2, [(7, 0.9)]),
        (1, [(8, 0.9)]),
        (0, ()),
    ]
