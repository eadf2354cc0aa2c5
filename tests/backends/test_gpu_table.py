import numpy as np
import pytest
import torch

from cascade import CascadeError
from cascade.backends.gpu import table
from cascade.core.cache import Cache
from tests.support.scoring import load, random_paths, score


@pytest.mark.parametrize("block_rows", [1, 2, 4, 5, 16])
def test_every_pass_fits_its_bucket_and_one_sequence_needs_few(block_rows):
    alone = set()
    for rows in range(1, table.MAX_ROWS + 1):
        for outputs in 0, 1, rows:
            for blocks in -(-rows // block_rows), rows:
                size = table.bucket(rows, outputs, blocks, block_rows)
                assert rows <= size.rows < max(2 * rows, 17)
                assert (outputs <= size.outputs, blocks <= size.blocks) == (True, True)
            alone.add(table.bucket(rows, outputs, -(-rows // block_rows), block_rows))
    assert len(alone) == 9


@pytest.mark.parametrize("seed", range(20))
def test_the_table_lists_each_rows_slots_by_position(tiny, seed):
    rng, model, segments = np.random.default_rng(seed), load(tiny(), backend="torch"), []
    for _ in range(3):
        cache, paths = Cache(model, [1] * rng.integers(1, 30)), random_paths(rng, 20)
        if earlier := paths[: rng.integers(10)]:
            score(cache, earlier)
        segments.append(next(cache.plan(paths))[0])
    flat = table.describe(segments, 4)
    lines = flat[table.LINE : table.LINE * (1 + flat[table.ROWS])].reshape(-1, table.LINE)
    expected = [[*range(s.shared), *(s.shared + np.flatnonzero(row))] for s in segments for row in s.visible]
    for line, slots in zip(lines, expected, strict=True):
        strays = flat[line[table.ANCESTORS] :][: line[table.POSITION] + 1 - line[table.ALIGNED]]
        assert [*range(line[table.ALIGNED]), *strays] == slots
    covered = []
    for first, count, common, deepest in lines[: flat[table.BLOCKS], table.FIRST : table.DEEPEST + 1]:
        covered += range(first, first + count)
        assert len(set(lines[first : first + count, table.STORAGE])) == 1
        assert all(
            own[:common] == expected[deepest][: min(common, len(own))] for own in expected[first : first + count]
        )
    assert covered == list(range(len(lines)))


def test_running_out_of_memory_is_a_clear_error(tiny, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    cache = Cache(load(tiny(), backend="torch"), [1])
    monkeypatch.setattr(torch.nn.functional, "linear", exhausted)
    with pytest.raises(CascadeError, match=r"out of memory for .*dtype int8.*2.00 GiB"):
        score(cache, [()])
