"""Reads prompt files: text, JSON Lines, and Spec-Bench's and HumanEval's own formats."""

import gzip
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

from cascade.errors import CascadeError

MAX_LINE = 8 << 20  # characters
JSON_LINES = {".jsonl", ".ndjson", ".json"}
# Spec-Bench counts these as one of its six tasks.
MT_BENCH = {"writing", "roleplay", "reasoning", "math", "coding", "extraction", "stem", "humanities"}


@dataclass(frozen=True)
class PromptRow:
    line: int
    id: Any  # the file's own, or else the row's index
    category: str
    prompt: Any  # a string, or messages
    fault: str | None = None


def read_rows(path: Path) -> Iterator[PromptRow]:
    """One row for each line that is not blank. A bad line gives a row with a `fault`."""
    suffixes = [suffix.lower() for suffix in path.suffixes]
    try:
        with (gzip.open if suffixes[-1:] == [".gz"] else open)(path, "rt", encoding="utf-8-sig") as file:
            structured, index = (True if JSON_LINES.intersection(suffixes) else None), 0
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise CascadeError(f"{path}: line {number} has more than {MAX_LINE:,} characters")
                if "\0" in line:
                    raise UnicodeError
                if text := line.strip().lstrip("\ufeff"):
                    structured = text.startswith('{"') if structured is None else structured
                    yield _parse(number, index, text) if structured else PromptRow(number, index, "all", text)
                    index += 1
    except UnicodeError:
        raise CascadeError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError) as error:
        raise CascadeError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _parse(number: int, index: int, line: str) -> PromptRow:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "nested too deep or too large")
        return PromptRow(number, index, "", None, f"not one whole JSON object ({reason})")
    record = {"prompt": record} if isinstance(record, str) else record if isinstance(record, dict) else {}
    record = {key.strip().lower(): value for key, value in record.items() if value is not None}
    name = next((record[key] for key in ("id", "question_id", "task_id") if key in record), index)
    category, prompt = (
        str(record.get("category", "code" if "entry_point" in record else "")).strip(),
        record.get("prompt"),
    )
    if "prompt" in record and "messages" in record:
        return PromptRow(number, name, category, None, "has both prompt and messages")
    if prompt is None and isinstance(turns := record.get("turns"), list) and turns:
        prompt, category = turns[0], "mt_bench" if category in MT_BENCH else category
    if isinstance(prompt, str) or isinstance(prompt := record.get("messages"), list):
        return PromptRow(number, name, category.lower() or "all", prompt)
    return PromptRow(number, name, category, None, "needs a string under prompt, or a list under messages or turns")


def read_prompts(path: Path | None, per_category: int | None = None) -> list[PromptRow]:
    """All of a file's prompts, or the built-in ones. A bad line is an error."""
    if path is None:
        with resources.as_file(resources.files("cascade.lab") / "prompts.jsonl") as built_in:
            return read_prompts(built_in, per_category)
    rows, seen = [], Counter[str]()
    for row in read_rows(path):
        if row.fault:
            raise CascadeError(f"{path}: line {row.line}: {row.fault}")
        seen[row.category] += 1
        if per_category is None or seen[row.category] <= per_category:
            rows.append(row)
    if not rows:
        raise CascadeError(f"{path} has no prompts")
    return rows
