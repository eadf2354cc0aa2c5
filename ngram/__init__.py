"""N-gram models over token ids. They need NumPy and msgpack, and no torch."""

from ngram.counting import build_table
from ngram.errors import NgramError
from ngram.files import fingerprint, load_table, save_table
from ngram.katz import KatzTable
from ngram.recall import Recall
from ngram.suffix import Cursor, Match, SuffixIndex

__all__ = [
    "Cursor",
    "KatzTable",
    "Match",
    "NgramError",
    "Recall",
    "SuffixIndex",
    "build_table",
    "fingerprint",
    "load_table",
    "save_table",
]
