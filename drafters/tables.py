"""Katz tables for the `ngram` drafter: from a file, or sampled from a model on first use."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from platformdirs import user_cache_path
from pydantic import Field, model_validator

from cascade.config import Config, ModelConfig
from cascade.engine import Cascade
from cascade.errors import CascadeError
from cascade.models.checkpoint import Checkpoint
from cascade.options import Options
from cascade.progress import progress_bar
from cascade.workshop import Workshop
from ngram import KatzTable, NgramError, build_table, fingerprint, load_table, save_table
from ngram.corpus import read_corpus
from ngram.counting import BREAK, MAX_TOKENS
from ngram.katz import MAX_ORDER

SAMPLE_LENGTH = 128


class TableOptions(Options):
    path: str | None = None
    sample: str | None = None  # a model
    tokens: int = Field(100_000, ge=1, le=MAX_TOKENS)
    order: int = Field(3, ge=1, le=MAX_ORDER)

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"path": os.fspath(value)} if isinstance(value, str | os.PathLike) else value

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.path) == bool(self.sample) or (self.path and len(self.model_fields_set) > 1):
            raise ValueError("give a file's path, or {sample: MODEL} with tokens and order if you like")
        return self


@contextmanager
def as_cascade_errors() -> Iterator[None]:
    try:
        yield
    except NgramError as error:
        raise CascadeError(str(error)) from error


def open_table(options: TableOptions, workshop: Workshop) -> KatzTable:
    with as_cascade_errors():
        path = Path(workshop.locate(options.path)).expanduser() if options.path else _sampled(options, workshop)
        table = load_table(path)
    if table.fingerprint != fingerprint(workshop.target.tokenizer.get_vocab()):
        raise CascadeError(
            f"{path} was built for the tokenizer of {table.tokenizer}, not that of {workshop.target.name}"
        )
    return table


def _sampled(options: TableOptions, workshop: Workshop) -> Path:
    model = str(options.sample)
    checkpoint = Checkpoint(workshop.locate(model), workshop.progress)
    recipe = checkpoint.identity(), options.tokens, options.order
    folder = Path(os.environ.get("CASCADE_CACHE") or user_cache_path("spec-cascade"))
    path = folder / f"{checkpoint.folder.name[:24]}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}.ngram"
    if not path.exists():
        pieces = sample_text(model, options.tokens, 0, workshop)
        save_table(table_of(pieces, checkpoint.tokenizer, model, options.order), path)
    return path


def table_of(pieces: Iterator[list[int]], tokenizer: Any, name: str, order: int) -> KatzTable:
    if tokenizer is None:
        raise CascadeError(f"{name} has no tokenizer files")
    vocabulary = tokenizer.get_vocab()
    return build_table(pieces, max(vocabulary.values()) + 1, order, name, fingerprint(vocabulary))


def read_text(paths: Sequence[Path], field: str, tokenizer: Any, progress: bool) -> Iterator[list[int]]:
    """The files' tokens in pieces, with a `BREAK` after each document."""

    def encode(texts: list[str]) -> list[list[int]]:
        return list(tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False).input_ids)

    size = sum(path.stat().st_size for path in paths if path.exists())
    with as_cascade_errors(), progress_bar("Reading", size, progress and bool(paths)) as advance:
        yield from read_corpus(paths, field, encode, advance)


def sample_text(model: str, tokens: int, seed: int, workshop: Workshop) -> Iterator[list[int]]:
    """Documents that the model writes from nothing, at temperature 1 and top-k 50, until there are `tokens`."""
    llm = Cascade(Config(target=ModelConfig(model=model)), workshop, role="drafter")
    start, known = llm.tokenizer.bos_token_id, max(llm.tokenizer.get_vocab().values())
    prompts = [[llm.tokenizer.eos_token_id if start is None else start]] * (2 * llm.config.max_batch)
    options = {"temperature": 1, "top_k": 50, "top_p": 1, "max_new_tokens": SAMPLE_LENGTH}
    with progress_bar(f"Sampling {tokens:,} tokens from {model}", tokens, workshop.progress) as advance:
        while tokens > 0:
            first = (seed << 32) + tokens
            for output in llm.generate_batch(
                prompts, [{"seed": first + (i << 28)} for i in range(len(prompts))], **options
            ):
                written = output.token_ids[:tokens]
                tokens -= len(written)
                advance(len(written))
                yield [*(token if token <= known else BREAK for token in written), BREAK]
