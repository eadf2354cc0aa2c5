import pytest

from cascade import Cascade, CascadeError
from cascade.config import presets, read_config

CLEAN = "target: {model: m, dtype: float32}\ndrafters:\n  - type: ngram\nsampling:\n  temperature: 0.000001\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.replace("target", "Target").replace("float32", "FP32").encode(),
        CLEAN.replace("0.000001", "1e-6").encode(),
        f"---\n# mine\n{CLEAN}  top_k:\n".encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / "saved.yaml").write_bytes(content)
    assert read_config(tmp_path / "saved.yaml") == read_config(tmp_path / "clean.yaml")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "target: is required"),
        ("- a", "mapping"),
        ("target: m\ndrafter: []", "unknown key 'drafter'; did you mean 'drafters'"),
        ("target: m\ntarget: n", "line 2: key 'target' is given twice"),
        ("target: {model: m, dtype: flaot32}", "did you mean 'float32'"),
        ("target: m\nversion: 2", "version"),
        ("target: m\ndrafters: [{type: ngarm}]", "did you mean 'ngram'"),
        ("target: m\ndrafters: [{type: 'os:system'}]", "unknown drafter type"),
        ("target: m\ndrafters: [{type: transformer}]", r"drafters\[0\].model: is required"),
        ("target: m\ndrafters: [{type: ngram, tree: {depht: 1}}]", r"drafters\[0\].tree: .*did you mean 'depth'"),
        ("target: m\ndrafters: [{type: ngram, tree: {depth: 3}}]", "depth goes with policy chain or threshold"),
        ("target: m\ndrafters: [{type: ngram, tree: {policy: tree, branching: [9, 9, 9]}}]", "819 nodes"),
        ("target: m\ndrafters: [ngram, {type: transformer, model: m}]", "must be last"),
        ("target: !!python/object/apply:os.getcwd []", "line 1"),
        ("target: m\n\tdrafters: []", "line 2"),
        ("a: &a [1]\nb: [*a, *a]", "alias"),
        pytest.param("target: " + "[" * 5000, "nested more than", id="deep"),
        pytest.param("#" * 10**6, "at most 64 KiB", id="large"),
    ],
)
def test_a_bad_config_is_refused_by_name_before_any_model_is_sought(tmp_path, content, message):
    (tmp_path / "c.yaml").write_text(content)
    with pytest.raises(CascadeError, match=message):
        Cascade.from_config(tmp_path / "c.yaml")


def test_presets_are_valid_and_found_by_name():
    assert {name: len(read_config(name)[0].drafters) for name in presets()} == {"chat": 2, "small": 2, "paper": 2}
    with pytest.raises(CascadeError, match="did you mean 'chat'"):
        read_config("chatt")


def test_paths_are_relative_to_the_config(tiny, tmp_path):
    (tmp_path / "model").symlink_to(tiny())
    (tmp_path / "c.yaml").write_text("target: model")
    assert len(Cascade.from_config(tmp_path / "c.yaml").generate("Hi", max_new_tokens=2).token_ids) == 2
