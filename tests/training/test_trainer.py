import json
from itertools import islice
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from cascade import Cascade, CascadeError
from cascade.config import presets
from cascade.requests.prompts import Prompter
from cascade.requests.steering import Steering
from cascade.workshop import Workshop
from drafters.training import answers, learner, run, trainer
from drafters.training.prompts import choose_prompts, own_prompts
from drafters.training.recipe import AnswerOptions, read_recipe
from drafters.training.trainer import train

SAMPLING = {"max_new_tokens": 24, "suppress_tokens": list(range(16, 257))}  # few tokens are soon learned


@pytest.fixture(scope="module")
def target(tiny):
    return tiny(num_hidden_layers=1, hidden_size=24, tie_word_embeddings=False)


@pytest.fixture
def recipe(target, tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(f"prompt {index * 37}" for index in range(76)))
    sources = {"prompts": tmp_path / "prompts.txt", "raw": True, "held_out": 12, "sampling": SAMPLING}
    return {"target": target, "drafter": "block_diffusion", "answers": sources, "steps": 10, "anchors": 8}


def prompter(target):
    return Prompter(Workshop(target, Path(), None, False).target)


@pytest.mark.parametrize(
    "design",
    [
        {"type": "block_diffusion", "layers": 2, "slots": 3},
        {"type": "block_diffusion", "vocabulary": 8},
        {"type": "medusa", "vocabulary": 12},
        {"type": "transformer"},
    ],
    ids=str,
)
def test_a_drafter_learns_and_then_drafts_just_as_it_was_examined(tiny, target, recipe, tmp_path, monkeypatch, design):
    # The examination is of the network alone, which does not know the bans.
    monkeypatch.setattr(Steering, "foresee", lambda _, logits, count, path: logits.top(count))
    if design["type"] == "transformer":
        design = design | {"model": tiny(num_hidden_layers=1, hidden_size=24, tie_word_embeddings=False, error=0.3)}
    found = train(
        recipe | {"drafter": design, "steps": 120, "learning_rate": 0.01, "loss": {"soft": 0.1}}, tmp_path / "out"
    )
    assert found[-1].loss < found[0].loss
    assert found[-1].tokens_per_pass > 1.1 * found[0].tokens_per_pass

    chain = {"policy": "chain", "depth": design.get("slots", 4)}
    drafter = {"type": design["type"], "model": tmp_path / "out", "dtype": "float32", "tree": chain}
    llm, plain = (Cascade.from_config({"target": target, "drafters": each}) for each in ([drafter], []))
    held_out = choose_prompts(AnswerOptions.parse(recipe["answers"]), Path(), llm.prompter, repeat=False)[:12]
    ours, theirs = (each.generate_batch(held_out, **SAMPLING) for each in (llm, plain))
    assert [output.token_ids for output in ours] == [output.token_ids for output in theirs]
    tokens, passes = (sum(getattr(output.stats, key) for output in ours) for key in ("new_tokens", "target_passes"))
    assert tokens / passes == pytest.approx(found[-1].tokens_per_pass, rel=0.05)  # training keeps states in bfloat16

    assert {"config.json", "model.safetensors", "training.json", "loss.png"} <= {
        p.name for p in (tmp_path / "out").iterdir()
    }
    assert not (tmp_path / "out" / run.CHECKPOINT).exists()
    if design["type"] == "transformer":
        assert not any(AutoModelForCausalLM.from_pretrained(tmp_path / "out", output_loading_info=True)[1].values())


def test_block_diffusion_is_written_in_dflashs_layout_and_tied_to_its_target(tiny, recipe, tmp_path):
    train(recipe, out := tmp_path / "out")
    config, names = json.loads((out / "config.json").read_text()), set(load_file(out / "model.safetensors"))
    assert (config["architectures"], config["model_type"], config["block_size"]) == (["DFlashDraftModel"], "qwen3", 5)
    assert set(config["dflash_config"]) == {"mask_token_id", "target_layer_ids"}
    assert {name for name in names if not name.startswith("layers.0.")} == {
        "fc.weight",
        "hidden_norm.weight",
        "norm.weight",
    }
    fine_tune = tiny(num_hidden_layers=1, hidden_size=24, tie_word_embeddings=False, error=0.01)
    with pytest.raises(CascadeError, match=f"was trained for {recipe['target']}, not for {fine_tune}"):
        Cascade.from_config({"target": fine_tune, "drafters": [{"type": "block_diffusion", "model": out}]})


