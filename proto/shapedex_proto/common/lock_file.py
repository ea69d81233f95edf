"""The file `STORE.lock`, which is locked while a process has the store open, and records its server's address.

The operating system releases the lock whenever the process ends, so a stale file is harmless.

The filelock package does not fit: its file locks are exclusive, so probing clients would take each other for owners.
"""

import json
import os
import struct
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from shapedex_proto.common.errors import StoreError

if sys.platform == "win32":
    import msvcrt

    import pywintypes
    import win32con
    import win32file
    import winerror

    from shapedex_proto.common.permissions import create_private_file
else:
    import fcntl

# `find_lock_owner` locks the file briefly, and an owner that is closing holds it slightly longer.
_MAX_ATTEMPTS, _RETRY_DELAY_SECONDS = 25, 0.02

_held_files: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


class LockOwner(NamedTuple):
    """The process that has a store open. A server also records a loopback address and a per-process token."""

    pid: int
    address: str = ""
    token: str = ""


class LockFile:
    """An exclusive lock on a store."""

    def __init__(self, store_path: Path) -> None:
        self._path = _get_lock_path(store_path)
        for _ in range(_MAX_ATTEMPTS):
            if file := _open_locked(self._path):
                self._file, self._status = file, os.fstat(file.fileno())
                _held_files.add(file)
                self.write_owner()
                return
            time.sleep(_RETRY_DELAY_SECONDS)
        raise StoreError(_describe_conflict(store_path))

    def write_owner(self, address: str = "", token: str = "") -> None:
        """Record this process as the owner, with the loopback `address` and `token` of its server."""
        self._file.seek(0)
        self._file.truncate()
        with suppress(OSError):  # On a full disk, the store must still open for reading.
            self._file.write(json.dumps(LockOwner(os.getpid(), address, token)._asdict()).encode())

    def is_current(self) -> bool:
        """Return whether this process holds the lock, and its file has been neither deleted nor replaced."""
        try:
            return not self._file.closed and os.path.samestat(self._status, self._path.stat())
        except OSError:
            return False

    def release(self) -> None:
        is_current = self.is_current()
        if sys.platform == "win32":  # An open file cannot be deleted there, which also protects the next owner's.
            self._file.close()
        if is_current:
            with suppress(OSError):
                self._path.unlink()
        self._file.close()


@contextmanager
def lock_open_file(path: Path) -> Iterator[None]:
    """Replace this process's POSIX lock on the writable file `path` by an open file description lock.

    Linux only. Other processes see the same lock, but closing another descriptor of the file, as a copy does, does not
    release it.
    """
    import fcntl

    with path.open("r+b", buffering=0) as file:
        os.lockf(file.fileno(), os.F_ULOCK, 0)
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
        _held_files.add(file)
        yield


def find_lock_owner(store_path: Path) -> LockOwner | None:
    """Return the recorded owner of the lock on `store_path`, or None if it is not locked."""
    try:
        with _get_lock_path(store_path).open("rb", buffering=0) as file:
            return None if _try_lock(file, shared=True) else LockOwner(**json.load(file))
    except OSError, ValueError, TypeError:
        return None


def _get_lock_path(store_path: Path) -> Path:
    return store_path.with_name(f"{store_path.name}.lock")


def _open_locked(path: Path) -> IO[bytes] | None:
    try:
        file = os.fdopen(_open_private_file(path), "r+b", buffering=0)
    except FileNotFoundError:  # On Windows, the previous owner can delete the file between its creation and opening.
        if path.parent.is_dir():
            return None
        raise
    except PermissionError:
        if not path.exists():
            raise
        raise StoreError(
            f"another user has {path.with_suffix('')} open: connect to their server's URL, with a token. "
            f"If their process has ended, delete {path}"
        ) from None
    # A link count of 0 means that the previous owner has just unlinked the file.
    if _try_lock(file, shared=False) and os.fstat(file.fileno()).st_nlink:
        return file
    file.close()
    return None


if sys.platform == "win32":

    def _open_private_file(path: Path) -> int:
        with suppress(FileExistsError):
            create_private_file(path)
        return os.open(path, os.O_RDWR)

    def _try_lock(file: IO[bytes], shared: bool) -> bool:
        overlapped = pywintypes.OVERLAPPED()
        overlapped.Offset = 1 << 20  # A locked byte cannot be read, so lock one beyond the end.
        flags = win32con.LOCKFILE_FAIL_IMMEDIATELY | (0 if shared else win32con.LOCKFILE_EXCLUSIVE_LOCK)
        try:
            win32file.LockFileEx(msvcrt.get_osfhandle(file.fileno()), flags, 1, 0, overlapped)
        except pywintypes.error as error:
            if error.winerror == winerror.ERROR_LOCK_VIOLATION:
                return False
            raise OSError(None, error.strerror, None, error.winerror) from None
        return True

else:

    def _open_private_file(path: Path) -> int:
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    def _try_lock(file: IO[bytes], shared: bool) -> bool:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError, PermissionError:
            return False
        return True


def _describe_conflict(store_path: Path) -> str:
    owner = find_lock_owner(store_path)
    process = f"process {owner.pid}" if owner else "another process"
    if owner and owner.address:
        return f"a server ({process}, at {owner.address}) already has {store_path} open: use that one, or stop it first"
    return (
        f"{store_path} is open in {process}: wait for it to finish, or close it there. "
        f"To share the store, run `shapedex serve --db {store_path}`, and all connections will use that server"
    )


def _close_inherited_files() -> None:
    """Close a forked child's descriptors, which would keep the parent's locks alive if the parent were killed."""
    while _held_files:
        _held_files.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_files)
