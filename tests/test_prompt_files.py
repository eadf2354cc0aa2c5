import gzip

import pytest

from cascade import CascadeError
from cascade.prompt_files import read_prompts

CLEAN = '{"prompt": "a", "category": "x"}\n{"messages": [{"role": "user", "content": "é"}]}\n'


def read(path, content):
    path.write_bytes(content)
    return [(row.id, row.category, row.prompt) for row in read_prompts(path)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.jsonl", CLEAN.encode("utf-8-sig")),
        ("P.JSONL", CLEAN.replace("\n", " \r\n\r\n").encode()),
        ("p.txt", CLEAN.replace('"prompt"', '"Prompt"').replace('"x"', '"X"').strip().encode()),
        ("p.jsonl.gz", gzip.compress(CLEAN.encode(), mtime=0)),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, content):
    assert read(tmp_path / name, content) == read(tmp_path / "clean.jsonl", CLEAN.encode())


def test_text_and_the_benchmarks_own_formats(tmp_path):
    assert read(tmp_path / "p.txt", b"one\r\n\r\ntwo") == [(0, "all", "one"), (1, "all", "two")]
    spec_bench = b'{"question_id": 8, "category": "writing", "turns": ["a", "b"]}'
    human_eval = b'{"task_id": "T/0", "prompt": "def f():", "entry_point": "f"}'
    assert read(tmp_path / "p.jsonl", spec_bench + b"\n" + human_eval) == [
        (8, "mt_bench", "a"),
        ("T/0", "code", "def f():"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"prompt": "a"}\n\n{"prompt": ', "line 3: not one whole JSON"),
        (b'{"prompt": "a"}\n{"text": "b"}', "line 2: needs a string under prompt"),
        pytest.param(b"[" * 10**5, "line 1", id="deep"),
        (b"\n", "no prompts"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_line_is_named_by_number(tmp_path, content, message):
    with pytest.raises(CascadeError, match=message):
        read(tmp_path / "p.jsonl", content)
