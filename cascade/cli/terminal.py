"""Text for a terminal."""

import sys
from typing import Any

import typer

from cascade.requests.text import spans
from cascade.results import Chunk, Stats, short_name
from cascade.safety import printable

COLOURS = ("reset", "cyan", "yellow", "magenta", "green", "blue", "red")  # by level


def coloured(text: str, level: int) -> str:
    return typer.style(text, fg=COLOURS[level % len(COLOURS)])


class Printer:
    """Streams an answer to stdout. Given a tokenizer, it colours each token by the stage that first proposed it."""

    def __init__(self, tokenizer: Any = None) -> None:
        self._tokenizer = tokenizer
        self.chunks: list[Chunk] = []

    def show(self, chunk: Chunk) -> None:
        self.chunks.append(chunk)
        if self._tokenizer:
            parts = spans(self._tokenizer, chunk.text, chunk.token_ids, chunk.origins)
            text = "".join(coloured(printable(part), level) for part, level in parts)
        else:
            text = printable(chunk.text) if sys.stdout.isatty() else chunk.text
        print(text, end="", flush=True)


def closing_line(stats: Stats, trace: bool = False) -> str:
    parts = [
        f"{stats.new_tokens} tokens, {stats.tokens_per_second:.1f} tok/s, "
        f"{stats.tokens_per_pass:.2f} tokens a target pass"
    ]
    for level, stage in enumerate(stats.stages):
        name = printable(short_name(stage.name))
        path = f" ({stage.backend}, {stage.dtype})" if stage.backend else ""
        note = f", {printable(stage.note)}" if stage.note else ""
        parts.append(
            f"{coloured(name, level) if trace else name}{path}: {stage.passes} passes, {stage.seconds:.2f} s{note}"
        )
    return " | ".join(parts)
