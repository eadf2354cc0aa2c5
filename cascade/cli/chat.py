"""`cascade chat`."""

import sys
from typing import Annotated

import typer

from cascade.cli.options import Config, MaxNewTokens, Seed, Temperature, TopK, TopP, Trace
from cascade.cli.terminal import Printer, closing_line
from cascade.errors import CascadeError
from cascade.safety import printable


def chat(
    config: Config = "chat",
    system: Annotated[str | None, typer.Option(help="A system message.")] = None,
    max_new_tokens: MaxNewTokens = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    seed: Seed = None,
    trace: Trace = False,
) -> None:
    """Talk in the terminal. Ctrl-C stops an answer, /clear forgets the conversation, and Ctrl-D or /exit leaves."""
    from cascade.engine import Cascade
    from cascade.requests.options import SamplingConfig

    options = {
        "max_new_tokens": max_new_tokens,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "seed": seed,
    }
    SamplingConfig.parse(options)
    llm = Cascade.from_config(config, progress=True)
    opening = [{"role": "system", "content": system}] if system else []
    llm.prompter.encode_chat([*opening, {"role": "user", "content": "Hello"}])
    messages = list(opening)
    while (line := _read_line()) not in (None, "/exit", "/quit"):
        if line == "/clear":
            messages = list(opening)
        elif line:
            turn, printer = {"role": "user", "content": line}, Printer(llm.tokenizer if trace else None)
            try:
                for chunk in llm.stream_chat([*messages, turn], **options):
                    printer.show(chunk)
            except KeyboardInterrupt:
                pass
            except CascadeError as error:
                typer.echo(printable(f"error: {error}; /clear starts again"), err=True)
                continue
            print(flush=True)
            messages += [turn, {"role": "assistant", "content": "".join(chunk.text for chunk in printer.chunks)}]
            if printer.chunks and (stats := printer.chunks[-1].stats):
                typer.secho(closing_line(stats, trace), err=True, dim=True)


def _read_line() -> str | None:
    try:
        if sys.stdin.isatty() and sys.platform != "win32":
            import readline  # noqa: F401 - importing it gives input() editing and history
        return input("> " if sys.stdin.isatty() else "").strip()
    except (EOFError, KeyboardInterrupt):
        return None
