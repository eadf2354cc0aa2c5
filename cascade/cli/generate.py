"""`cascade generate`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from cascade.cli.options import Config, Json, MaxNewTokens, Raw, Seed, Temperature, TopK, TopP, Trace
from cascade.cli.terminal import Printer, closing_line
from cascade.errors import CascadeError
from cascade.results import Output


def generate(
    prompt: Annotated[str | None, typer.Argument(help="The prompt, or - to read it from standard input.")] = None,
    config: Config = "chat",
    max_new_tokens: MaxNewTokens = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    min_p: Annotated[float | None, typer.Option(help="Drop tokens below this part of the likeliest's.")] = None,
    repetition_penalty: Annotated[float | None, typer.Option(help="Above 1 discourages repeats.")] = None,
    seed: Seed = None,
    coupling: Annotated[str | None, typer.Option(help="shared_noise or rejection.")] = None,
    stop: Annotated[list[str] | None, typer.Option(help="End before this string. May be repeated.")] = None,
    raw: Raw = False,
    as_json: Json = False,
    trace: Trace = False,
    prompts: Annotated[Path | None, typer.Option("--input", help="Answer every prompt in this file.")] = None,
    answers: Annotated[Path | None, typer.Option("--output", help="JSON Lines for --input. A run resumes.")] = None,
    workers: Annotated[int | None, typer.Option("--ray", min=1, help="Run --input on this many Ray workers.")] = None,
) -> None:
    """Answer a prompt, or a file of prompts. Text goes to stdout; progress and statistics go to stderr."""
    if (prompt is None) == (prompts is None) or (prompts is None) != (answers is None) or (workers and not prompts):
        raise CascadeError("give either a prompt, or both --input and --output")

    from cascade.engine import Cascade
    from cascade.requests.options import SamplingConfig

    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p, "seed": seed}
    options |= {"max_new_tokens": max_new_tokens, "repetition_penalty": repetition_penalty}
    given = SamplingConfig.parse({**options, "coupling": coupling, "stop": stop or None}).given()
    if prompts and answers:
        from cascade.jobs.run import answer_file

        summary = answer_file(config, prompts, answers, raw=raw, workers=workers, progress=True, **given)
        typer.echo(f"{summary.answered} answered, {summary.failed} failed, {summary.resumed} already done", err=True)
        raise typer.Exit(1 if summary.failed else 0)
    text = _standard_input() if prompt == "-" else str(prompt)
    llm = Cascade.from_config(config, progress=True)
    stream, printer = (
        llm.stream(llm.prompter.encode_turn(text, raw), **given),
        Printer(llm.tokenizer if trace else None),
    )
    for chunk in stream:
        (printer.chunks.append if as_json else printer.show)(chunk)
    output = Output.join(printer.chunks)
    print(json.dumps(asdict(output)) if as_json else "", flush=True)
    typer.echo(closing_line(output.stats, trace), err=True, color=trace or None)


def _standard_input() -> str:
    try:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as file:
            return file.read()
    except UnicodeError:
        raise CascadeError("standard input is not UTF-8 text") from None
