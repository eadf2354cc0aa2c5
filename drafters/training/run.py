"""A run's folder: its record, its checkpoint, and in the end the drafter."""

import json
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from cascade.errors import CascadeError
from cascade.models.checkpoint import WEIGHTS
from cascade.safety import replacing, require_writable, write_text
from drafters.training.files import read_facts, read_tensors, write_tensors
from drafters.training.history import Examination, draw_history

VERSION = 1
CHECKPOINT, RECORD, PLOT = "checkpoint.safetensors", "training.json", "loss.png"
MODEL_FILES = "config.json", "tokenizer.json"
SAVE_SECONDS, SAVING_SHARE = 30, 0.03


class Run:
    """The weights are written last, and the checkpoint is deleted after them. Both carry the history."""

    def __init__(self, folder: Path, recipe: Mapping[str, Any], digest: str) -> None:
        self.folder, self._recipe, self._digest = folder, recipe, digest
        self.finished = (folder / WEIGHTS).exists()
        latest = folder / (WEIGHTS if self.finished else CHECKPOINT)
        facts: dict[str, Any] = read_facts(latest) if latest.exists() else {"version": VERSION, "digest": digest}
        record, taken = folder / RECORD, any((folder / name).exists() for name in (RECORD, PLOT, *MODEL_FILES))
        ours = latest.exists() or not taken or (record.is_file() and b'"digest": ' in record.read_bytes())
        if not ours or facts.get("digest") != digest:
            raise CascadeError(f"{folder} holds another model, or a run of another recipe; give another --out")
        if facts.get("version") != VERSION:
            raise CascadeError(f"{latest} has version {facts.get('version')}; upgrade spec-cascade to read it")
        for partial in folder.glob(f".{CHECKPOINT}.*"):  # what a kill in the middle of a save leaves
            partial.unlink()
        self.step: int = facts.get("step", 0)
        self.losses: list[tuple[int, float]] = facts.get("losses", [])  # means over stretches of steps
        self.examinations = [Examination(**entry) for entry in facts.get("examinations", [])]
        self._due = time.monotonic() + SAVE_SECONDS

    def state(self) -> dict[str, Tensor]:
        return read_tensors(self.folder / CHECKPOINT)

    @property
    def save_is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, state: Mapping[str, Tensor]) -> None:
        start = time.monotonic()
        write_tensors(self.folder / CHECKPOINT, state, self._facts())
        self._due = time.monotonic() + max(SAVE_SECONDS, (time.monotonic() - start) / SAVING_SHARE)

    def finish(self, tensors: Mapping[str, Tensor], files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            with replacing(self.folder / name) as file:
                file.write(content)
        write_tensors(self.folder / WEIGHTS, tensors, self._facts())
        (self.folder / CHECKPOINT).unlink(missing_ok=True)

    def publish(self) -> None:
        """The history so far, as data and as a plot."""
        write_text(self.folder / RECORD, json.dumps({**self._facts(), "recipe": self._recipe}) + "\n")
        draw_history(self.folder / PLOT, self.losses, self.examinations)

    def _facts(self) -> dict[str, Any]:
        history = {"step": self.step, "losses": self.losses, "examinations": list(map(asdict, self.examinations))}
        return {"version": VERSION, "digest": self._digest, **history}


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CascadeError(f"cannot write {folder}: {error.strerror}") from error


def claim(folder: Path) -> AbstractContextManager[object]:
    """Make the folder, and keep other runs out of it."""
    make_folder(folder)
    require_writable(folder / RECORD)
    try:
        return FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise CascadeError(f"another run is writing {folder}") from None
