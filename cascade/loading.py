"""Chooses a back end and a precision for a checkpoint, and loads it."""

from typing import Literal

import torch

from cascade.backends.cpu import isa
from cascade.backends.cpu.backend import CpuBackend
from cascade.backends.reference import TorchBackend
from cascade.config import ModelConfig
from cascade.core.model import Model
from cascade.errors import CascadeError
from cascade.models.architectures import read_decoder, require_supported
from cascade.models.checkpoint import Checkpoint
from cascade.models.ops import Backend
from cascade.progress import progress_bar

Role = Literal["target", "drafter"]


def load_model(checkpoint: Checkpoint, config: ModelConfig, role: Role, threads: int | None, progress: bool) -> Model:
    """By default the target keeps its checkpoint's precision, and a drafter takes the fastest."""
    require_supported(checkpoint.name, checkpoint.config)
    device = _device(config)
    kernels = isa.host() if device.type == "cpu" and config.backend != "torch" else None
    if config.backend == "numba" and not kernels:
        raise CascadeError(f"{config.model}: backend numba needs a CPU with AVX2, AVX-512 or NEON")
    if config.dtype == "int8" and not kernels:
        raise CascadeError(f"{config.model}: dtype int8 is not implemented on the torch back end")
    tensors = checkpoint.tensors()
    dtype = config.dtype if config.dtype != "auto" else "int8" if kernels and role == "drafter" else tensors.dtype
    backend: Backend = (
        CpuBackend(dtype, kernels, threads or torch.get_num_threads(), progress)
        if kernels
        else TorchBackend(dtype, str(device))
    )
    try:
        with progress_bar(f"Loading {checkpoint.name}", tensors.elements, progress) as tensors.on_read:
            return backend.bind(checkpoint.name, read_decoder(checkpoint.config, tensors, backend))
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise CascadeError(f"{checkpoint.name} in {dtype} does not fit in the memory of {device}") from error


def _device(config: ModelConfig) -> torch.device:
    if config.device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() and config.backend != "numba" else "cpu")
    try:
        return torch.empty(1, device=config.device).cpu().new_empty(0, device=config.device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise CascadeError(f"{config.model}: cannot use device {config.device!r}: {reason}") from error
