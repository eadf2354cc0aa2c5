"""Runs any other causal language model through its own transformers module."""

import inspect
import threading
from collections.abc import Sequence
from copy import copy
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from cascade.backends.reference import attention_mask, within_memory
from cascade.core.cache import Cache
from cascade.core.logits import Logits
from cascade.core.model import ModelInfo, Segment
from cascade.errors import CascadeError
from cascade.models.architectures import context_of

MAX_ROWS = 512
ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
# These make attention depend on a key's slot, in ways that a mask cannot undo.
BY_SLOT = ("attention_chunk_size", "attention_layers", "alibi")
PATHS = [(), (1,), (2,), (3,), (1, 4), (3, 5), (3, 5, 6)]
TOLERANCES = {"float32": 1e-3}
TOLERANCE = 0.1


def require_attention_only(name: str, config: Any, kind: Any = None) -> None:
    """Only keys and values can be rolled back to an accepted node."""
    others = set(getattr(config.get_text_config(), "layer_types", None) or ()) - ATTENTION
    if others or getattr(kind, "_is_stateful", False) or config.is_encoder_decoder:
        kinds = f" ({', '.join(sorted(others))})" if others else ""
        what = "an encoder" if config.is_encoder_decoder else f"recurrent state or an index beside its keys{kinds}"
        raise CascadeError(f"{name} ({config.model_type}) has {what}, so it cannot take part in a cascade")


class ModuleStorage:
    """Every layer keeps all its keys, sliding or not: a window is applied by the mask."""

    def __init__(self) -> None:
        self.layers: list[tuple[Tensor, Tensor]] = []  # keys and values, [1, heads, slots, size]

    @property
    def capacity(self) -> int:
        return self.layers[0][0].shape[2] if self.layers else 0

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for layer in self.layers for part in layer)

    def reserve(self, slots: int) -> None:
        """The module makes its own room."""

    @torch.inference_mode()
    def move(self, sources: Sequence[int], first: int) -> None:
        for part in (part for layer in self.layers for part in layer):
            part[:, :, first : first + len(sources)] = part[:, :, list(sources)]


