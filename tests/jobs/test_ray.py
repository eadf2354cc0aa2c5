import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cascade import answer_file

# A starting Ray listens on every interface and asks cloud metadata addresses where it is. Give it loopback alone.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def can_isolate():
    return shutil.which("unshare") and not subprocess.run([*ISOLATED, "true"], capture_output=True).returncode


@pytest.mark.skipif(not can_isolate() or os.cpu_count() < 2, reason="needs two CPUs and a network namespace")
def test_a_job_that_loses_a_worker_still_writes_every_row_once(tiny, tmp_path):
    prompts, answers, alone, marker = (tmp_path / name for name in ("in.jsonl", "ray.jsonl", "alone.jsonl", "pids"))
    prompts.write_text("\n".join([*(json.dumps({"id": [n], "prompt": str(n)}) for n in range(40)), "{broken"]))
    script = Path(__file__).with_name("ray_job.py")
    command = [*ISOLATED, sys.executable, script, tiny(), prompts, answers, marker]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr[-3000:]
    answer_file({"target": tiny()}, prompts, alone, raw=True, max_new_tokens=12)
    assert answers.read_text() == alone.read_text()
    assert Path(f"{marker}.died").exists()
    assert len(set(marker.read_text().split())) >= 2
