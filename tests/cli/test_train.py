import json

import yaml


def test_the_command_trains_and_prints_a_config_that_works(cascade, tiny, tmp_path):
    answers = {"count": 4, "held_out": 2, "sampling": {"max_new_tokens": 8}}
    (tmp_path / "r.yaml").write_text(yaml.dump({"target": tiny(), "drafter": "medusa", "answers": answers, "steps": 5}))
    trained = cascade("train", "-c", tmp_path / "r.yaml", "--out", tmp_path / "my drafter")
    assert trained.status == 0
    assert "step 5: held-out loss" in trained.err
    (tmp_path / "c.yaml").write_text(f"target: {tiny()}\n{trained.out.partition('In a config: ')[2]}")
    stages = json.loads(cascade("generate", "-c", tmp_path / "c.yaml", "-n", 8, "--json", "hi").out)["stats"]["stages"]
    assert [stage["name"] for stage in stages] == [tiny(), str(tmp_path / "my drafter"), "ngram"]
    assert cascade("check", "-c", tmp_path / "c.yaml", "--samples", 20).status == 0
    again = cascade("train", "-c", tmp_path / "r.yaml", "--out", tmp_path / "my drafter", "--json")
    assert json.loads(again.out)["examinations"][-1]["step"] == 5


def test_an_unknown_recipe_names_the_nearest(cascade, tmp_path):
    failed = cascade("train", "-c", "block-difusion-quick", "--out", tmp_path / "out")
    assert failed.status == 1
    assert "block-diffusion-quick" in failed.err
    assert not (tmp_path / "out").exists()
