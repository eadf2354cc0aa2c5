"""Block diffusion and Medusa heads: what they compute, and that the text stays the target's."""

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from cascade import Cascade, CascadeError, check_drafter
from cascade.core.cache import Cache
from cascade.models.states import TappedModel, states_of
from tests.support.fitted import BLOCK, HEADS, MASK, SAVERS, save_dflash, save_medusa, slot_logits
from tests.support.scoring import load, random_paths

TEXT = np.random.default_rng(0).integers(256, size=300).tolist()
CPU = {"device": "cpu"}


@torch.no_grad()
def transformers_states(folder, text):
    model = AutoModelForCausalLM.from_pretrained(folder)
    return model, model(torch.tensor([text]), output_hidden_states=True).hidden_states[1:]


@pytest.mark.parametrize("backend", ["numba", "torch", "transformers"])
@pytest.mark.parametrize(("variant", "taps"), [("llama3", (0,)), ("llama3", (0, 1)), ("gpt2", (1,))])
def test_hidden_states_follow_the_accepted_path(tiny, backend, variant, taps):
    width, rng = 40 if variant == "gpt2" else 48, np.random.default_rng(0)
    model = load(tiny(variant), backend=backend, **CPU)
    cache, plain = Cache(TappedModel(model, taps, width), TEXT[:250]), Cache(model, TEXT[:250])
    for _ in range(3):
        paths = random_paths(rng, 12)
        for ours, theirs in zip(cache.score(paths), plain.score(paths), strict=True):
            np.testing.assert_allclose(ours.all(), theirs.all(), atol=0 if backend == "numba" else 1e-4, rtol=0)
        for each in cache, plain:
            each.commit((*paths[-1], 5))
    expected = transformers_states(tiny(variant), cache.text[:-1])[1]
    torch.testing.assert_close(states_of(cache), torch.cat([expected[tap][0] for tap in taps], 1), atol=2e-3, rtol=1e-3)


def engine(target, kind, folder, *below, **options):
    return Cascade.from_config({"target": target, "drafters": [{"type": kind, "model": folder, **options}, *below]})


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.skipif(not hasattr(transformers, "MuseGlimmerAssistantModel"), reason="needs transformers' DFlash model")
@torch.no_grad()
def test_a_dflash_checkpoint_gives_the_logits_of_transformers_dflash_model(tiny, tmp_path, backend):
    folder, (target, states) = save_dflash(tmp_path, tiny()), transformers_states(tiny(), TEXT[:-1])
    sizes = {"hidden_size": 48, "intermediate_size": 70, "num_hidden_layers": 2, "head_dim": 16, "rms_norm_eps": 1e-6}
    config = transformers.MuseGlimmerAssistantConfig(
        **sizes,
        num_attention_heads=4,
        num_key_value_heads=2,
        target_layer_ids=[0, 1],
        layer_types=["full_attention"] * 2,
        rope_parameters={"rope_type": "default", "rope_theta": 1000.0},
    )
    theirs = transformers.MuseGlimmerAssistantModel(config).eval()
    renamed = {"fc.weight": "encoder.fc.weight", "hidden_norm.weight": "encoder.output_norm_enc.weight"}
    theirs.load_state_dict({renamed.get(name, name): w for name, w in load_file(f"{folder}/model.safetensors").items()})
    block = target.get_input_embeddings()(torch.tensor([[TEXT[-1], *[MASK] * (BLOCK - 1)]]))
    expected = target.lm_head(theirs(block, torch.cat(states, 2)).last_hidden_state[0, 1:])

    llm = engine(tiny(), "block_diffusion", folder, backend=backend, dtype="float32", **CPU)
    for steps in (), (3, 290, 291):
        torch.testing.assert_close(slot_logits(llm, TEXT, steps), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("backend", "dtype", "tolerance"), [("numba", "float32", 1e-3), ("numba", "int8", 0.2), ("torch", "float32", 1e-3)]
)
@torch.no_grad()
def test_a_medusa_head_is_a_residual_layer_under_the_targets_head(tiny, tmp_path, backend, dtype, tolerance):
    folder, (target, states) = save_medusa(tmp_path, tiny()), transformers_states(tiny(), TEXT[:19])
    state, weights = states[-1][0, -1], load_file(f"{folder}/model.safetensors")
    rows = [state + torch.nn.functional.silu(weights[f"{head}.0.linear.weight"] @ state) for head in range(HEADS)]
    ours = slot_logits(engine(tiny(), "medusa", folder, backend=backend, dtype=dtype, **CPU), TEXT[:20], (4,))
    torch.testing.assert_close(ours, target.lm_head(torch.stack(rows)), atol=tolerance, rtol=0)


