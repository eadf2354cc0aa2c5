"""Tries the Triton kernels on the user's own card and weights before trusting them."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from cascade.backends.reference import TorchModel
from cascade.core.cache import Cache
from cascade.core.model import Model
from cascade.errors import CascadeError

PROMPT_TOKENS = 62  # the tree then crosses a tile's edge
PATHS = [(), (1,), (2,), (1, 3), (2, 4), (2, 4, 5)]
TOLERANCES = {"float32": 0.01}  # of the logits' spread; narrower types round differently on each back end
TOLERANCE = 0.15


def with_triton(reference: TorchModel, required: bool) -> Model:
    """The same weights on Triton; or, with a warning, `reference` itself if the kernels fail or disagree with it."""
    try:
        from cascade.backends.gpu.model import TritonModel  # Triton is there only where torch has CUDA

        model = TritonModel(reference)
        model.prepare()
        ours, theirs = (_tree_logits(each, reference.network.inputs) for each in (model, reference))
        error = (np.sqrt(np.square(ours - theirs).mean(1)) / theirs.std(1)).max()
        if error < TOLERANCES.get(model.info.dtype, TOLERANCE):
            return model
        reason = f"its logits are off by {error:.0%} of their spread"
    except Exception as failure:  # compilers and drivers raise every kind
        lines = str(failure).strip().splitlines() or [""]  # CUDA's cause comes first, and Triton's last
        reason = (
            f"{type(failure).__name__}: {' ... '.join(dict.fromkeys(line[:200] for line in (lines[0], lines[-1])))}"
        )
    if required:
        raise CascadeError(f"the Triton back end failed for {reference.info.name} ({reason})")
    warnings.warn(f"using the slower torch back end for {reference.info.name}: Triton failed ({reason})", stacklevel=2)
    return reference


def _tree_logits(model: Model, inputs: int) -> NDArray[np.float32]:
    length = max(min(PROMPT_TOKENS, model.info.context - 3), 1)
    cache = Cache(model, [(11 + 7 * index) % min(model.info.vocabulary, 500) for index in range(length)])
    segment = next(cache.plan(PATHS))[0]
    if inputs:
        given = torch.randn(
            len(segment.tokens), inputs, generator=torch.Generator().manual_seed(0), dtype=torch.float32
        )
        segment = replace(segment, inputs=given, context=length // 2)
    return np.stack([row.all() for row in model.score([segment])])
