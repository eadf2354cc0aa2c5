import csv
import io
import json
from html.parser import HTMLParser

import pytest
import yaml

from cascade import Cascade
from cascade.lab import compare

HOSTILE = "=1+1 <script>alert(1)</script> \x1b[2J [bold]$x^$"


@pytest.fixture
def prompts(tmp_path):
    rows = [
        {"prompt": HOSTILE, "category": HOSTILE},
        {"messages": [{"role": "user", "content": "Hi"}]},
        {"prompt": "c"},
    ]
    (tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path / "p.jsonl"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert all(value.startswith("#") for key, value in attributes if key.endswith(("href", "src")))

    def handle_data(self, data):
        self.text += data


def test_compare_derives_its_arms_and_keeps_hostile_text_as_text(cascade, config, prompts, tmp_path):
    report, sheet = tmp_path / "r.html", tmp_path / "r.csv"
    run = cascade("compare", "-c", config, "-p", prompts, "-n", 24, "--report", report, "--csv", sheet, "--json")
    arms = json.loads(run.out)["arms"]
    assert [arm["name"].split()[-1] for arm in arms] == ["plain", "alone", "alone", "chain", "tree", "cascade"]
    assert all(arm["tokens_per_second"] > 0 and arm["same_text"] == 3 and len(arm["categories"]) == 2 for arm in arms)
    assert (arms[0]["speedup"], arms[0]["tokens_per_pass"], len(arms[3]["acceptance_by_depth"])) == (1, 1, 4)

    rows = list(csv.DictReader(io.StringIO(sheet.read_text())))
    assert len(rows) == 18
    assert rows[1]["category"].startswith("'=1+1")
    page = Page(report.read_text())
    assert (page.tags.count("svg"), page.tags.count("script")) == (4, 0)
    assert "<script>alert(1)</script> \\x1b" in page.text

    shown = cascade("compare", "-c", config, "-p", prompts, "-n", 4, "--arm", "cascade").out
    assert "[bold]" in shown
    assert " won, at " in shown.splitlines()[-1]
    assert "\x1b" not in shown + sheet.read_text() + report.read_text()


def test_several_configs_share_their_weights(cascade, config, tiny, tmp_path, monkeypatch):
    (other := tmp_path / "other.yaml").write_text(yaml.dump({"target": tiny(), "drafters": ["ngram"]}))
    seen, run_trial = set(), compare.run_trial
    monkeypatch.setattr(compare, "run_trial", lambda llm, *rest: seen.add(llm) or run_trial(llm, *rest))
    run = cascade("compare", "-c", config, "-c", other, "--per-category", 1, "-n", 4, "--json")
    assert [arm["name"] for arm in json.loads(run.out)["arms"]] == ["plain", "c", "other"]
    assert (len({llm.target for llm in seen}), len({id(llm.target.model) for llm in seen})) == (3, 1)


def test_ctrl_c_reports_what_has_finished(cascade, config, prompts, monkeypatch):
    count, run_trial = iter(range(99)), compare.run_trial

    def interrupted(*arguments):
        if next(count) == 14:
            raise KeyboardInterrupt
        return run_trial(*arguments)

    monkeypatch.setattr(compare, "run_trial", interrupted)
    run = cascade("compare", "-c", config, "-p", prompts, "-n", 4, "--json")
    result = json.loads(run.out)
    assert (run.status, result["interrupted"], {arm["prompts"] for arm in result["arms"]}) == (130, True, {2})


def test_outputs_are_checked_before_the_run(cascade, config, prompts):
    assert "also an input" in cascade("compare", "-c", config, "-p", prompts, "--csv", prompts).err
    assert "cannot write" in cascade("compare", "-c", config, "--report", prompts.parent / "no" / "r.html").err


def test_tune_writes_a_config_that_loads(cascade, tiny, tmp_path):
    out = tmp_path / "best.yaml"
    run = cascade("tune", "--target", tiny(), "-d", tiny(error=0.05), "--seconds", 20, "-n", 12, "-t", 0.5, "-o", out)
    assert (run.status, run.out.count("tok/s")) == (0, 4)
    assert "on 3 other prompts" in run.out
    assert Cascade.from_config(out).config.sampling.given() == {"temperature": 0.5}


def test_check_passes_a_sound_config(cascade, config):
    run = cascade("check", "-c", config, "--samples", 60)
    assert (run.status, [line[:2] for line in run.out.splitlines()]) == (0, ["ok"] * 6)


def test_trace_colours_the_same_text(cascade, config, tiny):
    config.write_text(
        yaml.dump(
            {"target": tiny(), "drafters": [{"type": "transformer", "model": tiny(), "tree": {"policy": "chain"}}]}
        )
    )
    assert "\x1b[36m" in cascade("generate", "-c", config, "Hi", "-n", 20, "--trace").out


def test_chat_keeps_the_conversation(cascade, config, monkeypatch):
    lengths, stream_chat = [], Cascade.stream_chat
    monkeypatch.setattr(
        Cascade, "stream_chat", lambda self, m, **o: lengths.append(len(m)) or stream_chat(self, m, **o)
    )
    monkeypatch.setattr("sys.stdin", io.StringIO(f"Hi\n\nMore\n{'x' * 600}\n/clear\nAgain\n"))
    run = cascade("chat", "-c", config, "-n", 5, "--system", "Be brief")
    assert (run.status, lengths, run.err.count("tok/s"), run.err.count("error: the prompt has")) == (
        0,
        [2, 4, 6, 2],
        3,
        1,
    )
