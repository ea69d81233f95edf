"""Free-space checks, and the directory `STORE.work` for temporary files."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from shapedex_proto.common.errors import InvalidInput, StoreError
from shapedex_server.store.connection import get_log_path, list_external_log_directories

RESERVE_BYTES = 128 << 20
"""Reserved in addition to the log's size, so that a checkpoint cannot fail. Capped at a tenth of the disk."""

_TEMPORARY_PATTERNS = ("scratch-*", "sql-*", "upload-*", "duckdb_temp_*")


def get_file_size(path: Path) -> int:
    """Return the size of `path` in bytes, or 0 if it does not exist."""
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def check_free_space(store_path: Path, operation_name: str, byte_count: int = 0, use_reserve: bool = False) -> None:
    """Raise `StoreError`, naming the operation, if writing `byte_count` bytes would use the disk's reserve.

    An operation that frees space sets `use_reserve`, and then needs only `byte_count` and the size of the log.
    """
    usage = shutil.disk_usage(store_path.parent)
    reserve_bytes = 0 if use_reserve else min(RESERVE_BYTES, usage.total // 10)
    required = reserve_bytes + get_file_size(get_log_path(store_path)) + byte_count
    if usage.total and usage.free < required:  # Some network drives report no size.
        raise StoreError(
            f"the disk of {store_path} is too full for {operation_name}: {usage.free >> 20:,} MiB are free and "
            f"{(required >> 20) + 1:,} are required. Free some space and try again. Nothing was changed, and queries "
            "still work"
        )


@contextmanager
def create_scratch_directory(work_directory: Path) -> Iterator[Path]:
    """Yield a temporary subdirectory of `work_directory` that only the current user can access."""
    work_directory.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="scratch-", dir=work_directory, ignore_cleanup_errors=True) as directory:
        yield Path(directory)


def get_upload_path(work_directory: Path, collection_id: int, upload_id: str) -> Path:
    """Return the file that contains the chunks of `upload_id` for the collection `collection_id`."""
    if not re.fullmatch("[0-9a-f]{32}", upload_id):
        raise InvalidInput(f"`upload_id` must be 32 lower-case hexadecimal digits, got {upload_id!r:.80}")
    return work_directory / f"upload-{collection_id}-{upload_id}"


def clean_work_directory(work_directory: Path) -> None:
    """Delete the temporary files of a killed process, and `work_directory` itself if that leaves it empty."""
    for log_directory in list_external_log_directories(work_directory):
        shutil.rmtree(log_directory, ignore_errors=True)
    with suppress(OSError):
        for path in (path for pattern in _TEMPORARY_PATTERNS for path in work_directory.glob(pattern)):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        work_directory.rmdir()
