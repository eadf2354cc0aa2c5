import json
import shutil
from pathlib import Path

import pytest
import torch

from cascade import Cascade, CascadeError


@pytest.fixture
def folder(tiny, tmp_path):
    return Path(shutil.copytree(tiny(), tmp_path / "model"))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def tokens(target, **options):
    return Cascade.from_config({"target": target}).generate("Hi", max_new_tokens=12, **options).token_ids


def test_shards_load_like_one_file(tiny):
    assert len(list(Path(tiny(shard="30KB")).glob("*.safetensors"))) > 2
    assert tokens(tiny(shard="30KB")) == tokens(tiny())


def test_the_target_keeps_its_precision_and_a_drafter_takes_int8(tiny):
    folder = tiny(dtype=torch.bfloat16)
    config = {"target": {"model": folder, "device": "cpu"}}
    llm = Cascade.from_config(config | {"drafters": [{"type": "transformer", "model": folder, "device": "cpu"}]})
    assert [stage.dtype for stage in llm.generate("Hi", max_new_tokens=1).stats.stages] == ["bfloat16", "int8"]


def test_the_models_generation_config_gives_defaults(tiny, folder):
    edit(folder / "generation_config.json", do_sample=True, temperature=0.9, top_k=5)
    assert tokens(folder, seed=1) == tokens(tiny(), temperature=0.9, top_k=5, seed=1) != tokens(tiny())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, "rope_type 'dynamic'"),
        ({"hidden_act": "mish"}, "hidden_act 'mish'"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ({"model_type": "mamba"}, "mamba"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}}, "cannot read config.json"),
        ({"num_hidden_layers": 3}, "no tensor layers.2"),
        ({"intermediate_size": 80}, r"has shape \(75, 48\), but config.json implies \(80, 48\)"),
        ({"tie_word_embeddings": False}, "no tensor lm_head.weight"),
    ],
)
def test_a_config_feature_is_never_ignored(folder, changes, message):
    edit(folder / "config.json", **changes)
    with pytest.raises(CascadeError, match=message):
        tokens({"model": folder, "backend": "numba"})


def test_what_the_kernels_lack_runs_through_transformers(folder):
    usual = tokens(folder)
    edit(folder / "config.json", hidden_act="tanh")
    assert tokens(folder) == tokens({"model": folder, "backend": "transformers"}) != usual
    edit(folder / "config.json", num_hidden_layers=3)
    with pytest.raises(CascadeError, match="no tensor"):
        tokens(folder)


@pytest.mark.parametrize(
    ("name", "missing", "cut"),
    [
        ("config.json", "no config.json", "cannot read config.json"),
        ("model.safetensors", "only safetensors", "cannot read model.safetensors"),
        ("tokenizer.json", "no tokenizer files", "cannot read the tokenizer"),
    ],
)
def test_a_damaged_or_missing_file_is_named(folder, name, missing, cut):
    (folder / name).write_bytes((folder / name).read_bytes()[:-100])
    with pytest.raises(CascadeError, match=cut):
        tokens(folder)
    (folder / name).unlink()
    with pytest.raises(CascadeError, match=missing):
        tokens(folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "/no/such/folder"}, "neither a folder nor a model"),
        ({"device": "abacus"}, "cannot use device 'abacus'"),
        ({"device": "cuda:99"}, "cannot use device 'cuda:99'"),
        ({"backend": "triton", "device": "cpu"}, "backend triton needs"),
    ],
)
def test_an_impossible_model_is_refused(tiny, options, message):
    with pytest.raises(CascadeError, match=message):
        tokens({"model": tiny()} | options)
