"""Compares setups on the user's own prompts and machine."""

import csv
import io
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from cascade.config import Config, ConfigSource
from cascade.errors import CascadeError
from cascade.lab.arms import Arm, PromptSource, build_arms, prompt_rows
from cascade.lab.figures import Figures, figures
from cascade.lab.trials import Trial, run_trial, warm_up
from cascade.progress import progress_bar
from cascade.prompt_files import PromptRow
from cascade.requests.options import SamplingConfig
from cascade.results import short_name
from cascade.safety import cell, write_text

VERSION = 1  # of the JSON and the CSV
TOKENS = 64  # in an answer, unless the call or the config says otherwise
OVERALL = "(overall)"


@dataclass(frozen=True)
class ArmResult:
    name: str
    overall: Figures
    categories: dict[str, Figures]
    trials: list[Trial] = field(repr=False)
    tokenizer: Any = field(repr=False)

    @property
    def tokens_per_second(self) -> float:
        return self.overall.tokens_per_second


@dataclass(frozen=True)
class Comparison:
    arms: list[ArmResult]  # speed-ups are over the first, which is plain decoding
    prompts: list[PromptRow] = field(repr=False)  # those that every arm finished
    interrupted: bool

    @property
    def winner(self) -> ArmResult:
        return max(self.arms, key=lambda arm: arm.tokens_per_second)

    @property
    def verdict(self) -> str:
        """Which arm won, and why."""
        ranked = sorted(self.arms, key=lambda arm: -arm.tokens_per_second)
        best, plain = ranked[0], self.arms[0]
        if not best.tokens_per_second:
            return "No answer had more than one token, so there is no speed to compare."
        if best is plain:
            sentence = f"Plain decoding won, at {best.tokens_per_second:.1f} tok/s: drafting cost more than it saved."
            sentence += f" The nearest, {ranked[1].name}, {_reason(ranked[1], plain)}." if len(ranked) > 1 else ""
        else:
            low, high = best.overall.speedup_interval
            sentence = (
                f"{best.name} won, at {best.tokens_per_second:.1f} tok/s and {best.overall.speedup:.2f}x plain "
                f"({low:.2f} to {high:.2f}): it {_reason(best, plain)}."
            )
        if len(ranked) > 1 and figures(best.trials, ranked[1].trials, None).speedup_interval[0] <= 1:
            sentence += f" Its lead over {ranked[1].name} is within the noise."
        if changed := [arm.name for arm in self.arms if arm.overall.same_text not in (None, arm.overall.prompts)]:
            sentence += f" The text of {', '.join(changed)} was not plain's: see `cascade check`."
        return sentence

    def as_dict(self) -> dict[str, Any]:
        arms = [
            {"name": arm.name, **asdict(arm.overall), "categories": {k: asdict(v) for k, v in arm.categories.items()}}
            for arm in self.arms
        ]
        facts = {"winner": self.winner.name, "verdict": self.verdict, "interrupted": self.interrupted}
        return {"version": VERSION, "arms": arms, **facts}

    def as_csv(self) -> str:
        rows = [
            {"version": VERSION, "arm": cell(arm.name), "category": cell(category), **_flat(values)}
            for arm in self.arms
            for category, values in {OVERALL: arm.overall, **arm.categories}.items()
        ]
        writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue()

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """One HTML file that needs no network."""
        from cascade.lab.report import render  # matplotlib is slow to import

        write_text(Path(path), render(self))


def compare(
    config: ConfigSource | Config | Sequence[ConfigSource | Config],
    prompts: PromptSource = None,
    *,
    arms: Sequence[str] = (),
    per_category: int | None = None,
    raw: bool = False,
    progress: bool = False,
    **options: Any,
) -> Comparison:
    """Time the arms that one config implies, or several configs. Ctrl-C returns what has finished."""
    given, rows = SamplingConfig.parse(options).given(), prompt_rows(prompts, per_category)
    sources: Sequence[Any] = config if isinstance(config, list | tuple) else [config]
    if given.get("max_new_tokens", TOKENS) < 2 or not sources:
        raise CascadeError("comparing needs a config, and max_new_tokens of at least 2")
    return race(build_arms(sources, arms, progress), rows, given, raw, progress)


def race(
    arms: Sequence[Arm], rows: Sequence[PromptRow], options: dict[str, Any], raw: bool, progress: bool
) -> Comparison:
    encoded = {arm.name: arm.llm.prompter.encode_rows(rows, raw) for arm in arms}
    settings = {arm.name: {"max_new_tokens": TOKENS} | arm.llm.config.sampling.given() | options for arm in arms}
    finished: list[dict[str, Trial]] = []
    with suppress(KeyboardInterrupt), progress_bar("Comparing", len(arms) * (len(rows) + 1), progress) as advance:
        for arm in arms:
            warm_up(arm.llm, settings[arm.name])
            advance(1)
        for index, row in enumerate(rows):
            turn = {}
            for arm in (*arms[index % len(arms) :], *arms[: index % len(arms)]):
                seeded = {"seed": index} | settings[arm.name]
                turn[arm.name] = run_trial(arm.llm, row.category, encoded[arm.name][index], seeded)
                advance(1)
            finished.append(turn)
    if not finished:
        raise CascadeError("interrupted before every arm had answered one prompt")

    def result(arm: Arm) -> ArmResult:
        exact = not arm.llm.options(settings[arm.name]).sampling().draws

        def over(category: str | None) -> Figures:
            turns = [turn for turn in finished if category in (None, turn[arm.name].category)]
            own, baseline, plain = ([turn[name] for turn in turns] for name in (arm.name, arms[0].name, arm.plain))
            return figures(own, baseline, plain if exact else None)

        trials = [turn[arm.name] for turn in finished]
        categories = {category: over(category) for category in dict.fromkeys(trial.category for trial in trials)}
        return ArmResult(arm.name, over(None), categories, trials, arm.llm.tokenizer)

    return Comparison([result(arm) for arm in arms], list(rows[: len(finished)]), len(finished) < len(rows))


def _reason(arm: ArmResult, plain: ArmResult) -> str:
    def round_seconds(result: ArmResult) -> float:
        rounds = [seconds for trial in result.trials for _, seconds in trial.rounds]
        return sum(rounds) / len(rounds) if rounds else float("nan")

    tokens, cost = arm.tokens_per_second * round_seconds(arm), round_seconds(arm) / round_seconds(plain)
    return f"made {tokens:.2f} tokens a round, in rounds that took {cost:.2f}x as long"


def _flat(values: Figures) -> dict[str, Any]:
    row = asdict(values)
    for key in "tokens_per_second", "speedup":
        row[f"{key}_low"], row[f"{key}_high"] = row.pop(f"{key}_interval")
    row["acceptance_by_depth"] = " ".join(f"{share:.3f}" for share in values.acceptance_by_depth)
    row["stages"] = cell(
        "; ".join(f"{short_name(s.name)}: {s.passes} passes, {s.seconds:.3f} s" for s in values.stages)
    )
    return row
