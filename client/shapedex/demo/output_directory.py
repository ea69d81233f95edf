"""The demo's output directory, in which only files that the demo created are overwritten."""

import hashlib
import os
from pathlib import Path

from shapedex.atomic_write import open_atomic
from shapedex_proto.common.errors import AlreadyExists

STORE_NAME = "demo.duckdb"


class OutputDirectory:
    """A directory with a manifest that lists the SHA-256 digests of the files that the demo wrote."""

    def __init__(self, path: Path) -> None:
        self._path, self._manifest_path = path, path / ".shapedex-demo"

    def prepare(self, names: list[str]) -> None:
        """Create the directory. Raise `AlreadyExists` if one of the files `names` exists and is not in the manifest."""
        entries = self._manifest_path.read_bytes().split() if self._manifest_path.exists() else []
        for path in (self._path / name for name in names):
            if os.path.lexists(path) and not (path.is_file() and _make_manifest_entry(path) in entries):
                raise AlreadyExists(f"{path} was not written by the demo, or was modified: specify another directory")
        self._path.mkdir(parents=True, exist_ok=True)

    def register_file(self, name: str, content: bytes | None = None) -> Path:
        """Add the file `name` to the manifest before `content` is written to it, and return its path."""
        with self._manifest_path.open("ab") as manifest:
            manifest.write(_make_manifest_entry(self._path / name, content) + b"\n")
        return self._path / name

    def save_file(self, name: str, content: bytes) -> Path:
        """Register the file `name`, write `content` to it atomically, and return its path."""
        with open_atomic(self.register_file(name, content)) as temporary_path:
            temporary_path.write_bytes(content)
        return self._path / name


def _make_manifest_entry(path: Path, content: bytes | None = None) -> bytes:
    """The store changes with use and the demo only appends to it, so its entry is its name instead of a digest."""
    if path.name == STORE_NAME:
        return STORE_NAME.encode()
    return hashlib.sha256(path.read_bytes() if content is None else content).hexdigest().encode()
