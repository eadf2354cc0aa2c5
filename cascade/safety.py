"""Output that cannot do harm: text that stays text, and files that are written whole or not at all."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cascade.errors import CascadeError

# Control characters but tab and newline, which a terminal would act on; and lone surrogates, which cannot be written.
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return CONTROLS.sub(lambda control: f"\\x{ord(control[0]):02x}", text)


def cell(text: str) -> str:
    """For a spreadsheet, which would run text that starts like a formula."""
    return ("'" if text.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(text)


def require_writable(path: Path | None, inputs: Iterable[str | Path | None] = ()) -> None:
    """Fail before a long run, rather than after it."""
    if path is None:
        return
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise CascadeError(f"cannot write {path}: it is a folder, or its folder is missing or read-only")
    if any(given and Path(given).resolve() == path.resolve() for given in inputs):
        raise CascadeError(f"will not overwrite {path}, which is also an input")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended well."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise CascadeError(f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
