"""The same job on Ray Data, with one engine for each worker."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cascade.config import Config
from cascade.engine import Cascade
from cascade.errors import CascadeError
from cascade.jobs.worker import Result, Task, answer_rows
from cascade.prompt_files import PromptRow
from cascade.workshop import Workshop

BLOCK_ROWS = 64  # the most work that a lost worker takes with it


class Worker:
    """Rows cross the cluster as JSON text, since ids and messages have no one type for Arrow to infer."""

    def __init__(self, config: Config, folder: Path, raw: bool, options: Mapping[str, Any]) -> None:
        self._llm = Cascade(config, Workshop(config.target.model, folder, config.threads, progress=False))
        self._raw, self._options = raw, options

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, list[str]]:
        tasks = [(index, PromptRow(**row)) for index, row in map(json.loads, batch["item"])]
        results = answer_rows(self._llm, tasks, self._raw, self._options)
        return {"result": [json.dumps([index, result]) for index, _, result in results]}


def answer_on_ray(
    config: Config, folder: Path, tasks: Iterable[Task], raw: bool, options: Mapping[str, Any], workers: int
) -> Iterator[Result]:
    """Uses the application's Ray, or the cluster at RAY_ADDRESS, or starts one. Ray reruns a lost worker's rows."""
    try:
        import ray
    except ImportError:
        raise CascadeError("running on Ray needs the ray extra: pip install '.[ray]' in a clone") from None
    rows, ours = dict(tasks), not ray.is_initialized()
    if ours:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        ray.init(include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    try:
        resources = ray.cluster_resources()
        if (cpus := int(resources.get("CPU", 0))) < workers:
            raise CascadeError(f"{workers} workers need as many CPUs, and the cluster has {cpus}")
        largest = max(int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"])
        nodes = max(cpus // largest, 1)
        items = [json.dumps([index, asdict(row)]) for index, row in rows.items()]
        blocks = min(len(items), max(2 * workers, -(-len(items) // BLOCK_ROWS)))
        data = ray.data.from_items(items, override_num_blocks=blocks)
        data.context.enable_progress_bars = False
        answered = data.map_batches(
            Worker,
            fn_constructor_args=(config, folder.resolve(), raw, options),
            compute=ray.data.ActorPoolStrategy(size=workers),
            batch_size=None,
            num_cpus=max(largest // -(-workers // nodes), 1),
            num_gpus=int(resources.get("GPU", 0) >= workers),
        )
        for record in answered.iter_rows():
            index, result = json.loads(record["result"])
            yield index, rows[index], result
    except ray.exceptions.RayError as error:
        lines = str(error).strip().splitlines()
        raise CascadeError(
            f"a Ray worker failed: {next((s for s in reversed(lines) if 'Error: ' in s), lines[-1])}"
        ) from error
    finally:
        if ours:
            ray.shutdown()
