"""Times answers. Arms take turns, so that drift in the machine's speed hits them alike."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cascade.engine import Cascade
from cascade.results import Chunk, Output

WARM_UP = "Describe how a kettle works, in a few sentences."


@dataclass(frozen=True)
class Trial:
    category: str
    output: Output
    chunks: list[Chunk]
    seconds: list[float]  # for each chunk; the first includes reading the prompt

    @property
    def rounds(self) -> list[tuple[int, float]]:
        """The tokens and seconds of each round after the first."""
        return [(len(chunk.token_ids), seconds) for chunk, seconds in zip(self.chunks, self.seconds, strict=True)][1:]


def run_trial(llm: Cascade, category: str, prompt: Sequence[int], options: Mapping[str, Any]) -> Trial:
    llm.forget()
    chunks, seconds, last = [], [], time.perf_counter()
    for chunk in llm.stream(prompt, **options):
        chunks.append(chunk)
        seconds.append(time.perf_counter() - last)
        last += seconds[-1]
    llm.forget()
    return Trial(category, Output.join(chunks), chunks, seconds)


def warm_up(llm: Cascade, options: Mapping[str, Any]) -> None:
    """On a text of its own, so that an arm has measured its costs but seen none of the prompts."""
    prompt = llm.prompter.encode_turn(WARM_UP) if llm.prompter.context > 2 * len(WARM_UP) else [0]
    run_trial(llm, "", prompt, {**options, "max_new_tokens": 24})


def speed(trials: Sequence[Trial]) -> float:
    """Tokens a second after each answer's first; 0 if no answer had a second."""
    rounds = [entry for trial in trials for entry in trial.rounds]
    return sum(tokens for tokens, _ in rounds) / sum(seconds for _, seconds in rounds) if rounds else 0.0
