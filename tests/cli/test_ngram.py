import json

import pytest

from cascade import Cascade, CascadeError


def test_a_built_table_is_described_and_drafts(cascade, tiny, tmp_path):
    plain = Cascade.from_config({"target": tiny()})
    (tmp_path / "a.txt").write_text("abcabd" * 10)
    (tmp_path / "b.txt").write_text(plain.generate("a", max_new_tokens=100).text * 5, newline="")
    table = tmp_path / "t.ngram"
    assert cascade("ngram", "build", tmp_path / "a.txt", "--sample", 600, "-m", tiny(), "-o", table).status == 0
    facts = json.loads(cascade("ngram", "info", table, "--json").out)
    assert (facts["tokens"], facts["order"], facts["tokenizer"]) == (660, 3, tiny())

    assert cascade("ngram", "build", tmp_path / "b.txt", "-m", tiny(), "-o", table).status == 0
    drafter = {"type": "ngram", "table": str(table), "matching": False, "recall": False, "tree": {"policy": "tree"}}
    output = Cascade.from_config({"target": tiny(), "drafters": [drafter]}).generate("a", max_new_tokens=100)
    assert output.token_ids == plain.generate("a", max_new_tokens=100).token_ids
    assert output.stats.stages[1].accepted > 0
    with pytest.raises(CascadeError, match=r"t.ngram was built for the tokenizer of"):
        Cascade.from_config({"target": tiny(reverse=True), "drafters": [drafter]})


def test_a_sampled_table_is_built_once(tiny, tmp_path):
    config = {"target": tiny(), "drafters": [{"type": "ngram", "table": {"sample": tiny(), "tokens": 200}}]}
    Cascade.from_config(config)
    (path,) = (tmp_path / "cache").iterdir()
    written = path.stat().st_mtime_ns
    Cascade.from_config(config)
    assert path.stat().st_mtime_ns == written


def test_build_never_overwrites_its_input(cascade, tiny, tmp_path):
    (path := tmp_path / "a.txt").write_text("abc")
    assert cascade("ngram", "build", path, "-m", tiny(), "-o", path).status == 1
    assert "a.txt is not an n-gram table" in cascade("ngram", "info", path).err
    assert path.read_text() == "abc"
