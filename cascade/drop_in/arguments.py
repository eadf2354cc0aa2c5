"""From the arguments of `model.generate` to one request for each row."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import transformers

from cascade.engine import Cascade
from cascade.errors import CascadeError
from cascade.requests.callbacks import Callback, name_of
from cascade.requests.options import CALLBACKS, SamplingConfig, model_defaults, resolve

Allowed = Callable[[int, torch.Tensor], list[int]]
TOP_K, NEW_TOKENS = 50, 20  # transformers' defaults
# Features that are not implemented, each with the value, besides None, that asks for none of it.
NEUTRAL = {
    "num_beams": 1,
    "guidance_scale": 1,
    "penalty_alpha": 0,
    **dict.fromkeys(("output_attentions", "output_hidden_states", "token_healing"), False),
    **dict.fromkeys(("watermarking_config", "dola_layers", "constraints", "force_words_ids")),
}


def read_settings(llm: Cascade, generation_config: Any, given: Mapping[str, Any]) -> tuple[Any, SamplingConfig]:
    """The call's whole generation config, and its request options. As in transformers, only `do_sample` samples."""
    config, model = transformers.GenerationConfig(), llm.generation_config
    keys = [key for key in vars(config) if not key.startswith("_")]

    def set_in(other: Any) -> dict[str, Any]:
        return {key: value for key in keys if (value := getattr(other, key, None)) is not None}

    samples = resolve(model_defaults(model), llm.config.sampling).temperature > 0
    defaults = {"top_k": TOP_K}, set_in(model), llm.config.sampling.given(), {"do_sample": samples}
    items = [item for layer in (*defaults, set_in(generation_config), given) for item in layer.items()]
    vars(config).update(items)
    for key, neutral in NEUTRAL.items():
        if getattr(config, key, None) not in (None, neutral):
            raise CascadeError(f"{key} is not supported; pass {key}={neutral}")

    # The rest of transformers' keys shape the output, or change only its own speed.
    spelt = (SamplingConfig.other_spelling(*item) for item in items)
    options = {key: value for key, value in spelt if key in SamplingConfig.model_fields or key not in keys}
    if options.get("max_new_tokens") is not None:
        options["max_length"] = None
    elif options.get("max_length") is None:
        options["max_new_tokens"] = NEW_TOKENS
    if options.get("eos_token_id") is None:
        options["eos_token_id"] = ()
    return config, resolve(SamplingConfig.parse(options))


def read_rows(ids: Any, mask: Any, config: Any, options: SamplingConfig) -> tuple[torch.Tensor, torch.Tensor]:
    """Ids and a mask of their real tokens, both [rows * num_return_sequences, width]."""
    if ids is None and config.bos_token_id is not None:
        ids = torch.tensor([[config.bos_token_id]])
    if not (isinstance(ids, torch.Tensor) and ids.ndim == 2 and len(ids)):
        raise CascadeError(f"input_ids must be a tensor of shape (rows, tokens), not {ids!r:.60}")
    if mask is None:
        padded = config.pad_token_id not in (None, *(options.eos_token_id or ()))
        mask = ids != config.pad_token_id if padded else torch.ones_like(ids)
    if not (isinstance(mask, torch.Tensor) and mask.shape == ids.shape):
        raise CascadeError(f"attention_mask must be a tensor of input_ids' shape, {tuple(ids.shape)}")
    copies = 1 if config.num_return_sequences is None else config.num_return_sequences
    if not (isinstance(copies, int) and copies >= 1) or (copies > 1 and not options.temperature):
        raise CascadeError("num_return_sequences must be 1, or with do_sample=True any positive integer")
    return ids.long().repeat_interleave(copies, 0), mask.to(ids.device).bool().repeat_interleave(copies, 0)


def read_requests(
    ids: torch.Tensor, mask: torch.Tensor, options: SamplingConfig, allowed: Allowed | None
) -> list[tuple[list[int], SamplingConfig]]:
    """Each row's prompt and options. As in transformers, sampling follows torch's global seed."""
    if len(ids) > 1 and any(getattr(options, key) for key in CALLBACKS):
        raise CascadeError(
            "logits_processor and stopping_criteria expect a batch's rows to move in step, and drafted rows do not;"
            " pass one row, or use generate_batch, which calls them on each row alone"
        )
    options, requests = options.after(ids.shape[1]), []
    seed = int(torch.randint(2**62, ())) if options.temperature and options.seed is None else options.seed or 0
    for index, (row, real) in enumerate(zip(ids, mask, strict=True)):
        prompt = row[real].tolist()
        callbacks = {key: [*getattr(options, key)] for key in CALLBACKS}
        if allowed:
            callbacks["logits_processor"].insert(0, _allowing(partial(allowed, index)))
        own = {key: [_seeing(row, len(prompt), callback) for callback in found] for key, found in callbacks.items()}
        requests.append((prompt, options.model_copy(update={**own, "seed": (seed + index) % 2**64})))
    return requests


def _allowing(allowed: Callable[[torch.Tensor], list[int]]) -> Any:
    return transformers.PrefixConstrainedLogitsProcessor(lambda _, ids: allowed(ids), num_beams=1)


def _seeing(row: torch.Tensor, prompt_tokens: int, callback: Callback) -> Callback:
    """The callback sees the caller's own row, with its padding and on its device."""

    def call(ids: torch.Tensor, scores: torch.Tensor | None) -> Any:
        whole = torch.cat([row[None], ids[:, prompt_tokens:].to(row.device)], 1)
        return callback(whole, None if scores is None else scores.to(row.device))

    call.__name__ = name_of(callback)
    return call
