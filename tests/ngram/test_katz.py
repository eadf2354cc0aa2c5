from collections import Counter
from itertools import pairwise

import msgpack
import numpy as np
import pytest

from ngram import NgramError, build_table, files, load_table, save_table
from ngram.corpus import read_corpus
from ngram.counting import BREAK


def zipf_text(seed, size, vocabulary):
    return (np.random.default_rng(seed).zipf(1.3, size) % vocabulary).tolist()


@pytest.mark.parametrize("seed", range(16))
def test_every_context_has_a_distribution_and_top_reports_it(seed):
    rng, vocabulary = np.random.default_rng(seed), [4, 30][seed % 2]
    text = zipf_text(seed, [1, 3, 300, 3000][seed // 4], vocabulary)
    table = build_table([text, [BREAK], text[:9]], vocabulary, order=1 + seed % 5)
    for context in [[], text[:4], text[-2:], *rng.integers(vocabulary + 1, size=(10, 3)).tolist()]:
        row = [table.probability(context, token) for token in range(vocabulary)]
        assert sum(row) == pytest.approx(1, abs=2e-3)
        top = table.top(context, vocabulary)
        assert [p for _, p in top] == pytest.approx(sorted((p for p in row if p), reverse=True))
        assert all(row[token] == pytest.approx(p) for token, p in top)


def test_rare_counts_get_the_good_turing_discount():
    text = zipf_text(0, 30000, 3000)
    pairs, firsts = Counter(pairwise(text)), Counter(text[:-1])
    n, table = Counter(pairs.values()), build_table([text], 3000, order=2)
    discount = (2 * n[2] / n[1] - 6 * n[6] / n[1]) / (1 - 6 * n[6] / n[1])
    (a, b), ((c, d), most) = next(pair for pair, count in pairs.items() if count == 1), pairs.most_common(1)[0]
    assert table.probability([a], b) == pytest.approx(discount / firsts[a])
    assert table.probability([c], d) == pytest.approx(most / firsts[c])


def test_no_ngram_spans_a_break():
    assert len(build_table([[1, 2, BREAK, 3, 4]], 5).levels[1].tokens) == 2


@pytest.fixture
def saved(tmp_path):
    table = build_table([zipf_text(0, 500, 20)], 20, 3, "name", "print")
    save_table(table, tmp_path / "t.ngram")
    return table, tmp_path / "t.ngram"


def test_a_table_survives_the_disk(saved):
    table, loaded = saved[0], load_table(saved[1])
    assert (loaded.tokens, loaded.tokenizer, loaded.fingerprint) == (500, "name", "print")
    assert all(loaded.top([1, token], 5) == table.top([1, token], 5) for token in range(20))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:50], "truncated"),
        (lambda data: b"", "not an n-gram table"),
        (lambda data: b"PK\x03\x04" + data[99:], "not an n-gram table"),
        (lambda data: data[:-1] + b"\xff", "checksum"),
        (lambda data: msgpack.packb({"format": files.FORMAT, "version": 2}), "format version 2"),
    ],
)
def test_a_bad_file_is_refused_by_name(saved, damage, message):
    path = saved[1]
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(NgramError, match=f"t.ngram .*{message}"):
        load_table(path)


def test_a_failed_write_leaves_the_old_table(saved, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files.os, "fsync", full)
    with pytest.raises(NgramError, match="No space"):
        save_table(build_table([[1]], 2), saved[1])
    assert load_table(saved[1]).tokens == 500
    assert list(saved[1].parent.iterdir()) == [saved[1]]


def corpus(path, content):
    path.write_bytes(content)
    pieces = read_corpus([path], "text", lambda texts: [list(text.encode()) for text in texts], lambda _: None)
    return [token for piece in pieces for token in piece]


def test_corpus_files_read_the_same_however_they_were_saved(tmp_path):
    assert corpus(tmp_path / "a.txt", b"\xef\xbb\xbfa\r\nb") == [97, 10, 98, BREAK]
    assert corpus(tmp_path / "a.JSONL", b'\xef\xbb\xbf{"Text": "a"}\r\n\r\n"b"') == [97, BREAK, 98, BREAK]
    with pytest.raises(NgramError, match="line 2 has no string under 'text'"):
        corpus(tmp_path / "a.jsonl", b'{"text": "a"}\n{"body": "a"}')
    with pytest.raises(NgramError, match="not UTF-8"):
        corpus(tmp_path / "a.txt", b"\xff\xfe")
