"""`cascade generate`."""

import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from cascade.cli.terminal import closing_line, printable
from cascade.errors import CascadeError
from cascade.results import Output

ConfigOption = Annotated[str, typer.Option("--config", "-c", help="A preset (chat, small, paper) or a YAML file.")]


def generate(
    prompt: Annotated[str, typer.Argument(help="The prompt, or - to read it from standard input.")],
    config: ConfigOption = "chat",
    max_new_tokens: Annotated[int | None, typer.Option("--max-new-tokens", "-n", help="The longest answer.")] = None,
    temperature: Annotated[float | None, typer.Option("--temperature", "-t", help="0 is greedy.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Keep the k likeliest tokens; 0 keeps all.")] = None,
    top_p: Annotated[
        float | None, typer.Option(help="Keep the likeliest tokens that hold this much probability.")
    ] = None,
    min_p: Annotated[float | None, typer.Option(help="Drop tokens below this part of the likeliest's.")] = None,
    seed: Annotated[int | None, typer.Option(help="Makes sampling repeatable.")] = None,
    coupling: Annotated[str | None, typer.Option(help="shared_noise or rejection.")] = None,
    stop: Annotated[list[str] | None, typer.Option(help="End before this string. May be repeated.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Do not apply the chat template.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON instead of streaming it.")] = False,
) -> None:
    """Answer a prompt. Text goes to stdout; progress and statistics go to stderr."""
    from cascade.config import SamplingConfig
    from cascade.engine import Cascade

    filters = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    options = filters | {"max_new_tokens": max_new_tokens, "seed": seed, "coupling": coupling, "stop": stop or None}
    SamplingConfig.parse(options)
    text = _standard_input() if prompt == "-" else prompt
    llm = Cascade.from_config(config, progress=True)
    if raw or not llm.tokenizer.chat_template:
        stream = llm.stream(text, **options)
    else:
        stream = llm.stream_chat([{"role": "user", "content": text}], **options)
    chunks = []
    for chunk in stream:
        chunks.append(chunk)
        if not as_json:
            print(printable(chunk.text) if sys.stdout.isatty() else chunk.text, end="", flush=True)
    output = Output.join(chunks)
    print(json.dumps(asdict(output)) if as_json else "", flush=True)
    typer.echo(closing_line(output.stats), err=True)


def _standard_input() -> str:
    try:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as file:
            return file.read()
    except UnicodeError:
        raise CascadeError("standard input is not UTF-8 text") from None