@pytest.mark.parametrize("kind", SAVERS)
@pytest.mark.parametrize("below", [(), ("ngram",)])
@pytest.mark.parametrize("tree", [{}, {"policy": "tree", "branching": [16, 4]}, {"policy": "threshold"}])
def test_the_text_is_plain_decodings(tiny, tmp_path, kind, below, tree):
    llm = engine(tiny(), kind, SAVERS[kind](tmp_path, tiny()), *below, tree=tree)
    plain, prompts = Cascade.from_config({"target": tiny()}), [[7], TEXT[:40], TEXT, (TEXT * 2)[:505]]
    for options in {}, {"temperature": 0.7, "seed": 3}, {"prediction": "abcabc"}:
        ours, theirs = (each.generate_batch(prompts, max_new_tokens=30, **options) for each in (llm, plain))
        assert [output.token_ids for output in ours] == [output.token_ids for output in theirs]
    turn = [*TEXT[:40], *llm.generate(TEXT[:40], max_new_tokens=20).token_ids, 1, 2]
    second = llm.generate(turn, max_new_tokens=60)
    assert second.token_ids == plain.generate(turn, max_new_tokens=60).token_ids
    assert second.stats.stages[1].passes
    assert second.stats.stages[1].accepted or tree.get("policy") != "tree"


def test_guesses_from_below_reach_the_target_past_the_last_slot(tiny, tmp_path):
    llm = engine(
        tiny(), "medusa", save_medusa(tmp_path, tiny()), {"type": "ngram", "tree": {"policy": "chain", "depth": 9}}
    )
    output = llm.generate([1, 2, 3], max_new_tokens=200, logit_bias={9: 100})
    assert output.stats.tokens_per_pass > HEADS + 1
    assert output.origins.count(2) > 150


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_target_layers": 36}, "trained for another target, not for .*num_hidden_layers 36, not 2"),
        (
            {"spec_cascade": {"version": 1, "target": "theirs", "fingerprint": "0"}},
            "trained for theirs, not for .*weights",
        ),
        ({"spec_cascade": {"version": 2}}, "spec_cascade.version"),
        ({"architectures": ["LlamaForCausalLM"]}, "not a block_diffusion drafter"),
        (
            {"dflash_config": {"mask_token_id": 1, "target_layer_ids": [0, 2]}},
            "target_layer_ids must ascend, from 0 to 1",
        ),
        ({"dflash_config": {"mask_token_id": 999, "target_layer_ids": [0, 1]}}, "mask_token_id must be below 257"),
        ({"block_size": None}, "block_size: is required"),
        ({"use_sliding_window": True, "max_window_layers": 0}, "sliding_attention"),
        ({"extra": {"selector": (4,)}}, "tensor selector.weight, which is not implemented"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_by_name(tiny, tmp_path, settings, message):
    with pytest.raises(CascadeError, match=message):
        engine(tiny(), "block_diffusion", save_dflash(tmp_path, tiny(), **settings))


def test_the_block_size_may_stand_in_dflash_config(tiny, tmp_path):
    layout = {"mask_token_id": 1, "target_layer_ids": [0, 1], "block_size": 3}
    assert (
        engine(
            tiny(), "block_diffusion", save_dflash(tmp_path, tiny(), block_size=None, dflash_config=layout)
        ).target.below.slots
        == 2
    )


def test_it_must_stand_directly_under_the_target(tiny, tmp_path):
    with pytest.raises(CascadeError, match="must be first"):
        engine(tiny(), "transformer", tiny(), {"type": "medusa", "model": save_medusa(tmp_path, tiny())})
    assert check_drafter({"type": "medusa", "model": str(tmp_path)}, tiny(), samples=20, max_new_tokens=4).passed
