"""Checks that a config's text is the target's own, on this machine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch

from cascade.config import Config, ConfigSource
from cascade.core.cache import Cache
from cascade.core.noise import Noise, target_noise
from cascade.engine import Cascade
from cascade.errors import CascadeError, MustBeFirstError
from cascade.lab.arms import PromptSource, label, prompt_rows, with_drafters
from cascade.lab.fairness import Ranks, sample
from cascade.machine import free_bytes
from cascade.models.translation import same_ids
from cascade.plugins import open_config
from cascade.progress import progress_bar
from cascade.requests.options import SamplingConfig
from cascade.workshop import Workshop

TOKENS, SAMPLES, SAMPLES_A_PROMPT = 32, 400, 100
FALSE_ALARM = 1e-4  # for each statistical test
USUAL_CONTEXT = 4096


@dataclass(frozen=True)
class Finding:
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Checkup:
    findings: list[Finding]

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)


def check(
    config: ConfigSource | Config,
    prompts: PromptSource = None,
    *,
    per_category: int | None = None,
    samples: int = SAMPLES,
    raw: bool = False,
    progress: bool = False,
    **options: Any,
) -> Checkup:
    """`samples` is the number of tokens in each statistical test; 0 leaves those out."""
    rows = prompt_rows(prompts, per_category or (1 if prompts is None else None))
    options = {"max_new_tokens": TOKENS} | SamplingConfig.parse(options).given()
    parsed, workshop = open_config(config, progress)
    staged, plain = Cascade(parsed, workshop), Cascade(with_drafters(parsed, []), workshop)
    encoded = plain.prompter.encode_rows(rows, raw)
    sampled = options | {"do_sample": True, "temperature": staged.options(options).temperature or 1.0}
    checks: dict[str, Callable[[], tuple[bool, str]]] = {
        "tokenizers": lambda: (
            True,
            "; ".join(_tokenizers(parsed, workshop)) or "no drafter has a tokenizer of its own",
        ),
        "memory": lambda: _memory(workshop),
        "greedy": lambda: _same_text(staged, plain, encoded, options | {"temperature": 0}, progress),
        "seeded": lambda: _same_text(staged, plain, encoded, sampled | {"coupling": "shared_noise"}, progress),
    }
    # Each drafter in turn is put directly under the target, since a stage between them would blur a false q.
    for level, drafter in enumerate(staged.config.drafters if samples else ()):
        llm = Cascade(with_drafters(parsed, staged.config.drafters[level:]), workshop)
        checks[f"rejection from level {level + 1} ({label(drafter)})"] = partial(
            _fair, llm, encoded, sampled, samples, progress
        )
    return Checkup([_attempt(name, run) for name, run in checks.items()])


def check_drafter(drafter: str | Mapping[str, Any], target: str, **options: Any) -> Checkup:
    """For a plug-in's author: `check` it under `target`, and then under a drafter that asks it about several stems."""
    middle = {"type": "transformer", "model": target, "tree": {"policy": "tree", "branching": [3, 2, 1]}}
    alone = check({"target": target, "drafters": [drafter]}, **options)
    options["samples"] = 0
    try:
        nested = check({"target": target, "drafters": [middle, drafter]}, **options).findings
    except MustBeFirstError:
        nested = []
    return Checkup([*alone.findings[2:], *(replace(f, name=f"{f.name}, nested") for f in nested[2:])])


def _attempt(name: str, run: Callable[[], tuple[bool, str]]) -> Finding:
    try:
        return Finding(name, *run())
    except CascadeError as error:
        return Finding(name, False, str(error))


def _tokenizers(config: Config, workshop: Workshop) -> Iterator[str]:
    for drafter in config.drafters:
        if model := (drafter.model_extra or {}).get("model"):
            tokenizer = workshop.source(str(model)).tokenizer
            if tokenizer is None:
                yield f"{label(drafter)} has none, and is taken to share the target's"
            elif same_ids(tokenizer, workshop.target.tokenizer):
                yield f"{label(drafter)} shares the target's ids"
            else:
                yield f"{label(drafter)} has other ids, so its drafts are translated: still exact, but slower"


