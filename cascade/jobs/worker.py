"""Answers rows with one engine. A bad row fails alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any

from cascade.engine import Cascade
from cascade.errors import CascadeError
from cascade.prompt_files import PromptRow
from cascade.requests.generation import Generation
from cascade.results import Chunk, Output

WINDOW = 256  # rows that are tokenised ahead

Task = tuple[int, PromptRow]
Result = tuple[int, PromptRow, dict[str, Any]]


def answer_rows(llm: Cascade, tasks: Iterable[Task], raw: bool, options: Mapping[str, Any]) -> Iterator[Result]:
    """Results come as they finish."""
    remaining = iter(tasks)
    while window := list(islice(remaining, WINDOW)):
        accepted: list[Task] = []
        generations: list[Generation] = []
        for index, row in window:
            try:
                if row.fault:
                    raise CascadeError(row.fault)
                generations.append(llm.prepare(llm.prompter.encode_turn(row.prompt, raw), options))
                accepted.append((index, row))
            except CascadeError as error:
                yield _failure(index, row, error)
        chunks: dict[int, list[Chunk]] = defaultdict(list)
        with closing(llm.batcher.run(generations)) as events:
            for place, event in events:
                if isinstance(event, Exception):
                    yield _failure(*accepted[place], event)
                    continue
                chunks[place].append(event)
                if event.finish_reason:
                    yield *accepted[place], _fields(Output.join(chunks.pop(place)))


def _failure(index: int, row: PromptRow, error: Exception) -> Result:
    return index, row, {"error": f"line {row.line}: {error}"}


def _fields(output: Output) -> dict[str, Any]:
    return {"text": output.text, "token_ids": output.token_ids, "finish_reason": output.finish_reason}
