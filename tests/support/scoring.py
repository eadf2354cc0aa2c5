"""Drives a real model's cache directly."""

from pathlib import Path

import numpy as np

from cascade.config import ModelConfig
from cascade.workshop import Workshop


def load(folder, threads=None, **options):
    return Workshop(folder, Path(), threads, False).load(ModelConfig(model=folder, **options), "target")


def score(cache, paths):
    return np.stack([row.all() for row in cache.score(paths)])


def random_paths(rng, nodes, vocabulary=256):
    """The paths of a random tree, its stem's included."""
    paths = [()]
    while len(paths) <= nodes:
        parent = paths[-1] if rng.random() < 0.5 else paths[rng.integers(len(paths))]
        if (path := (*parent, int(rng.integers(vocabulary)))) not in paths:
            paths.append(path)
    return paths
