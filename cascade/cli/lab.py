"""`cascade compare`, `cascade tune` and `cascade check`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cascade.cli.options import Config, Json, MaxNewTokens, PerCategory, Prompts, Raw, Seed, Temperature, TopK, TopP
from cascade.safety import printable, require_writable, write_text

if TYPE_CHECKING:
    from cascade.lab.compare import Comparison


def compare(
    configs: Annotated[list[str] | None, typer.Option("--config", "-c", help="Give several to compare them.")] = None,
    prompts: Prompts = None,
    max_new_tokens: MaxNewTokens = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    seed: Seed = None,
    per_category: PerCategory = None,
    arms: Annotated[
        list[str] | None, typer.Option("--arm", help="Run only this arm, and plain. May be repeated.")
    ] = None,
    raw: Raw = False,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report here.")] = None,
    csv: Annotated[Path | None, typer.Option(help="Write the figures here as CSV.")] = None,
    as_json: Json = False,
) -> None:
    """Time plain decoding, each drafter alone, a chain, a tree and the whole cascade, on your prompts."""
    configs = configs or ["chat"]
    require_writable(report, [prompts, *configs, csv])
    require_writable(csv, [prompts, *configs])

    from cascade.lab.compare import compare as run

    options = {
        "max_new_tokens": max_new_tokens,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "seed": seed,
    }
    result = run(configs, prompts, arms=arms or (), per_category=per_category, raw=raw, progress=True, **options)
    if as_json:
        typer.echo(json.dumps(result.as_dict()))
    else:
        _print_tables(result)
    if csv:
        write_text(csv, result.as_csv())
    if report:
        result.write_report(report)
    if result.interrupted:
        typer.echo(f"Interrupted: these figures cover the first {len(result.prompts)} prompts.", err=True)
    typer.echo(printable(result.verdict), err=as_json)
    raise typer.Exit(130 if result.interrupted else 0)


def _print_tables(result: "Comparison") -> None:
    from cascade.lab.table import PARTS, cells

    console = Console()
    console = console if console.is_terminal else Console(width=160)
    categories = list(result.arms[0].categories)
    for category in [*(categories if len(categories) > 1 else []), None]:
        rows = [(arm.name, arm.categories[category] if category else arm.overall) for arm in result.arms]
        for columns, make in PARTS:
            title = Text(printable(category or "all prompts"), "bold") if make is cells else None
            table = Table("arm", *columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
            for column in table.columns:
                column.overflow = "fold"
            for name, values in rows:
                table.add_row(*(Text(printable(text)) for text in (name, *make(values))))
            console.print(table)


def tune(
    target: Annotated[str, typer.Option(help="The target model.")],
    out: Annotated[Path, typer.Option("--out", "-o", "--output", help="Write the fastest config here.")],
    drafters: Annotated[
        list[str] | None, typer.Option("--drafter", "-d", help="A candidate model. May be repeated.")
    ] = None,
    prompts: Prompts = None,
    seconds: Annotated[float, typer.Option("--seconds", "--budget", help="How long to search and confirm.")] = 300,
    max_new_tokens: MaxNewTokens = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    raw: Raw = False,
) -> None:
    """Find the fastest config for a target, and confirm it on prompts that the search did not use."""
    require_writable(out, [prompts])

    from cascade.lab.tune import tune as run

    options = {"max_new_tokens": max_new_tokens, "temperature": temperature, "top_k": top_k, "top_p": top_p}
    result = run(target, drafters or (), prompts, seconds=seconds, raw=raw, progress=True, **options)
    result.write(out)
    lines = [f"{speed:8.1f} tok/s  {name}" for name, speed in result.searched.items()]
    typer.echo(printable("\n".join([*lines, result.verdict, f"Wrote {out}"])))


def check(
    config: Config = "chat",
    prompts: Prompts = None,
    max_new_tokens: MaxNewTokens = None,
    temperature: Temperature = None,
    per_category: PerCategory = None,
    samples: Annotated[int, typer.Option(min=0, help="Tokens in each statistical test; 0 skips them.")] = 400,
    raw: Raw = False,
    as_json: Json = False,
) -> None:
    """Check tokenizers, memory, and that the text is the target's own. Exits with 1 if anything fails."""
    from cascade.lab.check import check as run

    options = {"max_new_tokens": max_new_tokens, "temperature": temperature}
    result = run(config, prompts, per_category=per_category, samples=samples, raw=raw, progress=True, **options)
    lines = [f"{'ok  ' if finding.passed else 'FAIL'}  {finding.name}: {finding.detail}" for finding in result.findings]
    data = {"version": 1, "passed": result.passed, **asdict(result)}
    typer.echo(json.dumps(data) if as_json else printable("\n".join(lines)))
    raise typer.Exit(0 if result.passed else 1)
