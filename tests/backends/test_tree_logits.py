"""Every node's logits are those of its own path."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from cascade.core.cache import Cache
from tests.support.scoring import load, random_paths, score
from tests.support.tiny import VARIANTS

CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
PLACES = {
    "numba": {"backend": "numba"},
    "torch": {"backend": "torch", "device": "cpu"},
    "torch-cuda": {"backend": "torch", "device": "cuda"},
}


def worst_error(folder, model, seed=0):
    """Over three rounds of random trees and commits, relative to the spread of the logits."""
    reference, rng = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), np.random.default_rng(seed)
    cache, errors = Cache(model, rng.integers(256, size=37).tolist()), []
    for _ in range(3):
        paths = random_paths(rng, 14)
        score(cache, paths[:5])
        with torch.no_grad():
            expected = torch.stack([reference(torch.tensor([[*cache.text, *path]])).logits[0, -1] for path in paths])
        errors.append(np.abs(score(cache, paths) - expected.numpy()).max() / float(expected.std()))
        cache.commit((*paths[-1], 5))
    return max(errors)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("place", ["numba", "torch", pytest.param("torch-cuda", marks=CUDA)])
def test_nodes_match_transformers(tiny, variant, place):
    assert worst_error(tiny(variant), load(tiny(variant), **PLACES[place])) < 1e-4


@pytest.mark.parametrize("variant", ["gpt2", "qwen3", "llama3"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.03), ("bfloat16", 0.25), ("int8", 0.5)])
def test_narrow_weights_are_off_by_rounding_alone(tiny, variant, dtype, tolerance):
    assert 1e-4 < worst_error(tiny(variant), load(tiny(variant), dtype=dtype, backend="numba")) < tolerance


@pytest.mark.parametrize("variant", ["gpt2", "llama2", "mistral", "qwen3"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8"])
def test_the_kernels_give_the_same_bits_whatever_shares_a_pass(tiny, variant, dtype):
    rng = np.random.default_rng(1)
    one, several = (load(tiny(variant), threads, dtype=dtype, backend="numba") for threads in (1, 3))
    text, paths = rng.integers(256, size=270).tolist(), random_paths(rng, 45)
    together = score(Cache(several, text), paths)

    alone = Cache(one, text[:1])
    for token in text[1:]:
        score(alone, [()])
        alone.commit((token,))
    for token in paths[-1]:
        score(alone, [()])
        alone.commit((token,))
    assert np.array_equal(score(alone, [()])[0], together[-1])

    for path, row in list(zip(paths, together, strict=True))[::9]:
        assert np.array_equal(score(Cache(several, [*text, *path]), [()])[0], row)

    caches = [Cache(several, text[:9]), Cache(several, text)]
    score(caches[1], [()])
    batch = several.score([next(cache.plan(paths))[0] for cache in caches])
    assert np.array_equal([row.all() for row in batch[-45:]], together[1:])


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_storage_keeps_its_contents_as_it_grows(tiny, backend):
    model, text = load(tiny("llama3"), backend=backend), np.random.default_rng(0).integers(256, size=400).tolist()
    cache = Cache(model, text[:20])
    score(cache, [()])
    cache.commit(tuple(text[20:]))
    np.testing.assert_allclose(score(cache, [()]), score(Cache(model, text), [()]), atol=1e-4)
