"""Gathers the commands, and turns errors into one line and an exit status."""

import gc
import io
import os
import sys
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from cascade.cli.chat import chat
from cascade.cli.generate import generate
from cascade.cli.lab import check, compare, tune
from cascade.cli.serve import serve
from cascade.errors import CascadeError
from cascade.safety import printable

GROUP = "cascade.commands"


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(version("spec-cascade"))
        raise typer.Exit


def _top(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Staged speculative decoding: the target model's own text, sooner."""


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    gc.set_threshold(100_000)  # at the default, importing torch and transformers spends half a second collecting
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an answer may hold characters that the locale lacks
    app = typer.Typer(callback=_top, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    for command in generate, chat, compare, tune, check, serve:
        app.command()(command)
    for entry in entry_points(group=GROUP):
        app.add_typer(entry.load(), name=entry.name)
    try:
        app(prog_name="cascade")
    except CascadeError as error:
        typer.echo(printable(f"error: {error}"), err=True)
        sys.exit(1)
