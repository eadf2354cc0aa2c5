"""The answers file: JSON Lines in the prompts' order, which a killed run can carry on."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from cascade.errors import CascadeError
from cascade.prompt_files import PromptRow

VERSION = 1
OPENING = b'{"version": '


class Answers:
    """Rows are only ever appended, each with a digest of what it answers."""

    def __init__(self, path: Path, file: BinaryIO, job: str) -> None:
        self._path, self._file, self._job = path, file, job
        self._early: dict[int, tuple[PromptRow, dict[str, Any]]] = {}
        self.count = self.failed = 0

    def resume(self, rows: Iterator[PromptRow]) -> None:
        """Skip the rows that the file already answers, and drop a last line that a kill cut short."""
        self._file.seek(0)
        kept = 0
        for line in self._file:
            if not line.endswith(b"\n") and line.startswith(OPENING[: len(line)]):
                self._file.truncate(kept)
                break
            kept += len(line)
            if line.strip():
                self._require_answers(line, next(rows, None))
        self._file.seek(0, os.SEEK_END)

    def add(self, index: int, row: PromptRow, result: dict[str, Any]) -> None:
        """Results may come in any order, and more than once."""
        if index >= self.count:
            self._early[index] = row, result
        while self.count in self._early:
            row, result = self._early.pop(self.count)
            record = {"version": VERSION, "id": row.id, **result, "digest": self._digest(row)}
            self._file.write(json.dumps(record).encode() + b"\n")
            self.count, self.failed = self.count + 1, self.failed + ("error" in result)
        self._file.flush()

    def _require_answers(self, line: bytes, row: PromptRow | None) -> None:
        try:
            record = json.loads(line)
            belongs = row and record["version"] == VERSION and record["digest"] == self._digest(row)
        except (ValueError, TypeError, KeyError, RecursionError):
            belongs = False
        if not (belongs and line.endswith(b"\n")):
            raise CascadeError(
                f"row {self.count + 1} of {self._path} does not answer these prompts with this target and these "
                "options; move the file away, or give another --output"
            )
        self.count, self.failed = self.count + 1, self.failed + ("error" in record)

    def _digest(self, row: PromptRow) -> str:
        return hashlib.sha256(json.dumps([self._job, row.id, row.prompt], sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def open_answers(path: Path, job: str) -> Iterator[Answers]:
    """`job` says what, besides its prompt, decides an answer."""
    lock = path.with_name(f".{path.name}.lock")
    try:
        with FileLock(lock, timeout=0), path.open("a+b") as file:
            yield Answers(path, file, job)
            os.fsync(file.fileno())
        lock.unlink(missing_ok=True)
    except Timeout:
        raise CascadeError(f"another run is writing {path}") from None
    except OSError as error:
        raise CascadeError(f"cannot write {path}: {error.strerror}") from error
