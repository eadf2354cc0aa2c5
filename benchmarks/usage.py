"""What each way of asking costs, as ratios in one run: `python -m benchmarks.usage PART`."""

import inspect
import itertools
import textwrap
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median
from unittest.mock import patch

import numpy as np
import psutil
import torch
from transformers import AutoModelForCausalLM

from benchmarks.parts import parser_for
from cascade import Cascade
from cascade.lab.arms import build_arms, prompt_rows, with_drafters
from cascade.lab.trials import run_trial, speed, warm_up
from cascade.models.sources import LoadedModel
from cascade.plugins import open_config
from cascade.requests.steering import Steering
from cascade.workshop import Workshop

GREEDY = {"temperature": 0, "max_new_tokens": 64}


def plain_and_staged(config: str) -> tuple[Cascade, Cascade]:
    plain, staged = (arm.llm for arm in build_arms([config], ["cascade"], progress=True))
    for llm in plain, staged:
        warm_up(llm, {})
    return plain, staged


def sampling(config: str, prompts: Path | None) -> None:
    """Speed at temperature 0.7, against greedy."""
    ways = {"greedy": {"temperature": 0}, "shared_noise": {}, "rejection": {"coupling": "rejection"}}
    settings, workshop = open_config(config, progress=True)
    engines, totals = [Cascade(settings, workshop) for _ in ways], np.zeros((len(ways), 2))
    for llm in engines:
        warm_up(llm, {})
    for seed, prompt in enumerate(engines[0].prompter.encode_rows(prompt_rows(prompts), raw=False)):
        options = [{"temperature": 0.7, "seed": seed, "max_new_tokens": 96} | way for way in ways.values()]
        totals += _round_by_round(engines, [prompt], options)
    speeds = totals[:, 0] / totals[:, 1]
    for name, own in zip(ways, speeds, strict=True):
        print(f"{name:13}{own:6.1f} tok/s  {own / speeds[0]:.0%} of greedy")


def copy(config: str, prompts: Path | None) -> None:
    """The config's drafters under the target's int8 copy, against the same alone."""
    settings, workshop = open_config(config, progress=True)
    engines = [Cascade(with_drafters(settings, [*top, *settings.drafters]), workshop) for top in ([], ["int8_copy"])]
    for llm in engines:
        warm_up(llm, {})
    encoded = engines[0].prompter.encode_rows(prompt_rows(prompts), raw=False)
    ways = {"greedy": (1, GREEDY), "temperature 0.7": (1, GREEDY | {"temperature": 0.7, "seed": 0})}
    for name, (count, way) in (ways | {"2 requests": (2, GREEDY), "4 requests": (4, GREEDY)}).items():
        groups = (encoded[first : first + count] for first in range(0, len(encoded), count))
        _print_pair(name, sum(_round_by_round(engines, group, 2 * [way]) for group in groups))


def poor_drafters(config: str, prompts: Path | None) -> None:
    """A drafter with random weights, and one that is the target itself, against plain decoding."""
    llm = plain_and_staged(config)[1]
    settings, small = llm.config, next(d.model for d in llm.config.drafters if d.type == "transformer")
    source = Workshop(small, Path(), None, False).target
    torch.manual_seed(0)
    untrained = {"untrained": LoadedModel(AutoModelForCausalLM.from_config(source.config), None)}
    workshop = Workshop(settings.target.model, Path(), None, True, untrained)
    costly = {"model": settings.target.model, "dtype": llm.target.model.info.dtype}
    setups = {"plain": [], "useless": [{"model": "untrained"}], "too costly": [costly]}
    engines = {k: with_drafters(settings, [{"type": "transformer"} | d for d in v]) for k, v in setups.items()}
    arms = [Cascade(setup, workshop) for setup in engines.values()]
    for arm in arms:
        warm_up(arm, {})
    encoded = llm.prompter.encode_rows(prompt_rows(prompts), raw=False)
    seconds = np.array([_round_by_round(arms, [prompt], len(arms) * [GREEDY])[:, 1] for prompt in encoded])
    for name, own in zip(setups, seconds.T, strict=True):
        each = seconds[:, 0] / own
        print(f"{name:11}{seconds[:, 0].sum() / own.sum():5.2f}x plain (by prompt, {each.min():.2f}-{each.max():.2f})")


