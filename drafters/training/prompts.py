"""What the target is asked: the user's prompts, openings cut from the user's text, or the project's own prompts."""

import random
import re
from collections.abc import Iterable, Iterator
from importlib import resources
from itertools import chain, cycle, islice
from pathlib import Path

import yaml

from cascade.errors import CascadeError
from cascade.prompt_files import PromptRow, read_prompts
from cascade.requests.prompts import Prompter
from drafters.tables import read_text
from drafters.training.recipe import AnswerOptions
from ngram.counting import BREAK

OPENING = 64  # tokens
PATIENCE = 1000  # repeats in a row, after which the templates are taken to be used up


def choose_prompts(options: AnswerOptions, folder: Path, prompter: Prompter, repeat: bool) -> list[list[int]]:
    """The held-out prompts, and then the others, all different. With `repeat`, the others may come round again."""
    wanted = options.held_out + options.count
    if options.prompts or options.text:
        paths = [folder / path.expanduser() for path in options.prompts]
        asked = (prompt for path in paths for prompt in _encode(read_prompts(path), path, options, prompter))
        found = chain(asked, _openings(options, folder, prompter))
        prompts = [list(prompt) for prompt in dict.fromkeys(map(tuple, found))]
        random.Random(0).shuffle(prompts)
    else:
        rows = (PromptRow(line, line, "all", prompt) for line, prompt in enumerate(islice(own_prompts(), wanted), 1))
        prompts = _encode(rows, "the project's prompts", options, prompter)
    if len(prompts) <= options.held_out:
        raise CascadeError(
            f"there are {len(prompts)} different prompts, and answers.held_out takes {options.held_out}; "
            "give more, or hold out fewer"
        )
    return list(islice(chain(prompts, cycle(prompts[options.held_out :] if repeat else ())), wanted))


def own_prompts() -> Iterator[str]:
    source = yaml.safe_load((resources.files("drafters.training") / "prompts.yaml").read_bytes())
    lists = source["lists"] | {"small": range(2, 10), "large": range(90, 500)}
    rng, seen, repeats = random.Random(0), set(), 0
    while repeats < PATIENCE:
        prompt = re.sub(r"\{(\w+)\}", lambda name: str(rng.choice(lists[name[1]])), rng.choice(source["templates"]))
        repeats = repeats + 1 if prompt in seen else 0
        if not repeats:
            seen.add(prompt)
            yield prompt


def _encode(rows: Iterable[PromptRow], source: object, options: AnswerOptions, prompter: Prompter) -> list[list[int]]:
    try:
        return prompter.encode_rows(rows, options.raw)
    except CascadeError as error:
        raise CascadeError(f"{source}: {error}") from error


def _openings(options: AnswerOptions, folder: Path, prompter: Prompter) -> Iterator[list[int]]:
    opening: list[int] = []
    paths, length = [folder / path.expanduser() for path in options.text], min(OPENING, prompter.context // 2)
    for token in chain.from_iterable(read_text(paths, "text", prompter.tokenizer, progress=False)):
        opening += [token] * (token != BREAK)
        if opening and (token == BREAK or len(opening) == length):
            yield opening
            opening = []
