import json
import subprocess
import sys

import pytest

from cascade import Cascade
from cascade.safety import printable


def test_text_goes_to_stdout_and_statistics_to_stderr(cascade, config):
    run = cascade("generate", "-c", config, "Hi", "-n", 20, "-t", 1, "--seed", 1)
    expected = Cascade.from_config(config).chat(
        [{"role": "user", "content": "Hi"}], max_new_tokens=20, temperature=1, seed=1
    )
    assert (run.status, run.out) == (0, expected.text + "\n")
    backend = expected.stats.stages[0].backend
    assert all(part in run.err.splitlines()[-1] for part in ("tok/s", "tokens a target pass", backend, "ngram: "))


def test_raw_json_from_standard_input(config):
    command = [sys.executable, "-m", "cascade", "generate", "-c", config, "-", "--raw", "--json", "-n", "5"]
    result = json.loads(subprocess.run(command, input=b"\xef\xbb\xbfa\r\nb", capture_output=True, check=True).stdout)
    assert result["token_ids"] == Cascade.from_config(config).generate("a\nb", max_new_tokens=5).token_ids
    assert (result["finish_reason"], len(result["stats"]["stages"])) == ("length", 3)


@pytest.mark.parametrize(
    ("arguments", "message"), [(["-c", "nope.yaml"], "nope.yaml"), (["--top-p", 2], "top_p"), (["-n", -1], "max_new")]
)
def test_a_mistake_gets_one_line_and_a_failure(cascade, arguments, message):
    run = cascade("generate", "Hi", *arguments)
    assert (run.status, run.out, len(run.err.splitlines())) == (1, "", 1)
    assert message in run.err


def test_a_terminal_gets_control_characters_as_text():
    assert printable("a\x1b[2J\x9b\r\n\té") == "a\\x1b[2J\\x9b\\x0d\n\té"
