"""`cascade ngram`. It is a plug-in command, since `cascade` may not import `ngram`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from cascade.errors import CascadeError
from cascade.safety import printable

app = typer.Typer(help="Build and inspect Katz n-gram tables.", no_args_is_help=True)


@app.command()
def build(
    model: Annotated[
        str, typer.Option("--model", "-m", "--tokenizer", help="The model whose tokenizer the table is for.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", "--output", help="The table file to write.")],
    files: Annotated[list[Path] | None, typer.Argument(help="Text files, or JSON Lines (.jsonl).")] = None,
    sample: Annotated[int, typer.Option(min=0, help="Also have the model write this many tokens.")] = 0,
    order: Annotated[int, typer.Option(min=1, max=6, help="Tokens in the longest n-gram.")] = 3,
    field: Annotated[str, typer.Option(help="The key that holds the text in JSON Lines.")] = "text",
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="For --sample.")] = 0,
) -> None:
    """Build a table from files, or from text sampled from the model."""
    files = files or []
    if not files and not sample:
        raise CascadeError("give files to read, or --sample N")
    if missing := next((path for path in files if not path.exists()), None):
        raise CascadeError(f"{missing} does not exist")
    if out.is_dir() or (out.exists() and any(out.samefile(path) for path in files)):
        raise CascadeError(f"--out {out} is a folder or one of the files to read")

    from cascade.workshop import Workshop
    from drafters.tables import as_cascade_errors, read_text, sample_text, table_of
    from ngram import save_table

    workshop = Workshop(model, Path(), threads=None, progress=True)
    tokenizer = workshop.target.tokenizer

    def pieces() -> Iterator[list[int]]:
        yield from read_text(files, field, tokenizer, progress=True)
        if sample:
            yield from sample_text(model, sample, seed, workshop)

    with as_cascade_errors():
        table = table_of(pieces(), tokenizer, model, order)
        save_table(table, out)
    typer.echo(
        printable(f"Wrote {out}: order {order}, {table.tokens:,} tokens, {out.stat().st_size:,} bytes"), err=True
    )


@app.command()
def info(
    table: Annotated[Path, typer.Argument(help="A table file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the description as JSON.")] = False,
) -> None:
    """Describe a table."""
    from drafters.tables import as_cascade_errors
    from ngram import load_table
    from ngram.files import VERSION

    with as_cascade_errors():
        loaded = load_table(table)
    facts = {
        "version": VERSION,
        "tokenizer": loaded.tokenizer,
        "fingerprint": loaded.fingerprint,
        "order": loaded.order,
        "tokens": loaded.tokens,
        "ngrams": [len(level.tokens) for level in loaded.levels],
        "bytes": table.stat().st_size,
    }
    typer.echo(
        json.dumps(facts) if as_json else printable("\n".join(f"{key:12}{value}" for key, value in facts.items()))
    )
