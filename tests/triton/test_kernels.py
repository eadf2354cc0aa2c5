from functools import partial

import numpy as np
import pytest
import torch

from cascade import Cascade, CascadeError
from cascade.backends.gpu import check, table
from cascade.backends.reference import TorchBackend, TorchOps
from cascade.core.cache import Cache
from cascade.core.distribution import Sampling
from cascade.core.logits import Logits
from cascade.core.noise import Noise
from tests.support.scoring import load, random_paths, score
from tests.support.tiny import VARIANTS

SMALL = {"hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1, "num_hidden_layers": 1}


@pytest.fixture
def on_triton(device):
    """Loads a model without the check at load, which the interpreter would take long over."""
    from cascade.backends.gpu.model import TritonModel

    return lambda folder, **options: TritonModel(load(folder, backend="torch", device=device, **options))


def relative_error(ours, theirs):
    return np.abs(ours - theirs).max() / theirs.std()


@pytest.mark.parametrize("variant", VARIANTS)
def test_random_trees_match_the_reference(tiny, on_triton, variant):
    rng, models = np.random.default_rng(0), [on_triton(tiny(variant)), load(tiny(variant), backend="torch")]
    caches = [Cache(model, [3, 1, 4]) for model in models]
    for _ in range(2):
        paths = random_paths(rng, 4)
        assert relative_error(*(score(cache, paths) for cache in caches)) < 1e-4
        for cache in caches:
            cache.commit((*paths[-1], 5))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.03), ("bfloat16", 0.25), ("int8", 1e-4)])
def test_narrow_weights_match_the_reference(tiny, on_triton, dtype, tolerance):
    models = on_triton(tiny(), dtype=dtype), load(tiny(), backend="torch", dtype=dtype)
    assert relative_error(*(score(Cache(model, [3, 1]), [(), (7,), (8,)]) for model in models)) < tolerance


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8"])
@pytest.mark.parametrize(("live", "outputs", "inputs"), [(1, 1, 1), (17, 65, 700), (70, 130, 259)])
def test_products_of_awkward_sizes(device, dtype, live, outputs, inputs):
    from cascade.backends.gpu.ops import Rows, TritonOps
    from cascade.backends.gpu.overlap import Card

    generator = torch.Generator().manual_seed(0)
    weight, bias, x = (
        torch.randn(size, generator=generator) for size in ((outputs, inputs), (outputs,), (128, inputs))
    )
    matrix = TorchBackend(dtype, torch.device(device), "float16").matrix([weight], bias)
    x, count = x.to(matrix.bias), torch.tensor([live], device=device)
    x[live:] = torch.nan
    ops = TritonOps(None, count, None, x.dtype, Card.of(x.device))
    parts = ops.multiply(ops.linear(Rows(count, x), matrix))
    exact = matrix.weight.double() * (1 if matrix.scales is None else matrix.scales[:, None])
    expected = x[:live].double() @ exact.T + matrix.bias
    torch.testing.assert_close(parts.sum(0)[:live].double(), expected, atol=2e-3, rtol=1e-4)


def stored_prefix(model, length):
    """A cache of random keys and values, with NaN past the live slots, and one token still to read."""
    cache, generator = Cache(model, [1] * (length + 1)), torch.Generator().manual_seed(length)
    cache.storage.reserve(length + 64)
    with torch.inference_mode():
        data = cache.storage.data.fill_(torch.nan)
        data[:, :, :, :length] = torch.randn(data[:, :, :, :length].shape, generator=generator)
    cache.stored = length
    return cache


@pytest.mark.parametrize("settings", [{}, {"sliding_window": 70}])
def test_sequences_share_a_launch_across_tiles_and_splits(tiny, on_triton, settings):
    folder = tiny("mistral", **SMALL | {"max_position_embeddings": 4096, "sliding_window": None} | settings)
    rng, rows = np.random.default_rng(0), []
    trees = {length: random_paths(rng, nodes) for length, nodes in ((1, 2), (61, 10), (127, 3), (2110, 3))}
    for model in on_triton(folder), load(folder, backend="torch"):
        segments = [next(stored_prefix(model, length).plan(paths))[0] for length, paths in trees.items()]
        rows.append(np.stack([row.all() for row in model.score(segments)]))
    assert relative_error(*rows) < 1e-4


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_node_gets_the_bits_of_plain_decoding(tiny, on_triton, device, dtype, monkeypatch):
    # The interpreter multiplies with BLAS, whose order of summing depends on the row. A tensor core's does not.
    monkeypatch.setattr(np, "matmul", lambda a, b, dtype: (a[:, :, None].astype(dtype) * b).cumsum(1)[:, -1])
    model = on_triton(tiny(**SMALL), dtype=dtype)
    paths = random_paths(np.random.default_rng(2), 20 if device == "cpu" else 100)
    together, path = score(stored_prefix(model, 61), paths), max(paths, key=len)
    alone = stored_prefix(model, 61)
    for length in range(len(path) + 1):
        assert np.array_equal(score(alone, [()])[0], together[paths.index(path[:length])])
        alone.commit(path[length : length + 1])
    assert len(path) > 3