def weights_equal(first, second):
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (first, second))
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


def test_a_killed_run_resumes_to_the_same_weights(recipe, tmp_path, monkeypatch):
    recipe |= {"device": "cpu"}
    whole, steps, step = train(recipe, tmp_path / "whole"), [], learner.Learner.step

    def dying(self, number, *rest):
        steps.append(number)
        if len(steps) == 7:
            raise KeyboardInterrupt
        return step(self, number, *rest)

    monkeypatch.setattr(learner.Learner, "step", dying)
    monkeypatch.setattr(run.Run, "save_is_due", property(lambda self: self.step % 4 == 0))
    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path / "killed")
    monkeypatch.setattr(answers.Author, "answer", None)  # the answers are there already
    with pytest.raises(CascadeError, match="a run of another recipe"):
        train(recipe | {"seed": 1}, tmp_path / "killed")
    assert train(recipe, tmp_path / "killed") == whole == train(recipe, tmp_path / "killed")
    assert steps == [*range(7), *range(4, 10)]
    assert weights_equal(tmp_path / "whole", tmp_path / "killed")


def test_states_that_are_too_large_to_keep_are_worked_out_again(recipe, tmp_path, monkeypatch):
    recipe |= {"device": "cpu"}
    train(recipe, tmp_path / "kept")
    monkeypatch.setattr(trainer, "SHARD_BYTES", 0)
    train(recipe, tmp_path / "not")
    sizes = [next((tmp_path / name / "answers").glob("*.safetensors")).stat().st_size for name in ("kept", "not")]
    assert sizes[1] < sizes[0]
    assert weights_equal(tmp_path / "kept", tmp_path / "not")


def test_a_folder_that_holds_a_model_is_left_alone(target, recipe):
    before = {path: path.read_bytes() for path in Path(target).iterdir()}
    with pytest.raises(CascadeError, match="holds another model"):
        train(recipe, target)
    assert {path: path.read_bytes() for path in before} == before


def test_two_runs_cannot_share_a_folder(recipe, tmp_path):
    with run.claim(tmp_path / "out"), pytest.raises(CascadeError, match="another run is writing"):
        train(recipe, tmp_path / "out")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"drafter": {"type": "medusa", "layers": 2}}, "layers does not go with type medusa"),
        ({"drafter": "transformer"}, "needs a model"),
        ({"drafter": {"type": "block_diffusion", "target_layers": [5]}}, "has layers 0 to 0"),
        ({"loss": {"positional": 0, "first_error": 0, "chain": 0}}, "must be above 0"),
        ({"answers": {"prompts": "missing.txt"}}, "cannot read missing.txt"),
        ({"answers": {"count": 2, "held_out": 1, "sampling": {"logit_bias": {256: 99}}}}, "ends its answers at once"),
        ({"answers": {"sampling": {"max_new_tokens": 0}}}, "must be 2 or more"),
        ({"step": 5}, "unknown key 'step'.*steps"),
    ],
)
def test_a_bad_recipe_is_refused_by_name(recipe, tmp_path, change, message):
    with pytest.raises(CascadeError, match=message):
        train(recipe | change, tmp_path / "out")


def test_held_out_prompts_are_never_trained_on(target, tmp_path):
    (tmp_path / "prompts.txt").write_text("a\nb\nc\na\nb\nc\nd\n")
    options = AnswerOptions(prompts="prompts.txt", held_out=2, count=9)
    once, repeated = (choose_prompts(options, tmp_path, prompter(target), repeat) for repeat in (False, True))
    assert (len(once), len(repeated)) == (4, 11)
    assert not any(prompt in repeated[2:] for prompt in repeated[:2])


def test_text_is_cut_into_openings(target, tmp_path):
    (tmp_path / "book.txt").write_text(text := "".join(f"{index:04} " for index in range(40)))
    found = choose_prompts(AnswerOptions(text="book.txt", held_out=1), tmp_path, asker := prompter(target), False)
    assert sorted(map(asker.tokenizer.decode, found)) == sorted(text[start : start + 64] for start in range(0, 200, 64))


def test_the_projects_prompts_and_recipes_are_whole():
    prompts = list(islice(own_prompts(), 5000))
    assert len(set(prompts)) == 5000
    assert not any("{" in prompt for prompt in prompts)
    assert {read_recipe(name)[0].drafter.type for name in presets("train")} == {
        "block_diffusion",
        "medusa",
        "transformer",
    }