class ModuleModel:
    """Scores a tree in one call with a 4D mask where the model honours one, and otherwise a branch at a time."""

    def __init__(self, name: str, module: Any) -> None:
        require_attention_only(name, module.config, module)
        self._module, self._config = module, module.config.get_text_config()
        self._accepts = inspect.signature(getattr(module, "get_base_model", lambda: module)().forward).parameters
        size, dtype = sum(weight.nbytes for weight in module.parameters()), str(module.dtype).removeprefix("torch.")
        vocabulary, context = self._config.vocab_size, context_of(self._config)
        self.info = ModelInfo(
            name, "transformers", dtype, vocabulary, context, size, MAX_ROWS, size, str(module.device)
        )
        self._lock = threading.Lock()
        self._taps: tuple[int, ...] = ()
        by_slot = any(getattr(self._config, key, None) for key in BY_SLOT) or "position_ids" not in self._accepts
        for self._masks in (False,) if by_slot else (True, False):
            if not (fault := self._fault()):
                return
        raise CascadeError(f"{name} ({module.config.model_type}) failed to score a trial tree: {fault}")

    def allocate(self) -> ModuleStorage:
        return ModuleStorage()

    def tapped(self, taps: tuple[int, ...]) -> "ModuleModel":
        twin = copy(self)
        twin._taps = taps
        return twin

    @torch.inference_mode()
    def score(self, segments: Sequence[Segment]) -> list[Logits]:
        with self._lock, within_memory(self.info.name):
            return [Logits(row) for segment in segments for row in self._score(segment)]

    def _score(self, segment: Segment) -> list[Any]:
        storage, rows = cast(ModuleStorage, segment.storage), len(segment.tokens)
        first = segment.slots - rows
        logits: Any = []
        storage.layers = [(keys[:, :, :first], values[:, :, :first]) for keys, values in storage.layers]
        if self._masks:
            storage.layers, logits = self._call(storage.layers, segment, slice(0, rows), self._mask(segment))
            return list(logits[len(logits) - segment.outputs :])
        tail = first - segment.shared
        continues = [row and segment.visible[row, tail + row - 1] and segment.positions[tail + row - 1] + 1
                     == segment.positions[tail + row] for row in range(rows)]  # fmt: skip
        starts = [row for row in range(rows) if not continues[row]]
        for start, end in zip(starts, [*starts[1:], rows], strict=True):
            seen = [*range(segment.shared), *(segment.shared + np.flatnonzero(segment.visible[start])[:-1]).tolist()]
            kept = slice(len(seen)) if not seen or seen[-1] == len(seen) - 1 else seen
            past = [(keys[:, :, kept], values[:, :, kept]) for keys, values in storage.layers]
            grown, found = self._call(past, segment, slice(start, end), None)
            if len(seen) < first + start:
                pairs = zip(storage.layers, grown, strict=True)
                grown = [
                    (_append(old[0], new[0], end - start), _append(old[1], new[1], end - start)) for old, new in pairs
                ]
            storage.layers = grown
            logits += list(found)
        return list(logits[len(logits) - segment.outputs :])

    def _call(self, past: list[tuple[Tensor, Tensor]], segment: Segment, rows: slice, mask: Any) -> tuple[Any, Any]:
        """The keys and values with these rows' added, and the logits of at least the rows that need them."""
        device, cache, count = self._module.device, DynamicCache(), len(segment.tokens)
        for index, (keys, values) in enumerate(past):
            cache.update(keys[:, :, :0], values[:, :, :0], index)
            cache.layers[index].keys, cache.layers[index].values = keys, values
        optional = {
            "position_ids": torch.tensor(segment.positions[-count:][None, rows], device=device),
            "logits_to_keep": max(rows.stop - max(rows.start, count - segment.outputs), 1),
        }
        ids = torch.tensor([segment.tokens[rows]], device=device)
        given = {key: value for key, value in optional.items() if key in self._accepts}
        given |= {"output_hidden_states": True} if self._taps else {}
        past_key = "cache" if "cache" in self._accepts else "past_key_values"  # transformers is renaming it
        found = self._module(input_ids=ids, attention_mask=mask, use_cache=True, **{past_key: cache}, **given)
        if self._taps:
            segment.states[rows] = torch.cat([found.hidden_states[layer + 1][0] for layer in self._taps], 1)
        return [(layer.keys, layer.values) for layer in cache.layers], found.logits[0].float().cpu().numpy()

    def _mask(self, segment: Segment) -> Any:
        dtype, window = self._module.dtype, getattr(self._config, "sliding_window", None)

        def additive(window: int | None) -> Tensor:
            hidden = ~attention_mask(segment, window).to(self._module.device)[None, None]
            return hidden.to(dtype) * torch.finfo(dtype).min

        if "sliding_attention" in (getattr(self._config, "layer_types", None) or ()):
            return {"full_attention": additive(None), "sliding_attention": additive(window)}
        return additive(None if getattr(self._config, "layer_types", None) else window)

    def _fault(self) -> str | None:
        """Score a small tree in two passes, and compare every node with a plain call on its path."""
        try:
            cache, worst = Cache(self, [7, 8, 9]), 0.0
            for paths in PATHS[:3], PATHS:
                cache.score(paths)
            for path in PATHS[0], *PATHS[-2:]:
                with torch.inference_mode():
                    ids = torch.tensor([[*cache.text, *path]], device=self._module.device)
                    plain = self._module(input_ids=ids).logits[0, -1].float().cpu().numpy()
                worst = max(worst, float(np.std(cache.logits[path].all() - plain) / plain.std()))
        except Exception as error:  # a model that takes no such mask or cache raises every kind
            return f"{type(error).__name__}: {error}"
        return None if worst < TOLERANCES.get(self.info.dtype, TOLERANCE) else f"its logits are off by {worst:.1%}"


def _append(old: Tensor, new: Tensor, count: int) -> Tensor:
    return torch.cat([old, new[:, :, -count:]], 2)