def summarised(logits, device, temperature=0.0, keys=0):
    from cascade.backends.gpu.overlap import Card
    from cascade.backends.gpu.readback import Summary

    fields, summary, logits = np.zeros(table.LISTS, np.int64), Summary(device == "cuda"), logits.to(device)
    fields[table.OUTPUTS] = len(logits)
    fields.view(np.float64)[table.TEMPERATURE :][: len(logits)] = temperature
    fields.view(np.uint64)[table.KEY :][: len(logits)] = keys
    summary.write(torch.tensor(fields, device=device), logits, Card.of(logits.device))
    return summary.read(logits, logits.cpu)  # a copy waits for the kernels


@pytest.mark.parametrize("options", [{}, {"top_p": 0.7}, {"min_p": 0.2}, {"top_k": 50}, {"top_p": 0.999}])
def test_the_summary_samples_as_the_whole_row_would(device, options):
    logits, sampling = torch.randn(4, 5000, generator=torch.Generator().manual_seed(0)) * 3, Sampling(0.8, **options)
    noises = [Noise().fork(row) for row in range(4)]
    rows = summarised(logits, device, 0.8, [noise.key for noise in noises])
    for row, whole, noise in zip(rows, logits.numpy(), noises, strict=True):
        assert noise.pick(sampling.distribution(row)) == noise.pick(sampling.distribution(Logits(whole)))
        assert len(row._values) == 0 or options == {"top_p": 0.999}, "the row was fetched"


@pytest.mark.parametrize("vocabulary", [5, 258, 3001, 128256])
def test_the_summary_ranks_awkward_rows_as_the_host_does(device, vocabulary):
    if device == "cpu" and vocabulary > 5000:
        pytest.skip("too slow for the interpreter")
    values, ids = torch.randn(vocabulary, generator=torch.Generator().manual_seed(0)), torch.arange(vocabulary)
    crowded = values + 100 * (ids % 1024 < 250)  # the best lie in too few groups for the bound to be of use
    zeros = torch.where(values > 0, 0.0, -0.0)
    logits = torch.stack([values, -values.abs(), values.round(), zeros, crowded, values.where(ids < 3, -torch.inf)])
    for row, whole in zip(summarised(logits, device), logits.numpy(), strict=True):
        for count in 1, 10, 256:
            assert all(map(np.array_equal, row.top(count), Logits(whole).top(count)))
    for row in summarised(torch.stack([values.where(ids != 3, bad) for bad in (-torch.nan, torch.inf)]), device, 1.0):
        with pytest.raises(CascadeError, match="not finite"):
            Sampling(1.0).distribution(row)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_whole_cascade_gives_plain_decodings_text(tiny, device, dtype, quick_check):
    place, length = {"backend": "triton", "device": device}, 8 if device == "cpu" else 200
    target = {"model": tiny(**SMALL), "dtype": dtype, **place}
    middle = {"type": "transformer", "model": tiny(error=0.05, **SMALL), "tree": {"policy": "tree"}, **place}
    staged, plain = (Cascade.from_config({"target": target, "drafters": d}) for d in ([middle, "ngram"], []))
    for options in {}, {"temperature": 0.8, "seed": 1}:
        ours, theirs = (llm.generate("abab", max_new_tokens=length, **options) for llm in (staged, plain))
        assert ours.token_ids == theirs.token_ids
        assert ours.stats.stages[1].accepted
    assert [stage.backend for stage in ours.stats.stages] == ["triton", "triton", None]


def broken(self, *arguments):
    raise RuntimeError("no kernel image")


@pytest.mark.parametrize(
    ("place", "fault", "message"),
    [
        ("cascade.backends.gpu.ops.TritonOps.embed", broken, "no kernel image"),
        ("cascade.backends.reference.TorchOps.activate", lambda *a, right=TorchOps.activate: -right(*a), "off by"),
    ],
)
def test_kernels_that_fail_or_disagree_give_way_to_torch(tiny, device, quick_check, monkeypatch, place, fault, message):
    reference = load(tiny(**SMALL), backend="torch", device=device)
    attempt = partial(check.with_triton, reference)
    monkeypatch.setattr(place, fault)
    with pytest.warns(UserWarning, match=f"slower torch back end.*{message}"):
        assert attempt(required=False) is reference
    with pytest.raises(CascadeError, match=message):
        attempt(required=True)