def _memory(workshop: Workshop) -> tuple[bool, str]:
    """The weights are loaded already, so this asks whether a request's caches fit beside them."""
    models = workshop.loaded
    weights, caches = sum(model.info.held_bytes for model in models), 0
    for model in (model for model in models if model not in workshop.copies):
        cache = Cache(model, [0] * min(8, model.info.context))
        model.score([next(cache.plan([]))[0]])
        caches += cache.storage.nbytes * USUAL_CONTEXT // cache.storage.capacity
    on_card = any(model.info.device.startswith("cuda") for model in models)
    free = torch.cuda.mem_get_info()[0] if on_card else free_bytes()
    needs = f"weights take {weights / 1e9:.2f} GB, and caches {caches / 1e9:.2f} GB for {USUAL_CONTEXT:,} tokens"
    return caches < free, f"{needs}; {free / 1e9:.1f} GB is still free"


def _same_text(
    staged: Cascade, plain: Cascade, prompts: Sequence[list[int]], options: dict[str, Any], progress: bool
) -> tuple[bool, str]:
    differing, tokens, accepted = [], 0, 0
    with progress_bar("Comparing with plain decoding", len(prompts), progress) as advance:
        for index, prompt in enumerate(prompts):
            seeded = {"seed": index} | options
            ours, theirs = (llm.generate(prompt, **seeded) for llm in (staged, plain))
            if ours.token_ids != theirs.token_ids:
                differing.append((index, prompt, ours.token_ids, theirs.token_ids, seeded))
            tokens, accepted = tokens + len(ours.token_ids), accepted + sum(map(bool, ours.origins))
            advance(1)
    summary = f"{len(prompts) - len(differing)} of {len(prompts)} answers equal plain decoding's"
    if differing:
        return False, f"{summary}; {_difference(plain, *differing[0])}"
    return True, f"{summary} ({tokens} tokens, {accepted} of them drafted)"


def _difference(
    plain: Cascade, index: int, prompt: list[int], ours: list[int], theirs: list[int], options: dict[str, Any]
) -> str:
    """The margin is how far, in logits, plain decoding's token beat the other, noise included."""
    place = next((i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), None)
    if place is None:
        return f"answer {index + 1} has {len(ours)} tokens, not {len(theirs)}"
    pair, rows = np.array([theirs[place], ours[place]]), []

    def watch(ids: Any, scores: Any) -> Any:
        rows.append(scores[0, pair].numpy())
        return scores

    settings = plain.options(options)
    plain.generate(
        prompt, **options | {"max_new_tokens": place + 1, "logits_processor": [*settings.logits_processor, watch]}
    )
    scores = rows[-1] + settings.temperature * target_noise(Noise().fork(options["seed"]), len(prompt) + place).gumbel(
        pair
    )
    expected, found = (repr(plain.tokenizer.decode([token])) for token in pair)
    margin = f"a margin of {scores[0] - scores[1]:.2g} logits"
    return f"answer {index + 1} first differs at token {place + 1}: {found} for {expected}, which had {margin}"


def _fair(
    llm: Cascade, prompts: Sequence[list[int]], options: dict[str, Any], samples: int, progress: bool
) -> tuple[bool, str]:
    sampling, text, drafts = llm.options(options | {"coupling": "rejection"}).sampling(), Ranks(), Ranks()
    with progress_bar("Sampling under rejection", samples, progress) as advance:
        for seed, prompt in enumerate(islice(cycle(prompts), samples)):
            before = len(text.places)
            sample(llm.target, prompt, min(samples - before, SAMPLES_A_PROMPT), sampling, seed, text, drafts)
            advance(len(text.places) - before)
    found = []
    for ranks, what, source in (text, "tokens", "the target's distribution"), (drafts, "drawn nodes", "their stated q"):
        verb = "fit" if ranks.p_value() >= FALSE_ALARM else "do NOT fit"
        found += [f"{len(ranks.places)} {what} {verb} {source} (p <= {ranks.p_value():.2g})"] * bool(ranks.places)
    return min(text.p_value(), drafts.p_value()) >= FALSE_ALARM, "; ".join(found)
