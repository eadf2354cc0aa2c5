"""Safetensors files, written whole or not at all."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from cascade.errors import CascadeError
from cascade.safety import replacing


def write_tensors(path: Path, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
    metadata = {"format": "pt", "spec_cascade": json.dumps(facts)}
    with replacing(path) as file:
        file.write(save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, metadata))


def read_tensors(path: Path, prefix: str = "", names: Iterable[str] | None = None) -> dict[str, Tensor]:
    """Those of `names` that the file has after this prefix; or with no names, all."""
    with _opened(path) as file:
        held = set(file.keys())
        return {name: file.get_tensor(prefix + name) for name in names or held if prefix + name in held}


def read_facts(path: Path) -> Any:
    with _opened(path) as file:
        return json.loads((file.metadata() or {}).get("spec_cascade", "{}"))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (OSError, SafetensorError, ValueError) as error:
        raise CascadeError(f"cannot read {path}: {error}; delete it, and it will be made again") from error
