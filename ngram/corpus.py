"""Reads text files and JSON Lines in pieces of bounded size."""

import json
from collections.abc import Callable, Iterator, Sequence
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import TextIO

from ngram.counting import BREAK
from ngram.errors import NgramError

PIECE = 1 << 14  # characters
BATCH = 64  # pieces tokenised at once
JSON_LINES = (".jsonl", ".ndjson")


def read_corpus(
    paths: Sequence[Path], field: str, encode: Callable[[list[str]], list[list[int]]], advance: Callable[[int], None]
) -> Iterator[list[int]]:
    """Tokens, with a `BREAK` after each document: a text file, or a line's `field`. `advance` gets bytes read."""
    for path in paths:
        try:
            with path.open("rb") as raw, TextIOWrapper(raw, encoding="utf-8-sig") as file:
                pieces = _records(file, field) if path.suffix.lower() in JSON_LINES else _text(file)
                done = 0
                while batch := list(islice(pieces, BATCH)):
                    for (_, last), tokens in zip(batch, encode([text for text, _ in batch]), strict=True):
                        yield [*tokens, BREAK] if last else tokens
                    if raw.seekable():
                        advance(raw.tell() - done)
                        done = raw.tell()
        except OSError as error:
            raise NgramError(f"cannot read {path}: {error.strerror}") from error
        except UnicodeError as error:
            raise NgramError(f"{path} is not UTF-8 text") from error
        except NgramError as error:
            raise NgramError(f"{path}: {error}") from error


def _text(file: TextIO) -> Iterator[tuple[str, bool]]:
    while piece := file.read(PIECE) + file.readline(PIECE):
        yield piece, False
    yield "", True


def _records(file: TextIO, field: str) -> Iterator[tuple[str, bool]]:
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise NgramError(f"line {number} is not JSON") from error
        if isinstance(record, dict):
            record = record.get(field, next((v for key, v in record.items() if key.lower() == field.lower()), None))
        if not isinstance(record, str):
            raise NgramError(f"line {number} has no string under {field!r}; name the key with --field")
        record.encode()  # JSON can spell half of a surrogate pair, which no tokenizer takes
        for start in range(0, len(record), PIECE):
            yield record[start : start + PIECE], start + PIECE >= len(record)
