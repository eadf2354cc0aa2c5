"""The drafters that read hidden states, on Triton."""

import numpy as np
import pytest
import torch

from cascade import Cascade
from tests.support.fitted import SAVERS, slot_logits

SMALL = {"hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}


def engine(target, kind, folder, tree=None, target_place=None, **place):
    drafter = {"type": kind, "model": folder, "tree": tree, **place}
    return Cascade.from_config({"target": {"model": target, **(target_place or place)}, "drafters": [drafter]})


@pytest.mark.parametrize("kind", SAVERS)
def test_the_slots_match_the_reference(tiny, tmp_path, device, kind, quick_check):
    """The block crosses a tile's edge, so its first rows see a tile that lies after them."""
    target, text = tiny(**SMALL), np.random.default_rng(0).integers(256, size=63 if device == "cpu" else 319).tolist()
    folder, plainly = SAVERS[kind](tmp_path, target), {"backend": "torch", "device": "cpu", "dtype": "float32"}
    place = {"backend": "triton", "device": device, "dtype": "float32"}
    ours = slot_logits(engine(target, kind, folder, target_place=plainly, **place), text, (60,))
    torch.testing.assert_close(ours, slot_logits(engine(target, kind, folder, **plainly), text, ()), atol=1e-3, rtol=0)


def test_hidden_states_match_the_reference(tiny, device, quick_check):
    from cascade.core.cache import Cache
    from cascade.models.states import TappedModel, states_of
    from tests.support.scoring import load

    models = load(tiny(**SMALL), backend="triton", device=device), load(tiny(**SMALL), backend="torch", device="cpu")
    caches = [Cache(TappedModel(model, (0, 1), 16), [3, 1, 4]) for model in models]
    for cache in caches:
        cache.score([(1,), (2, 7)])
        cache.commit((2, 7, 5))
    torch.testing.assert_close(states_of(caches[0]).cpu(), states_of(caches[1]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", SAVERS)
def test_a_batch_gives_plain_decodings_text_in_bfloat16(tiny, tmp_path, device, kind):
    if device == "cpu":
        pytest.skip("the interpreter cannot multiply bfloat16")
    target, place = tiny(**SMALL), {"backend": "triton", "device": device, "dtype": "bfloat16"}
    tree = {"policy": "tree", "branching": [16, 4]}
    staged = engine(target, kind, SAVERS[kind](tmp_path, target), tree, place, backend="triton", device=device)
    plain = Cascade.from_config({"target": {"model": target, **place}})
    ours, theirs = (llm.generate_batch(["a", "abab" * 70], max_new_tokens=150) for llm in (staged, plain))
    assert [output.token_ids for output in ours] == [output.token_ids for output in theirs]
    assert any(output.stats.stages[1].accepted for output in ours)
