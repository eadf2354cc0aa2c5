"""int8 weights, with a scale for each output."""

import torch


def quantise(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """[outputs, inputs] -> (int8 [outputs, inputs], float32 [outputs]), whose product is nearest to `weight`."""
    levels = torch.empty(weight.shape, dtype=torch.int8, device=weight.device)
    scales = torch.empty(len(weight), dtype=torch.float32, device=weight.device)
    rows = max(1, 2**18 // weight.shape[1])  # a block that stays in cache, and no float32 copy of the whole
    for source, sink, scale in zip(weight.split(rows), levels.split(rows), scales.split(rows), strict=True):
        block = source.to(torch.float32, copy=True)
        scale.copy_(block.abs().amax(1).clamp_(min=1e-30) / 127)
        sink.copy_(block.div_(scale[:, None]).round_())
    return levels, scales
