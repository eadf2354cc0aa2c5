"""Chooses a back end and a precision for a checkpoint, and loads it."""

import os
from typing import Literal, cast

import torch

from cascade.backends.cpu import isa
from cascade.backends.cpu.backend import CpuBackend
from cascade.backends.gpu.check import with_triton
from cascade.backends.reference import TorchBackend, TorchModel, within_memory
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
    backend = _backend(config, device)
    tensors = checkpoint.tensors()
    dtype = (
        config.dtype
        if config.dtype != "auto"
        else "int8"
        if role == "drafter" and backend != "torch"
        else tensors.dtype
    )

    def read(keeper: Backend) -> Model:
        with progress_bar(f"Loading {checkpoint.name}", tensors.elements, progress) as tensors.on_read:
            return keeper.bind(checkpoint.name, read_decoder(checkpoint.config, tensors, keeper))

    with within_memory(f"{checkpoint.name} in {dtype} on {device}"):
        if backend == "numba":
            return read(CpuBackend(dtype, cast(isa.Isa, isa.host()), threads or torch.get_num_threads(), progress))
        working = "float16" if tensors.dtype == "float32" and backend == "triton" else tensors.dtype
        model = cast(TorchModel, read(TorchBackend(dtype, device, working)))
    if backend == "torch":
        return model
    with progress_bar("Preparing Triton kernels (compiled on first use)", None, progress):
        return with_triton(model, required=config.backend == "triton")


def _device(config: ModelConfig) -> torch.device:
    name = config.device
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and config.backend != "numba" else "cpu"
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise CascadeError(f"{config.model}: cannot use device {name!r}: {reason}") from error
    return probe.device


def _backend(config: ModelConfig, device: torch.device) -> str:
    numba = device.type == "cpu" and isa.host() is not None
    triton = device.type == "cuda" or (config.backend == "triton" and os.environ.get("TRITON_INTERPRET") == "1")
    if config.backend == "numba" and not numba:
        raise CascadeError(f"{config.model}: backend numba needs device cpu, with AVX2, AVX-512 or NEON")
    if config.backend == "triton" and not triton:
        raise CascadeError(f"{config.model}: backend triton needs a CUDA device")
    return config.backend if config.backend != "auto" else "numba" if numba else "triton" if triton else "torch"
