"""A file of named arrays, which is verified by checksums and then memory-mapped."""

import json
import math
import mmap
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format
from xxhash import xxh3_64, xxh3_64_intdigest

from shapedex_server.runtime.execution import Executor

_FOOTER = struct.Struct("<QQ")  # the size and the checksum of the JSON manifest that precedes it
_ALIGNMENT = 4096
_CHUNK_BYTES, _BUFFER_BYTES = 32 << 20, 256 << 10
_SPARE_FRACTION = 1 / 8


def write_arrays(file: BinaryIO, key: str, arrays: Mapping[str, np.ndarray]) -> None:
    """Write `arrays`, each followed by a hole with capacity for further rows. `map_arrays` must pass the same `key`."""
    layouts, chunks, offset = {}, [], 0
    for name, array in arrays.items():
        shape = int(len(array) * (1 + _SPARE_FRACTION)), *array.shape[1:]
        layouts[name] = len(array), shape, npy_format.dtype_to_descr(array.dtype), offset
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        file.seek(offset)
        for start in range(0, len(data), _CHUNK_BYTES):
            file.write(chunk := data[start : start + _CHUNK_BYTES].data)
            chunks.append((offset + start, len(chunk), xxh3_64_intdigest(chunk)))
        offset += -(-math.prod(shape) * array.itemsize // _ALIGNMENT) * _ALIGNMENT
    manifest = json.dumps({"key": key, "layouts": layouts, "chunks": chunks, "size": offset}).encode()
    file.seek(offset)
    file.write(manifest + _FOOTER.pack(len(manifest), xxh3_64_intdigest(manifest)))


def map_arrays(path: Path, key: str, executor: Executor) -> dict[str, tuple[np.ndarray, int]] | None:
    """Return each array, with its spare capacity, and its row count; or None if the file is invalid or has another key.

    The arrays are copy-on-write, so appending to them never changes the file.
    """
    with path.open("rb") as file:
        manifest = _read_manifest(file)
        if not manifest or manifest["key"] != key:
            return None
        if not all(executor.map(lambda chunk: _verify_chunk(path, *chunk), manifest["chunks"], "verifying the index")):
            return None
        if hasattr(mmap, "MAP_NORESERVE"):  # Linux would refuse a private mapping that is larger than its memory.
            buffer = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | mmap.MAP_NORESERVE)
        else:
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return {
        name: (np.ndarray(shape, _parse_dtype(description), buffer, offset), row_count)
        for name, (row_count, shape, description, offset) in manifest["layouts"].items()
    }


def _read_manifest(file: BinaryIO) -> dict[str, Any] | None:
    if (end := file.seek(0, os.SEEK_END) - _FOOTER.size) < 0:
        return None
    file.seek(end)
    size, checksum = _FOOTER.unpack(file.read())
    if size > min(end, _CHUNK_BYTES):
        return None
    file.seek(end - size)
    manifest = json.loads(text) if xxh3_64_intdigest(text := file.read(size)) == checksum else None
    return manifest if manifest and manifest["size"] == end - size else None


def _verify_chunk(path: Path, offset: int, size: int, checksum: int) -> bool:
    """Read through a buffer that fits the CPU cache. Reading the mapping would make the whole file resident."""
    digest, buffer = xxh3_64(), memoryview(bytearray(_BUFFER_BYTES))
    with path.open("rb", buffering=0) as file:
        file.seek(offset)
        while size and (byte_count := file.readinto(buffer[:size])):
            digest.update(buffer[:byte_count])
            size -= byte_count
    return digest.intdigest() == checksum


def _parse_dtype(description: Any) -> np.dtype:
    if isinstance(description, str):
        return np.dtype(description)
    fields: Any = [(name, kind, *map(tuple, shape)) for name, kind, *shape in description]
    return npy_format.descr_to_dtype(fields)
