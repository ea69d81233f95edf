"""Writing a backup atomically, and never over a store that is in use."""

import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from shapedex.atomic_write import TEMPORARY_FILE_PATTERN, open_atomic
from shapedex_proto.common.errors import AlreadyExists, StoreError
from shapedex_proto.common.lock_file import find_lock_owner
from shapedex_proto.v1 import service_pb2 as api

_STALE_SECONDS = 3600


def save_backup(responses: Iterable[api.BackupResponse], path: Path, overwrite: bool) -> Path:
    """Write the data of `responses` to `path` and return it. An existing file is an error unless `overwrite` is set."""
    _check_destination(path, overwrite)
    _delete_stale_temporary_files(path.parent)
    first_response = next(responses := iter(responses))
    with open_atomic(path, StoreError, first_response.is_private) as temporary, temporary.open("wb") as file:
        with suppress(OSError):  # Some file systems have no modes.
            temporary.chmod(temporary.stat().st_mode & 0o644)
        file.writelines(response.data for response in chain([first_response], responses))
        _check_destination(path, overwrite)
    return path


def _delete_stale_temporary_files(directory: Path) -> None:
    """Delete the partial files of interrupted backups."""
    with suppress(OSError):
        for path in directory.glob(TEMPORARY_FILE_PATTERN):
            if time.time() - path.stat().st_mtime > _STALE_SECONDS:
                path.unlink()


def _check_destination(path: Path, overwrite: bool) -> None:
    if find_lock_owner(path) or path.with_name(f"{path.name}.wal").exists():
        raise AlreadyExists(f"{path} is a store that is in use or has a write-ahead log: choose another path")
    if path.is_dir():
        raise AlreadyExists(f"{path} is a directory: `path` must name the backup file")
    if path.exists() and not overwrite:
        raise AlreadyExists(f"{path} exists: choose another path, or set `overwrite`")
