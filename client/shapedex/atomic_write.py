"""Atomic file replacement."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shapedex_proto.common.errors import Error, InvalidInput
from shapedex_proto.common.permissions import create_private_file

TEMPORARY_FILE_PATTERN = f".{'[0-9a-f]' * 12}.part"


@contextmanager
def open_atomic(path: Path, error_type: type[Error] = InvalidInput, is_private: bool = False) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` if the block succeeds. File system errors raise `error_type`.

    With `is_private`, only the current user can open the file.
    """
    target = path.expanduser().resolve()  # Replace the target of a symbolic link, not the link.
    temporary = target.with_name(f".{os.urandom(6).hex()}.part")
    try:
        if is_private:
            create_private_file(temporary)
        else:
            temporary.touch(exist_ok=False)
        try:
            if target.exists() and not is_private:
                temporary.chmod(target.stat().st_mode & 0o777 | 0o600)
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None:  # shapedex.Timeout is also an OSError.
            raise
        raise error_type(f"{path}: cannot be written: {error.strerror}") from error


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file `path` with `content`, as `open_atomic` does."""
    with open_atomic(path) as temporary_path:
        temporary_path.write_bytes(content)
