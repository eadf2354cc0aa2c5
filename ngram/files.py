"""The table file: two msgpack objects, a small header and then each level's arrays as little-endian bytes."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from ngram.errors import NgramError
from ngram.katz import KatzTable, Level

FORMAT, VERSION = "spec-cascade n-gram table", 1
DTYPES = Level("<u4", "<f4", "<u4", "<f4", "<u4")
HEADER_BYTES = 1 << 16


def fingerprint(vocabulary: Mapping[str, int]) -> str:
    """Identifies a tokenizer by which id each token has."""
    return hashlib.sha256(json.dumps(sorted(vocabulary.items())).encode()).hexdigest()


def save_table(table: KatzTable, path: Path) -> None:
    """Write the file whole or not at all."""
    body = msgpack.packb(
        [[np.asarray(array, dtype).data for array, dtype in zip(level, DTYPES, strict=True)] for level in table.levels]
    )
    header = {"format": FORMAT, "version": VERSION, "bytes": len(body), "crc32": zlib.crc32(body)}
    header |= {"tokens": table.tokens, "tokenizer": table.tokenizer, "fingerprint": table.fingerprint}
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(msgpack.packb(header))
                file.write(body)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise NgramError(f"cannot write {path}: {error.strerror}") from error


def load_table(path: Path) -> KatzTable:
    try:
        with path.open("rb") as file:
            header, start = _header(file.read(HEADER_BYTES), path)
            file.seek(start)
            body = file.read()
    except OSError as error:
        raise NgramError(f"cannot read {path}: {error.strerror}") from error
    try:
        if len(body) < header["bytes"]:
            raise NgramError(f"{path} is truncated: it has {len(body):,} of its {header['bytes']:,} bytes of data")
        if zlib.crc32(body) != header["crc32"]:
            raise ValueError("its checksum does not match")
        levels = [Level(*map(np.frombuffer, arrays, DTYPES)) for arrays in msgpack.unpackb(body)]
        return KatzTable(levels, int(header["tokens"]), str(header["tokenizer"]), str(header["fingerprint"]))
    except (KeyError, TypeError, ValueError) as error:
        raise NgramError(f"{path} is damaged: {error}") from error


def _header(head: bytes, path: Path) -> tuple[dict[str, Any], int]:
    unpacker = msgpack.Unpacker(max_buffer_size=HEADER_BYTES)
    unpacker.feed(head)
    try:
        header = unpacker.unpack()
    except (msgpack.UnpackException, ValueError):
        header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise NgramError(f"{path} is {'truncated' if FORMAT.encode() in head[:64] else 'not an n-gram table'}")
    if header.get("version") != VERSION:
        raise NgramError(f"{path} has format version {header.get('version')!r}, and this release reads {VERSION}")
    return header, unpacker.tell()
