"""Translation of DuckDB's and the operating system's errors, and recognition of those that mean corruption."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from shapedex_proto.common.errors import Error, LimitExceeded, StoreError

# An error that passes through an Arrow stream loses its type, so only the text identifies it. The patterns are anchored
# because a message can quote a user's SQL.
_STREAM_PREFIX = r"(C Data interface error: )?(IOError: )?"
_CORRUPTION_MESSAGE = re.compile(
    rf"{_STREAM_PREFIX}((IO Error: )?(Corrupt (database|WAL) file|Could not read enough bytes)"
    r"|Data Corruption Error|Serialization Error|FATAL Error.*Corrupt database file)",
    re.DOTALL,
)
_STREAM_IO_MESSAGE = re.compile(rf"{_STREAM_PREFIX}(IO|FATAL) Error")


class CorruptionError(StoreError):
    """The file at `path` is corrupt, as `cause` describes."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} is corrupt: {cause.rstrip('.')}. Stop writing to it, and run `shapedex restore BACKUP` with the "
            "latest backup that passes `shapedex verify`; the damaged file is kept"
        )


def is_corruption_message(message: str) -> bool:
    return bool(_CORRUPTION_MESSAGE.match(message))


@contextmanager
def translate_disk_errors(message_prefix: str, path: Path) -> Iterator[None]:
    """Raise disk errors as `StoreError` with `message_prefix`, and corruption of `path` as `CorruptionError`."""
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise LimitExceeded("the call exceeds the store's memory limit: use smaller batches") from None
    except Exception as error:
        message = str(error)
        if isinstance(error, Error) and not (isinstance(error, StoreError) and is_corruption_message(message)):
            raise
        if is_corruption_message(message):
            raise CorruptionError(path, re.sub(f"^{_STREAM_PREFIX}", "", message)) from None
        if isinstance(error, RuntimeError) and message == "Query interrupted":  # DuckDB's translation of SIGINT.
            raise KeyboardInterrupt from None
        is_duckdb_error = isinstance(error, duckdb.IOException | duckdb.FatalException | duckdb.TransactionException)
        if is_duckdb_error or _STREAM_IO_MESSAGE.match(message) or (isinstance(error, OSError) and error.errno):
            raise StoreError(f"{message_prefix}: {error}") from None
        raise
