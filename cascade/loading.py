"""Chooses a back end and a precision for a checkpoint, and loads it."""

import os
from collections.abc import Callable
from functools import partial
from typing import Literal, cast

import torch

from cascade.backends.cpu import isa
from cascade.backends.cpu.backend import CpuBackend
from cascade.backends.gpu.check import with_triton
from cascade.backends.module import ModuleModel, require_attention_only
from cascade.backends.reference import TorchBackend, TorchModel, within_memory
from cascade.config import ModelConfig
from cascade.core.model import Model, ModelInfo
from cascade.errors import CascadeError
from cascade.machine import usable_threads
from cascade.models.architectures import read_decoder, unimplemented
from cascade.models.ops import Backend, Keeper, Network
from cascade.models.sources import Source
from cascade.models.tensors import Tensors
from cascade.progress import progress_bar

Role = Literal["target", "drafter"]


def load_model(source: Source, config: ModelConfig, role: Role, threads: int | None, progress: bool) -> Model:
    """By default the target keeps its checkpoint's precision, and a drafter takes the fastest."""
    device = choose_device(config, source)
    foreign = "backend transformers" if config.backend == "transformers" else None
    if foreign := foreign or unimplemented(source.config) or source.unreadable():
        return _load_module(source, config, device, foreign, progress)
    return load_network(source, partial(read_decoder, source.config), config, device, role, threads, progress)


def load_copy(source: Source, target: ModelInfo, threads: int | None, progress: bool) -> Model:
    """The target in int8, with the target's own format of keys and values."""
    if target.backend != "numba" or target.dtype == "int8":
        raise CascadeError(
            f"int8_copy needs a float target on backend numba, and {target.name} is {target.dtype} on {target.backend}"
        )
    config, read = ModelConfig(model=source.name, backend="numba"), partial(read_decoder, source.config)
    return load_network(source, read, config, torch.device("cpu"), "drafter", threads, progress, target.dtype)


def load_network(
    source: Source,
    read: Callable[[Tensors, Keeper], Network],
    config: ModelConfig,
    device: torch.device,
    role: Role,
    threads: int | None,
    progress: bool,
    cache_like: str = "",
) -> Model:
    """Put what `read` makes of the source's tensors on one of the back ends that run a `Network`."""
    backend, tensors = _backend(config, device), source.tensors()
    default = "int8" if role == "drafter" and backend != "torch" else tensors.dtype
    dtype = default if config.dtype == "auto" else config.dtype
    working = "float16" if tensors.dtype == "float32" and backend == "triton" else tensors.dtype
    with within_memory(f"{source.name} in {dtype} on {device}"):
        keeper: Backend = (
            CpuBackend(dtype, cast(isa.Isa, isa.host()), threads or usable_threads(), progress, cache_like)
            if backend == "numba"
            else TorchBackend(dtype, device, working)
        )
        what = f"an int8 copy of {source.name}" if cache_like else source.name
        with progress_bar(f"Loading {what}", tensors.elements, progress) as tensors.on_read:
            model = keeper.bind(source.name, read(tensors, keeper))
    if backend != "triton":
        return model
    with progress_bar("Preparing Triton kernels (compiled on first use)", None, progress):
        return with_triton(cast(TorchModel, model), required=config.backend == "triton")


def _load_module(source: Source, config: ModelConfig, device: torch.device, reason: str, progress: bool) -> Model:
    require_attention_only(source.name, source.config)
    if config.dtype == "int8" or config.backend not in ("auto", "transformers"):
        wanted = "dtype int8" if config.dtype == "int8" else f"backend {config.backend}"
        raise CascadeError(f"{source.name} uses {reason}, which is not implemented for {wanted}")
    with progress_bar(f"Loading {source.name}", None, progress), within_memory(f"{source.name} on {device}"):
        return ModuleModel(source.name, source.module(config.dtype, device))


def choose_device(config: ModelConfig, source: Source) -> torch.device:
    name = config.device
    if name == "auto":
        name = str(source.device or ("cuda" if torch.cuda.is_available() and config.backend != "numba" else "cpu"))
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
