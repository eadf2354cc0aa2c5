import numpy as np
import pytest
import torch

from cascade import CascadeError
from cascade.backends.gpu import table
from cascade.core.cache import Cache
from tests.support.scoring import load, random_paths, score


def test_every_pass_fits_its_bucket_and_there_are_few():
    sizes = set()
    for rows in range(1, table.MAX_ROWS + 1):
        for outputs in 0, 1, rows:
            sizes.add(size := table.bucket(rows, outputs))
            assert rows <= size.rows < max(2 * rows, 17)
            assert outputs <= size.outputs
    assert len(sizes) == 9


@pytest.mark.parametrize("seed", range(20))
def test_the_tasks_give_each_row_its_own_slots_once(tiny, seed, monkeypatch):
    monkeypatch.setattr(table, "TILE", 4)
    monkeypatch.setattr(table, "SPLITS", 5)
    rng, model, segments = np.random.default_rng(seed), load(tiny(), backend="torch"), []
    for _ in range(3):
        cache, paths = Cache(model, [1] * rng.integers(1, 30)), random_paths(rng, 20)
        if earlier := paths[: rng.integers(10)]:
            score(cache, earlier)
        segments.append(next(cache.plan(paths))[0])
    flat = np.full(table.CAPACITY, -1)
    rows, _ = table.describe(segments, 4, flat)
    read = [[] for _ in range(rows)]
    for task in flat[flat[table.TASKS] : flat[table.LENGTH]]:
        first, count, split = task // table.FIRST, task % table.FIRST // table.COUNT, task % table.COUNT
        assert count <= 4
        for row in range(first, first + count):
            assert flat[table.STORAGE + row] == flat[table.STORAGE + first]
            aligned = flat[table.ALIGNED + row] if count == 1 else np.inf
            for place in range(flat[table.POSITION + row] + 1):
                slot = place if place < aligned else flat[flat[table.ANCESTORS + row] + place - aligned]
                read[row] += [(place, slot)] * int(place // table.TILE % table.SPLITS == split)
    expected = [[*range(s.shared), *(s.shared + np.flatnonzero(row))] for s in segments for row in s.visible]
    assert [sorted(pairs) for pairs in read] == [list(enumerate(slots)) for slots in expected]


def test_running_out_of_memory_is_a_clear_error(tiny, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    cache = Cache(load(tiny(), backend="torch"), [1])
    monkeypatch.setattr(torch.nn.functional, "linear", exhausted)
    with pytest.raises(CascadeError, match=r"out of memory for .*dtype int8.*2.00 GiB"):
        score(cache, [()])