def batches(config: str, prompts: Path | None) -> None:
    """Total decoding throughput by the number of requests, from when the last of them has its first token."""
    engines = plain_and_staged(config)
    encoded, single = itertools.cycle(engines[0].prompter.encode_rows(prompt_rows(prompts), raw=False)), None
    print("requests  plain tok/s  staged tok/s  staged/plain  staged/(plain, one at a time)")
    for count in 1, 4, 12, 16:
        totals = np.zeros((2, 2))
        for _ in range(max(1, 8 // count)):
            batch = list(itertools.islice(encoded, count))
            totals += _round_by_round(engines, batch, 2 * [GREEDY])
        plain, staged = totals[:, 0] / totals[:, 1]
        single = single or plain
        print(f"{count:8} {plain:12.1f} {staged:13.1f} {staged / plain:13.2f} {staged / single:13.2f}", flush=True)


def prediction(config: str, prompts: Path | None) -> None:
    """A small edit to a file of 150 lines, with the file as the prediction."""
    plain, staged = plain_and_staged(config)
    code = "\n".join(inspect.getsource(textwrap.TextWrapper).splitlines()[95:245])
    request = f"```python\n{code}\n```\nRename `munge` to `clean` in this code, and give back all of it."
    prompt, options = plain.prompter.encode_turn(request), {"prediction": f"```python\n{code}", "max_new_tokens": 1500}
    # Plain decoding starts from the middle of the answer, where its context is the mean, and takes a turn each round.
    expected = plain.prompter.encode_prediction(options["prediction"])
    halfway = [*prompt, *expected[: len(expected) // 2]]
    ours, theirs = staged.stream(prompt, **options), plain.stream(halfway, max_new_tokens=1500, min_new_tokens=1500)
    next(ours), next(theirs)
    rounds, seconds, steps = [], [], []
    while chunk := _timed(seconds, next, ours, None):
        rounds.append((len(chunk.token_ids), seconds[-1], 1 in chunk.origins))
        _timed(steps, next, theirs)
    print(f"plain {1 / fmean(steps):.1f} tok/s")
    for name, part in ("all", rounds), ("matching", [entry for entry in rounds if entry[2]]):
        tokens, spent, _ = np.sum(part, 0)
        print(f"{name:9}{tokens:5.0f} tokens {tokens / spent:6.1f} tok/s {fmean(steps) * tokens / spent:5.1f}x")


def schema(config: str, prompts: Path | None) -> None:
    """Answers that must match a JSON schema, against plain decoding under the same schema."""
    engines, text = plain_and_staged(config), {"type": "string"}
    fields = {"title": text, "author_name": text, "year_published": {"type": "integer"}, "opening_line": text}
    way = GREEDY | {"json_schema": {"properties": fields, "required": list(fields), "type": "object"}}
    books = "Moby-Dick", "Emma", "Frankenstein", "Walden", "Middlemarch", "Dracula"
    encoded = [engines[0].prompter.encode_turn(f"Describe {book} in JSON.") for book in books]
    _print_pair("schema", sum(_round_by_round(engines, [prompt], 2 * [way]) for prompt in encoded))


def options(config: str, prompts: Path | None) -> None:
    """Each option's own time, in the target and in the drafters, as a part of a round."""
    llm = plain_and_staged(config)[1]
    prompt, *others = llm.prompter.encode_rows(prompt_rows(prompts), raw=False)
    rate = speed([run_trial(llm, "", ids, {"max_new_tokens": 96}) for ids in (prompt, *others)])
    print(f"{rate:.1f} tok/s with no options")
    menu = {"temperature": 0.7, "top_k": 50, "top_p": 0.9, "min_p": 0.05, "repetition_penalty": 1.1, "logprobs": 5}
    menu |= {"frequency_penalty": 0.5, "logit_bias": {5: 1}, "min_new_tokens": 64, "stop": ["THE END"]}
    menu |= {"no_repeat_ngram_size": 4, "logits_processor": lambda ids, scores: scores}
    menu |= {"typical_p": 0.9, "eta_cutoff": 3e-4, "top_h": 0.4, "sequence_bias": {(5, 6): 1}, "forced_eos_token_id": 2}
    menu |= {"exponential_decay_length_penalty": (1, 1.001), "encoder_no_repeat_ngram_size": 4}
    menu |= {"stopping_criteria": lambda ids, scores: False, "max_time": 1e6}
    plain = Cascade.from_config({"target": llm.config.target})

    def host_seconds(chosen: dict) -> float:
        """Of a plain round, less its pass."""
        model, passes = plain.target.model, []
        model.score = lambda segments: _timed(passes, type(model).score, model, segments)
        rounds = run_trial(plain, "", prompt, {"max_new_tokens": 16, "seed": 0} | chosen).seconds
        return median(whole - inner for whole, inner in zip(rounds, passes, strict=True))

    def foreseeing_seconds(chosen: dict) -> float:
        """For each token of a drafted answer."""
        calls, foresee = [], Steering.foresee
        with patch.object(Steering, "foresee", lambda *arguments: _timed(calls, foresee, *arguments)):
            tokens = llm.generate(prompt, **{"max_new_tokens": 32, "seed": 0} | chosen).token_ids
        return sum(calls) / len(tokens)

    usual = host_seconds({}) + foreseeing_seconds({})
    for key, value in menu.items():
        extra = host_seconds({key: value}) + foreseeing_seconds({key: value}) - usual
        print(f"{key:34}{1e3 * extra:6.2f} ms a token  {extra * rate:6.1%} of a round", flush=True)


def memory(config: str, prompts: Path | None) -> None:
    """Resident memory over 2,000 short requests, half of them cancelled."""
    llm, rng = Cascade.from_config(config), np.random.default_rng(0)
    for index in range(2001):
        stream = llm.stream(
            rng.integers(200, size=rng.integers(1, 9)).tolist(), max_new_tokens=8, temperature=index % 2
        )
        list(itertools.islice(stream, rng.integers(1, 3) if rng.random() < 0.5 else None))
        stream.close()
        if index % 400 == 0:
            print(f"{index:5} requests  {psutil.Process().memory_info().rss / 1e6:.0f} MB", flush=True)


def _round_by_round(engines: Sequence[Cascade], batch: list[list[int]], options: Sequence[dict]) -> np.ndarray:
    """Each engine's tokens and seconds, from when every request has its first token.

    The engine that is behind goes next, so that drift in the machine's speed hits all alike.
    """
    runs = {i: llm.batcher.run([llm.prepare(ids, options[i]) for ids in batch]) for i, llm in enumerate(engines)}
    for run in runs.values():
        started = set()
        while len(started) < len(batch):
            started.add(next(run)[0])
    totals = np.zeros((len(engines), 2))
    while runs:
        index, start = min(runs, key=lambda index: totals[index, 0]), time.perf_counter()
        event = next(runs[index], None)
        totals[index] += len(event[1].token_ids) if event else 0, time.perf_counter() - start
        if not event:
            del runs[index]
    return totals


def _print_pair(name: str, totals: np.ndarray) -> None:
    first, second = totals[:, 0] / totals[:, 1]
    print(f"{name:17}{first:6.1f} to {second:6.1f} tok/s  {second / first:.2f}x", flush=True)


def _timed(log: list[float], function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    log.append(time.perf_counter() - start)
    return result


def main() -> None:
    parser = parser_for(__doc__, sampling, copy, poor_drafters, batches, prediction, schema, options, memory)
    parser.add_argument("--prompts", type=Path, help="default: the built-in set")
    args = parser.parse_args()
    args.parts[args.part](args.config, args.prompts)


if __name__ == "__main__":
    main()
