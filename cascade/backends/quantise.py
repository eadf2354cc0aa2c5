"""int8 weights, with a scale for each output."""

import torch


def quantise(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """[outputs, inputs] -> (int8 [outputs, inputs], float32 [outputs]), whose product is nearest to `weight`."""
    weight = weight.to(torch.float32, copy=True)
    scales = torch.maximum(weight.amax(1), -weight.amin(1)).clamp_(min=1e-30) / 127
    return weight.div_(scales[:, None]).round_().to(torch.int8), scales
