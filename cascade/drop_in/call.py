"""Runs a call of `model.generate`, and gives its answers the shape that they have there."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
import transformers

from cascade.core.distribution import Distribution
from cascade.core.logits import Scores
from cascade.drop_in.arguments import Allowed, read_requests, read_rows, read_settings
from cascade.engine import Cascade
from cascade.isolation import usual_settings
from cascade.requests.generation import Generation
from cascade.results import Chunk


class DropIn:
    """Stands in for the target's own method: `model.generate = DropIn(llm)`."""

    def __init__(self, llm: Cascade) -> None:
        self._llm = llm

    @usual_settings()
    def __call__(
        self,
        inputs: torch.Tensor | None = None,
        generation_config: Any = None,
        *,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        prefix_allowed_tokens_fn: Allowed | None = None,
        streamer: Any = None,
        tokenizer: Any = None,  # transformers needs it for stop strings; a cascade has its own
        **given: Any,
    ) -> Any:
        """[rows, width] -> [rows * num_return_sequences, width + the longest answer], alone or with the scores."""
        llm = self._llm
        config, options = read_settings(llm, generation_config, given)
        ids, mask = read_rows(input_ids if inputs is None else inputs, attention_mask, config, options)
        wanted = [name for name in ("scores", "logits") if getattr(config, f"output_{name}")]
        records = [_Record(wanted, options.temperature) for _ in ids]
        watching = wanted and config.return_dict_in_generate
        requests = zip(read_requests(ids, mask, options, prefix_allowed_tokens_fn), records, strict=True)
        generations = [
            Generation(llm.prompter, llm.prompter.encode(prompt), own, record.add if watching else None)
            for (prompt, own), record in requests
        ]
        pad = (options.eos_token_id or [0])[0] if config.pad_token_id is None else config.pad_token_id
        with closing(llm.run(generations)) as chunks:
            sequences = _extend(ids, _in_step(chunks, len(ids), pad), streamer)
        if not config.return_dict_in_generate:
            return sequences
        vocabulary = llm.target.model.info.vocabulary
        steps = {name: _by_step([record.rows[name] for record in records], vocabulary, ids.device) for name in wanted}
        if "scores" in steps and config.renormalize_logits:
            steps["scores"] = tuple(scores.log_softmax(-1) for scores in steps["scores"])
        return transformers.generation.GenerateDecoderOnlyOutput(sequences, **steps)


class _Record:
    """One answer's rows of logits, before the options and after them."""

    def __init__(self, wanted: Iterable[str], temperature: float) -> None:
        self.rows: dict[str, list[Scores]] = {name: [] for name in wanted}
        self._temperature = temperature

    def add(self, logits: Scores, steered: Scores, p: Distribution) -> None:
        scores = steered
        if self._temperature:
            scores = np.full_like(steered, -np.inf)
            scores[p.ids] = steered[p.ids] / self._temperature
        for name, rows in self.rows.items():
            rows.append((logits if name == "logits" else scores).copy())


def _in_step(chunks: Iterable[tuple[int, Chunk]], rows: int, pad: int) -> Iterator[list[int]]:
    """Each place's token in every row, as soon as all are known. A row that has ended gives `pad`."""
    waiting: list[deque[int]] = [deque() for _ in range(rows)]
    unfinished = set(range(rows))
    for index, chunk in chunks:
        waiting[index] += chunk.token_ids
        if chunk.finish_reason:
            unfinished.remove(index)
        while any(waiting) and all(waiting[row] for row in unfinished):
            yield [tokens.popleft() if tokens else pad for tokens in waiting]


def _extend(ids: torch.Tensor, columns: Iterable[list[int]], streamer: Any) -> torch.Tensor:
    parts = [ids.cpu()]
    if streamer is not None:
        streamer.put(parts[0])
    for column in map(torch.tensor, columns):
        parts.append(column[:, None])
        if streamer is not None:
            streamer.put(column)
    if streamer is not None:
        streamer.end()
    return torch.cat(parts, 1).to(ids.device)


def _by_step(answers: list[list[Scores]], vocabulary: int, device: torch.device) -> Any:
    """A tensor of [rows, vocabulary] for each step, with zeros for the rows that have ended."""
    steps = zip_longest(*answers, fillvalue=np.zeros(vocabulary, np.float32))
    return tuple(torch.from_numpy(np.stack(rows)).to(device) for rows in steps)
