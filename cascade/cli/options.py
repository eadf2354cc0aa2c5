"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Config = Annotated[str, Option("--config", "-c", help="A preset (chat, small, paper) or a YAML file.")]
MaxNewTokens = Annotated[int | None, Option("--max-new-tokens", "-n", help="The longest answer.")]
Temperature = Annotated[float | None, Option("--temperature", "-t", help="0 is greedy.")]
TopK = Annotated[int | None, Option(help="Keep the k likeliest tokens; 0 keeps all.")]
TopP = Annotated[float | None, Option(help="Keep the likeliest tokens that hold this much probability.")]
Seed = Annotated[int | None, Option(help="Makes sampling repeatable.")]
Raw = Annotated[bool, Option("--raw", help="Do not apply the chat template.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Trace = Annotated[bool, Option("--trace", help="Colour each token by the stage that first proposed it.")]
Prompts = Annotated[Path | None, Option("--prompts", "-p", help="A text or JSON Lines file. Default: a built-in set.")]
PerCategory = Annotated[int | None, Option(min=1, help="Use only the first N prompts of each category.")]
