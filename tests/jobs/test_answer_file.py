import json

import numpy as np
import pytest

from cascade import Cascade, CascadeError, answer_file

OPTIONS = {"max_new_tokens": 12, "temperature": 1, "seed": 1}
LINES = [json.dumps({"id": f"p{n}", "prompt": "ab" * (20 - n)}) for n in range(20)]


@pytest.fixture
def job(tiny, tmp_path):
    (tmp_path / "in.jsonl").write_text(
        "\n".join([*LINES[:3], "{broken", json.dumps({"prompt": "x" * 600}), *LINES[3:]])
    )
    return {"target": tiny(), "drafters": ["ngram"]}, tmp_path / "in.jsonl", tmp_path / "out.jsonl"


def test_order_and_ids_are_kept_and_a_bad_row_fails_alone(job):
    summary, llm = answer_file(*job, raw=True, **OPTIONS), Cascade.from_config(job[0])
    rows = [json.loads(line) for line in job[2].read_text().splitlines()]
    assert (summary.answered, summary.failed) == (20, 2)
    assert [row["error"][:7] for row in rows[3:5]] == ["line 4:", "line 5:"]
    for row, given in zip(rows[:3] + rows[5:], map(json.loads, LINES), strict=True):
        assert (row["id"], row["token_ids"]) == (given["id"], llm.generate(given["prompt"], **OPTIONS).token_ids)
    assert {path.name for path in job[2].parent.iterdir()} == {"in.jsonl", "out.jsonl"}


def test_a_run_killed_at_any_byte_resumes_to_the_same_file(job):
    answer_file(*job, **OPTIONS)
    whole = job[2].read_bytes()
    for size in 0, 3, whole.index(b"\n"), len(whole), *np.random.default_rng(0).integers(len(whole), size=4):
        job[2].write_bytes(whole[:size])
        assert answer_file(*job, **OPTIONS).resumed == whole[:size].count(b"\n")
        assert job[2].read_bytes() == whole


def test_another_jobs_file_is_left_alone(job):
    answer_file(*job, **OPTIONS)
    for content in job[2].read_bytes(), b"my notes":
        job[2].write_bytes(content)
        with pytest.raises(CascadeError, match="does not answer these prompts"):
            answer_file(*job, **OPTIONS | {"seed": 2})
        assert job[2].read_bytes() == content
