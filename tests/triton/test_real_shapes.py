"""Each bucket has tiles of its own, and only a card can show that they all give the same bits."""

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.gpu import gpt2, llama, ours
from cascade.core.cache import Cache
from tests.support.scoring import random_paths, score

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

SHAPES = {
    "8b": llama(4096, 14336, 2, 32, 8, 32000),
    "1b": llama(2048, 8192, 2, 32, 8, 32000),
    "gpt2-large": gpt2(1280, 2) | {"n_positions": 2048},
}
PROMPT = np.random.default_rng(0).integers(256, size=1085).tolist()  # the first splits get a second tile


@pytest.mark.parametrize(
    ("shape", "dtype", "working"),
    [
        ("8b", "bfloat16", "bfloat16"),
        ("8b", "int8", "bfloat16"),
        ("1b", "int8", "bfloat16"),
        ("gpt2-large", "bfloat16", "bfloat16"),
        ("gpt2-large", "int8", "float16"),
        ("gpt2-large", "float32", "float32"),
    ],
)
def test_a_nodes_bits_do_not_depend_on_its_company(shape, dtype, working):
    torch.manual_seed(0)
    with torch.device("cuda"):
        module = AutoModelForCausalLM.from_config(AutoConfig.for_model(**SHAPES[shape]), dtype=getattr(torch, working))
    model, paths = ours(module, dtype), random_paths(np.random.default_rng(1), 250)
    stepwise = Cache(model, PROMPT[:1])
    for token in PROMPT[1:]:
        score(stepwise, [()])
        stepwise.commit((token,))
    expected = np.concatenate([score(stepwise, [path]) for path in paths])

    for count in 1, 16, 32, 64, 128, 251:
        prefilled = Cache(model, PROMPT)
        score(prefilled, [()])
        assert np.array_equal(score(prefilled, paths[:count]), expected[:count])
    assert np.array_equal(score(Cache(model, PROMPT), paths), expected), "with the prompt's end in the tree's pass"

    cache, neighbour = Cache(model, PROMPT), Cache(model, [1, 2, 3])
    score(cache, [()])
    rows = model.score([next(each.plan(paths[:41]))[0] for each in (neighbour, cache)])
    assert np.array_equal([row.all() for row in rows[-40:]], expected[1:41])
