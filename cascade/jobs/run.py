"""Answers a file of prompts."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cascade.config import Config, ConfigSource, read_config
from cascade.engine import Cascade
from cascade.errors import CascadeError
from cascade.jobs.answers import open_answers
from cascade.jobs.cluster import answer_on_ray
from cascade.jobs.worker import answer_rows
from cascade.plugins import drafter_types
from cascade.progress import progress_bar
from cascade.prompt_files import read_rows
from cascade.requests.options import CALLBACKS, SamplingConfig
from cascade.safety import require_writable
from cascade.workshop import Workshop


@dataclass(frozen=True)
class JobSummary:
    answered: int  # in the whole file
    failed: int
    resumed: int  # rows that an earlier run had written


def answer_file(
    config: ConfigSource | Config,
    prompts: str | os.PathLike[str],
    answers: str | os.PathLike[str],
    *,
    raw: bool = False,
    workers: int | None = None,
    progress: bool = False,
    **options: Any,
) -> JobSummary:
    """Write one row of `answers` for each prompt, in order, after those it already has. `workers` runs it on Ray."""
    (parsed, folder), source, sink = read_config(config), Path(prompts), Path(answers)
    drafter_types(parsed)
    require_writable(sink, [source])
    if not source.is_file():
        raise CascadeError(f"{source} is not a file")
    total, call = sum(1 for _ in read_rows(source)), SamplingConfig.parse(options)
    settings = {k: v for k, v in sorted((parsed.sampling.given() | call.given()).items()) if k not in CALLBACKS}
    with open_answers(sink, repr([parsed.target.model, parsed.target.dtype, raw, settings])) as written:
        written.resume(rows := read_rows(source))
        tasks, resumed = enumerate(rows, written.count), written.count
        if resumed < total:
            if workers:
                results = answer_on_ray(parsed, folder, tasks, raw, call.given(), workers)
            else:
                llm = Cascade(parsed, Workshop(parsed.target.model, folder, parsed.threads, progress))
                llm.prepare([0], call.given())  # a bad option is the job's fault, not every row's
                results = answer_rows(llm, tasks, raw, call.given())
            with progress_bar("Answering", total - resumed, progress) as advance:
                for result in results:
                    written.add(*result)
                    advance(1)
    return JobSummary(written.count - written.failed, written.failed, resumed)
