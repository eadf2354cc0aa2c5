"""A model's pass against its floor, by rows; and its prefill.

The floor is one read of the weights. Bandwidth is measured before every pass, because a shared machine's drifts.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numba
import numpy as np
import torch

from cascade.config import ModelConfig
from cascade.core.cache import Cache
from cascade.core.model import Model, Segment
from cascade.workshop import Workshop

READ_BYTES, STREAMS = 1 << 30, 4


@numba.njit(nogil=True)
def read(streams: np.ndarray) -> int:
    total = 0
    for i in range(streams.shape[1]):
        for stream in range(STREAMS):
            total += streams[stream, i]
    return total


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def bandwidth_meter() -> Callable[[], float]:
    """Bytes a second, with every thread reading several streams from far beyond the caches."""
    threads = torch.get_num_threads()
    parts, pool = (
        np.ones((threads, STREAMS, READ_BYTES // 8 // STREAMS // threads), np.int64),
        ThreadPoolExecutor(threads),
    )
    read(parts[0])
    return lambda: parts.nbytes / seconds(lambda: list(pool.map(read, parts)))


def prefill(model: Model, tokens: int) -> tuple[Cache, float]:
    cache = Cache(model, np.random.default_rng(0).integers(model.info.vocabulary, size=tokens).tolist())
    return cache, tokens / seconds(lambda: [model.score([segment]) for segment, _ in cache.plan([])])


def tree_segment(cache: Cache, rows: int) -> Segment:
    """A stem and three chains below it, after the cache's text."""
    trial = Cache(cache.model, [*cache.text, 0])
    trial.storage, trial.stored = cache.storage, cache.stored
    return next(trial.plan([(node % 3, *[0] * (node // 3)) for node in range(rows - 1)]))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--context", type=int, default=128)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 2, 4, 5, 6, 8, 12, 17])
    parser.add_argument("--repeats", type=int, default=9)
    args = parser.parse_args()

    config = ModelConfig(model=args.model, dtype=args.dtype, device="cpu")
    model, bandwidth = Workshop(args.model, Path(), None, True).load(config, "target"), bandwidth_meter()
    cache, speed = prefill(model, args.context)
    size = model.info.weight_bytes
    print(f"{args.model}, {model.info.dtype}, {size / 1e9:.2f} GB; prefill of {args.context}: {speed:.0f} tok/s")
    samples: dict[int, list[tuple[float, float]]] = {rows: [] for rows in args.rows}
    for _ in range(args.repeats):
        for rows in args.rows:
            segment = tree_segment(cache, rows)
            samples[rows].append((size / bandwidth(), seconds(lambda segment=segment: model.score([segment]))))
    single = median(taken for _, taken in samples[args.rows[0]])
    print("rows      ms  reads of the weights  passes of the first size  read GB/s")
    for rows, pairs in samples.items():
        floor, taken = map(median, zip(*pairs, strict=True))
        print(f"{rows:4} {1e3 * taken:7.1f} {taken / floor:21.2f} {taken / single:25.2f} {size / floor / 1e9:10.1f}")


if __name__ == "__main__":
    main()
