"""Searches for the fastest config by successive halving, and confirms it on prompts that the search never saw."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import yaml

from cascade.config import Config, ModelConfig
from cascade.engine import Cascade
from cascade.errors import CascadeError
from cascade.lab.arms import PLAIN, PromptSource, label, prompt_rows, unique, with_drafters
from cascade.lab.compare import TOKENS
from cascade.lab.figures import Figures, figures
from cascade.lab.trials import Trial, run_trial, speed, warm_up
from cascade.plugins import open_config
from cascade.progress import Advance, progress_bar
from cascade.requests.options import CALLBACKS
from cascade.safety import write_text

SEARCH_SHARE = 0.65  # of the time
HELD_OUT = 3  # one prompt in this many
MOST_MODELS = 6
Drafters = list[dict[str, Any]]


@dataclass(frozen=True)
class Tuning:
    config: dict[str, Any]
    name: str
    searched: dict[str, float]  # tokens a second, each over the prompts that it stayed in for
    confirmed: Figures  # the search's winner against plain decoding, on the other prompts
    verdict: str

    def write(self, path: str | os.PathLike[str]) -> None:
        write_text(Path(path), yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True))


def candidates(sizes: Mapping[str, int]) -> list[Drafters]:
    """The likeliest winners first, in case the time runs out."""
    ngram: dict[str, Any] = {"type": "ngram"}
    models: Drafters = [{"type": "transformer", "model": name} for name in sorted(sizes, key=sizes.__getitem__)]
    return [
        *([model, ngram] for model in models),
        [ngram],
        *([model] for model in models),
        *([larger, smaller, ngram] for smaller, larger in combinations(models, 2)),
        *([model | {"tree": {"policy": "chain", "depth": 4}}, ngram] for model in models),
    ]


def tune(
    target: str | Mapping[str, Any],
    drafters: Sequence[str] = (),
    prompts: PromptSource = None,
    *,
    seconds: float = 300,
    raw: bool = False,
    progress: bool = False,
    **options: Any,
) -> Tuning:
    """`drafters` are candidate models; an n-gram is always tried. `seconds` starts once the models are loaded."""
    rows = prompt_rows(prompts)
    if len(rows) < 2 or len(drafters) > MOST_MODELS or not seconds > 0:
        raise CascadeError(f"tuning needs two or more prompts, some seconds, and at most {MOST_MODELS} drafters")
    base, workshop = open_config({"target": target, "sampling": options}, progress)
    plain = Cascade(base, workshop)
    sizes = {_portable(name): workshop.load(ModelConfig.parse(_portable(name))).info.weight_bytes for name in drafters}
    setups: dict[str, Drafters] = {}
    for setup in candidates(sizes):
        name = " + ".join(map(label, with_drafters(base, setup).drafters)) + " (chain)" * ("tree" in setup[0])
        setups[unique(name, setups)] = setup
    engines = {name: Cascade(with_drafters(base, setup, auto_copy=True), workshop) for name, setup in setups.items()}
    jobs = list(zip((row.category for row in rows), plain.prompter.encode_rows(rows, raw), strict=True))
    held_out, search = jobs[1::HELD_OUT], [job for index, job in enumerate(jobs) if index % HELD_OUT != 1]

    with progress_bar("Tuning", math.ceil(seconds), progress) as advance:
        clock = _Runner({"max_new_tokens": TOKENS} | base.sampling.given(), seconds, advance)
        best, searched = clock.search(engines, search)
        ours, theirs = clock.confirm(engines[best], plain, held_out)
    confirmed = figures(ours, theirs, None)
    low, high = confirmed.speedup_interval
    verdict = f"{best} won the search, and was {confirmed.speedup:.2f}x ({low:.2f} to {high:.2f}) plain decoding"
    verdict += f" on {len(ours)} other prompt{'s' * (len(ours) > 1)}" + (
        "." if confirmed.speedup > 1 else ", so plain decoding it is."
    )
    best = best if confirmed.speedup > 1 else PLAIN
    return Tuning(_as_data(base, setups.get(best, [])), best, searched, confirmed, verdict)


class _Runner:
    """Spends the time. It stops between turns, and always finishes one."""

    def __init__(self, options: dict[str, Any], seconds: float, advance: Advance) -> None:
        self._options, self._seconds, self._advance = options, seconds, advance
        self._start = self._reported = time.perf_counter()
        self._warm: set[Cascade] = set()

    def search(
        self, engines: dict[str, Cascade], jobs: Sequence[tuple[str, list[int]]]
    ) -> tuple[str, dict[str, float]]:
        trials: dict[str, list[Trial]] = {name: [] for name in engines}
        alive, rungs = list(engines), max(math.ceil(math.log2(len(engines))), 1)
        with suppress(KeyboardInterrupt):
            for index, job in enumerate(jobs):
                turn: dict[str, Trial] = {}
                for name in alive:
                    if (index or turn) and self._spent() > SEARCH_SHARE:
                        break
                    turn[name] = self._run(engines[name], index, job)
                if index and len(turn) < len(alive):  # arms are ranked on the same prompts, or not at all
                    break
                for name, trial in turn.items():
                    trials[name].append(trial)
                rung = int(rungs * max(self._spent() / SEARCH_SHARE, (index + 1) / len(jobs)))
                alive = sorted(turn, key=lambda name: -speed(trials[name]))[: max(math.ceil(len(engines) / 2**rung), 2)]
        return alive[0], {name: speed(done) for name, done in trials.items() if done}

    def confirm(
        self, ours: Cascade, plain: Cascade, jobs: Sequence[tuple[str, list[int]]]
    ) -> tuple[list[Trial], list[Trial]]:
        pairs: list[tuple[Trial, Trial]] = []
        with suppress(KeyboardInterrupt):
            for index, job in enumerate(jobs):
                before = self._spent()
                pairs.append((self._run(ours, index, job), self._run(plain, index, job)))
                if 2 * self._spent() - before > 1:
                    break
        if not pairs:
            raise CascadeError("interrupted before the winner was confirmed")
        return [trial for trial, _ in pairs], [trial for _, trial in pairs]

    def _run(self, llm: Cascade, seed: int, job: tuple[str, list[int]]) -> Trial:
        if llm not in self._warm:
            warm_up(llm, self._options)
            self._warm.add(llm)
        trial, before = run_trial(llm, *job, {"seed": seed} | self._options), self._reported
        self._reported = time.perf_counter()
        self._advance(self._reported - before)
        return trial

    def _spent(self) -> float:
        return (time.perf_counter() - self._start) / self._seconds


def _portable(name: str) -> str:
    """The config may be written anywhere, so a folder gets its whole path."""
    return str(Path(name).expanduser().resolve()) if Path(name).expanduser().is_dir() else name


def _as_data(base: Config, drafters: Drafters) -> dict[str, Any]:
    target = base.target.model_dump(exclude_defaults=True) | {"model": _portable(base.target.model)}
    sampling = base.sampling.model_dump(mode="json", exclude_unset=True, exclude={"max_new_tokens", *CALLBACKS})
    data = {"version": base.version, "target": target if len(target) > 1 else target["model"], "drafters": drafters}
    return data | ({"sampling": sampling} if sampling else {})
