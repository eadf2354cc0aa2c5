"""`cascade train`. It is a plug-in command, since `cascade` may not import `drafters`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from cascade.cli.options import Json
from cascade.safety import printable

app = typer.Typer()


@app.callback(invoke_without_command=True)
def train(
    recipe: Annotated[
        str, typer.Option("--config", "-c", help="A recipe's name, such as block-diffusion-quick, or a YAML file.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", "--output", help="The folder for the drafter.")],
    as_json: Json = False,
) -> None:
    """Train a drafter for a target. Run it again to carry on after a stop."""
    from drafters.training import trainer
    from drafters.training.recipe import read_recipe

    examinations = trainer.train(recipe, out, progress=True)
    if as_json:
        typer.echo(json.dumps({"version": 1, "examinations": list(map(asdict, examinations))}))
        return
    before, after = examinations[0].tokens_per_pass, examinations[-1].tokens_per_pass
    entry = json.dumps({"type": read_recipe(recipe)[0].drafter.type, "model": str(out.resolve())})
    typer.echo(f"Held-out tokens a target pass: {before:.2f} before, {after:.2f} after.")
    typer.echo(printable(f"In a config: drafters: [{entry}, ngram]"))
