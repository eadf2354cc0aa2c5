"""Finds a model's files, in a folder or on the Hugging Face Hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError
from tqdm.auto import tqdm
from transformers import AutoConfig, AutoTokenizer, GenerationConfig
from transformers.utils import logging

from cascade.errors import CascadeError
from cascade.models.tensors import FileTensors, Tensors

TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
SMALL_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model"]
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"


class _NoBar(tqdm):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        options.pop("name", None)
        super().__init__(*arguments, **{**options, "disable": True})


class Checkpoint:
    """A model's config, tokenizer and tensors. Weights are fetched only when first asked for."""

    device: torch.device | None = None

    def __init__(self, name: str, progress: bool = False, reader: Any = None) -> None:
        """`reader` is the transformers class for config.json, if its `model_type` is not to decide."""
        self.name, self._progress = name, progress
        self.folder = Path(name).expanduser()
        self._remote = not self.folder.is_dir()
        if self._remote:
            self.folder = self._cached() or self._download_small_files()
        if not (self.folder / "config.json").is_file():
            raise CascadeError(f"{name} has no config.json, so it is not a Hugging Face model")
        with self._reading("config.json"):
            self.config: Any = (reader or AutoConfig).from_pretrained(self.folder, trust_remote_code=False)

    @cached_property
    def tokenizer(self) -> Any:
        """The tokenizer, or None if the checkpoint has none."""
        if not _has_tokenizer(self.folder):  # transformers would make up an empty one
            return None
        with self._reading("the tokenizer"):
            return AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)

    @cached_property
    def generation(self) -> Any:
        """The model's own generation settings."""
        with self._reading("generation_config.json"):
            if (self.folder / "generation_config.json").is_file():
                return GenerationConfig.from_pretrained(self.folder)
            return GenerationConfig.from_model_config(self.config)

    def tensors(self) -> Tensors:
        return FileTensors(self.name, self._weights())

    def unreadable(self) -> str | None:
        return None

    def module(self, dtype: str, device: torch.device) -> Any:
        from transformers import AutoModelForCausalLM  # takes a second, which the fast paths need not spend

        self.tensors()
        with self._reading("the model"):
            safely = {"use_safetensors": True, "trust_remote_code": False, "output_loading_info": True}
            model, info = AutoModelForCausalLM.from_pretrained(self.folder, dtype=dtype, **safely)
        if info["missing_keys"]:  # transformers would fill them with random numbers
            raise CascadeError(
                f"{self.name} has no tensor {min(info['missing_keys'])}, which its config.json calls for"
            )
        return model.to(device).eval()

    def identity(self) -> str:
        """Changes when the weights do."""
        return repr([(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in self._weights()])

    def _weights(self) -> list[Path]:
        with self._reading(INDEX):
            files = _weight_files(self.folder)
        for file in files:
            if self._remote and not file.is_file():
                with self._fetching(file.name):
                    bar = None if self._progress else _NoBar
                    hf_hub_download(self.name, file.name, revision=self.folder.name, tqdm_class=bar)
            if not file.is_file():
                raise CascadeError(f"{self.name} has no {file.name}; only safetensors weights are read")
        return files

    def _cached(self) -> Path | None:
        """A complete earlier download, which spares every start a round trip to the Hub."""
        with suppress(OSError, ValueError, KeyError):
            if isinstance(config := try_to_load_from_cache(self.name, "config.json"), str):
                folder = Path(config).parent
                if _has_tokenizer(folder) and all(file.is_file() for file in _weight_files(folder)):
                    return folder
        return None

    def _download_small_files(self) -> Path:
        with self._fetching("config.json"):
            wanted: dict[str, Any] = {"allow_patterns": SMALL_FILES, "ignore_patterns": ["*/*"]}
            return Path(snapshot_download(self.name, **wanted, tqdm_class=_NoBar))

    @contextmanager
    def _fetching(self, file: str) -> Iterator[None]:
        try:
            yield
        except GatedRepoError as error:
            raise CascadeError(f"{self.name} is gated: accept its terms on the Hub, and set HF_TOKEN") from error
        except (HFValidationError, RepositoryNotFoundError) as error:
            raise CascadeError(f"{self.name!r} is neither a folder nor a model on the Hugging Face Hub") from error
        except Exception as error:  # the Hub's client raises its HTTP library's errors as well as its own
            reason = str(error).strip().partition("\n")[0]
            raise CascadeError(f"{self.name!r} is not a folder, and downloading its {file} failed: {reason}") from error

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            with _quiet():
                yield
        except Exception as error:  # transformers and tokenizers raise every kind, down to plain Exception
            raise CascadeError(f"cannot read {what} of {self.name}: {' '.join(str(error).split())[:300]}") from error


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers has no way to silence one call, so its settings are put back afterwards."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda make, arguments, options: make(*arguments, **{**options, "disable": True}))
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def _has_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for name in TOKENIZER_FILES)


def _weight_files(folder: Path) -> list[Path]:
    if (folder / WEIGHTS).is_file() or not (folder / INDEX).is_file():
        return [folder / WEIGHTS]
    shards = json.loads((folder / INDEX).read_bytes())["weight_map"].values()
    return [folder / name for name in sorted({Path(shard).name for shard in shards})]
