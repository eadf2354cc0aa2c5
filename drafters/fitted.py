"""Opens the folder of a drafter that was fitted to one target, and holds it to that target."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field
from torch import Tensor

from cascade.config import ModelConfig
from cascade.core.model import Model
from cascade.errors import CascadeError
from cascade.models.architectures import read_ends
from cascade.models.ops import Keeper, Network
from cascade.models.sources import Source
from cascade.models.tensors import Tensors
from cascade.options import Options
from cascade.policies.options import TreeOptions
from cascade.workshop import Workshop

KEY = "spec_cascade"  # in config.json
MOST_SLOTS = 32
# The token table, and the last layer's values, which even a LoRA changes.
SAMPLED = "embed_tokens.weight", "wte.weight", "layers.{}.self_attn.v_proj.weight", "h.{}.attn.c_attn.weight"
SAMPLED_ROWS = 4096
SIZES = {"hidden_size": "hidden_size", "vocab_size": "vocab_size", "num_target_layers": "num_hidden_layers"}


class FittedOptions(ModelConfig):
    backend: Literal["auto", "numba", "triton", "torch"] = "auto"
    tree: TreeOptions = TreeOptions()


class Fit(Options):
    """What `cascade train` adds to config.json. A checkpoint from elsewhere has none."""

    version: Literal[1]
    target: str
    fingerprint: str
    vocabulary: tuple[Annotated[int, Field(ge=0)], ...] = ()  # the tokens that it may guess, if not all


class Ends(NamedTuple):
    """What a drafter borrows from its target."""

    table: Tensor
    head: Tensor  # the rows for `ids`
    ids: Sequence[int]


def fingerprint(target: Source) -> str:
    """From the signs of some weights, which tell a fine-tune from its base, and survive a change of precision."""
    tensors, digest = target.tensors(), hashlib.sha256()
    last = target.config.get_text_config().num_hidden_layers - 1
    for name in SAMPLED:
        if (weight := tensors.find(name.format(last))) is not None:
            digest.update(weight[:SAMPLED_ROWS].signbit().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def open_fitted(
    options: FittedOptions, workshop: Workshop, kind: str, architecture: str, reader: Any
) -> tuple[Source, Ends]:
    """`reader` is the transformers class for its config.json."""
    source, target = workshop.source(options.model, reader), workshop.target
    name, config, ours = source.name, source.config, target.config.get_text_config()
    if architecture not in (config.architectures or ()):
        raise CascadeError(
            f"{name} is not a {kind} drafter: its architectures are {config.architectures}, not {architecture}"
        )
    fit = Fit.parse(getattr(config, KEY), f"{name}: {KEY}") if hasattr(config, KEY) else None
    made_for = f"{name} was trained for {fit.target if fit else 'another target'}, not for {target.name}"
    for theirs, key in SIZES.items():
        if (expected := getattr(config, theirs, None)) != getattr(ours, key):
            raise CascadeError(f"{made_for}: it expects {key} {expected}, not {getattr(ours, key)}")
    table, head = read_ends(ours, target.tensors())
    if fit and (fit.fingerprint != fingerprint(target) or max(fit.vocabulary, default=0) >= len(head)):
        raise CascadeError(f"{made_for}, whose weights differ")
    ids = fit.vocabulary if fit else ()
    return source, Ends(table, head[list(ids)], ids) if ids else Ends(table, head, range(len(head)))


def load_fitted(options: FittedOptions, workshop: Workshop, read: Callable[[Tensors, Keeper], Network]) -> Model:
    def read_all(tensors: Tensors, keeper: Keeper) -> Network:
        network = read(tensors, keeper)
        if tensors.unread:
            raise CascadeError(f"{tensors.name} has a tensor {min(tensors.unread)}, which is not implemented")
        return network

    return workshop.load_network(options, read_all)
