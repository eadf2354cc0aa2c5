"""The config: what it may say, and how it is read."""

import os
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from pydantic import ConfigDict, Field, field_validator

from cascade.errors import CascadeError, choices
from cascade.options import Options
from cascade.requests.options import SamplingConfig

MAX_BYTES, MAX_NESTING, MAX_DRAFTERS = 64 << 10, 16, 8
DTYPE_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
ConfigSource = str | os.PathLike[str] | Mapping[str, Any]
Kind = TypeVar("Kind", bound=Options)


class ModelConfig(Options):
    model: str = Field(min_length=1)
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8", "fp32", "bf16", "fp16"] = "auto"
    device: str = "auto"
    backend: Literal["auto", "numba", "triton", "torch", "transformers"] = "auto"

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"model": value} if isinstance(value, str | os.PathLike) else value

    @field_validator("model", mode="before")
    @classmethod
    def _path_as_text(cls, value: object) -> object:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("dtype", "device")
    @classmethod
    def _one_spelling(cls, value: str) -> str:
        return DTYPE_NAMES.get(value, value.lower())


class DrafterConfig(Options):
    """The other keys belong to the drafter's type, which checks them."""

    model_config = ConfigDict(extra="allow")
    type: str

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"type": value} if isinstance(value, str) else value


class Config(Options):
    version: Literal[1] = 1
    target: ModelConfig
    drafters: tuple[DrafterConfig, ...] = Field((), max_length=MAX_DRAFTERS)
    sampling: SamplingConfig = SamplingConfig()
    auto_copy: bool = True
    threads: int | None = Field(None, ge=1, le=512)
    max_batch: int = Field(16, ge=1, le=256)
    max_cached_tokens: int = Field(16384, ge=1)


def presets(shelf: str = "") -> dict[str, Any]:
    files = resources.files("cascade.presets").joinpath(shelf).iterdir()
    return {file.name.removesuffix(".yaml"): file for file in files if file.name.endswith(".yaml")}


def read_config(source: ConfigSource | Config) -> tuple[Config, Path]:
    """The config, and the folder that its relative paths start from."""
    return read_options(Config, source, "config")


def read_options(kind: type[Kind], source: ConfigSource | Kind, noun: str, shelf: str = "") -> tuple[Kind, Path]:
    """`shelf` is the folder, among the presets, that holds those of this kind."""
    if isinstance(source, kind | Mapping):
        return kind.parse(source, noun), Path()
    if not isinstance(source, str | os.PathLike):
        raise CascadeError(f"a {noun} is a preset's name, a path or a dict, not {type(source).__name__}")
    preset = presets(shelf).get(source.lower()) if isinstance(source, str) else None
    path = Path(source).expanduser()
    try:
        with (preset or path).open("rb") as file:
            data = _parse_yaml(file.read(MAX_BYTES + 1), noun)
        return kind.parse(data), Path() if preset else path.parent
    except FileNotFoundError:
        raise CascadeError(f"{source} is neither a file nor a preset; {choices(source, presets(shelf))}") from None
    except (OSError, ValueError, CascadeError) as error:
        raise CascadeError(f"{source}: {getattr(error, 'strerror', None) or error}") from None


class _Loader(yaml.SafeLoader):
    """Refuses what would be lost in silence or would grow without bound: repeated keys, deep nesting and aliases."""

    nesting = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark  # type: ignore[no-untyped-call]
        if self.nesting >= MAX_NESTING:
            raise yaml.MarkedYAMLError(problem=f"nested more than {MAX_NESTING} deep", problem_mark=mark)
        alias = self.check_event(yaml.AliasEvent)
        self.nesting += 1
        node = super().compose_node(parent, index)
        self.nesting -= 1
        if alias and not isinstance(node, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="an alias may stand only for a single value", problem_mark=mark)
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    raise yaml.MarkedYAMLError(problem=f"key {key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(str(key.value))
        return node


def _parse_yaml(content: bytes, noun: str) -> object:
    if len(content) > MAX_BYTES:
        raise CascadeError(f"a {noun} may have at most {MAX_BYTES // 1024} KiB")
    try:
        return yaml.load(content, _Loader) or {}
    except yaml.MarkedYAMLError as error:
        raise CascadeError(
            f"line {error.problem_mark.line + 1 if error.problem_mark else 1}: {error.problem}"
        ) from None
    except yaml.YAMLError as error:
        raise CascadeError(f"not UTF-8 text: {str(error).splitlines()[0]}") from None
