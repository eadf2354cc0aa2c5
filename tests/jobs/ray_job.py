"""Run by test_ray.py: answers a file on two local workers, and kills one of them once it has begun."""

import os
import signal
import sys
from pathlib import Path

from cascade import answer_file

model, prompts, answers, marker = sys.argv[1:]


def die_once(ids, scores):
    with open(marker, "a") as pids:
        print(os.getpid(), file=pids)
    if ids.shape[1] == 12 and not Path(f"{marker}.died").exists():
        Path(f"{marker}.died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return scores


config = {"target": model, "drafters": ["ngram"]}
answer_file(config, prompts, answers, raw=True, workers=2, max_new_tokens=12, logits_processor=die_once)
