"""File permissions for secrets and stores: mode bits on POSIX, and access control lists on Windows."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

if sys.platform == "win32":
    import pywintypes
    import win32api
    import win32file
    import win32security

    _DACL = win32security.DACL_SECURITY_INFORMATION
    # An SDDL entry that grants access to Everyone, Authenticated Users, Users, Guests or interactive users.
    _PUBLIC_ENTRY = re.compile(r"\(A;[^)]*;(WD|AU|BU|BG|IU)\)")

    def create_private_file(path: Path) -> None:
        """Create the empty file `path`, which must not exist, with access for the current user and the system only."""
        with _translate_errors(path):
            token = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32security.TOKEN_QUERY)
            user = win32security.ConvertSidToStringSid(
                win32security.GetTokenInformation(token, win32security.TokenUser)[0]
            )
            attributes = pywintypes.SECURITY_ATTRIBUTES()
            attributes.SECURITY_DESCRIPTOR = win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(
                f"D:P(A;;FA;;;{user})(A;;FA;;;SY)", win32security.SDDL_REVISION_1
            )
            win32file.CreateFile(
                str(path), win32file.GENERIC_WRITE, 0, attributes, win32file.CREATE_NEW, 0, None
            ).Close()

    def is_accessible_to_others(path: Path, allow_group: bool) -> bool:
        """Return whether a built-in group of all users can open `path`. Named groups are always allowed."""
        with _translate_errors(path):
            descriptor = win32security.GetFileSecurity(str(path), _DACL)
            text = win32security.ConvertSecurityDescriptorToStringSecurityDescriptor(
                descriptor, win32security.SDDL_REVISION_1, _DACL
            )
        return descriptor.GetSecurityDescriptorDacl() is None or bool(_PUBLIC_ENTRY.search(text))

    def copy_permissions(source: Path, destination: Path, best_effort: bool = False) -> None:
        """Copy the access control list of `source` to `destination`. `best_effort` has no effect on Windows."""
        with _translate_errors(destination):
            win32security.SetFileSecurity(str(destination), _DACL, win32security.GetFileSecurity(str(source), _DACL))

    def is_readable_by_all(path: Path) -> bool:
        return is_accessible_to_others(path, allow_group=True)

    @contextmanager
    def _translate_errors(path: Path) -> Iterator[None]:
        try:
            yield
        except pywintypes.error as error:
            raise OSError(None, error.strerror, str(path), error.winerror) from None

else:

    def create_private_file(path: Path) -> None:
        """Create the empty file `path`, which must not exist, with access for its owner only."""
        path.touch(0o600, exist_ok=False)

    def is_accessible_to_others(path: Path, allow_group: bool) -> bool:
        """Return whether users other than the owner of `path` can open it, ignoring its group if `allow_group`."""
        return bool(path.stat().st_mode & (0o007 if allow_group else 0o077))

    def is_readable_by_all(path: Path) -> bool:
        """Return whether every user can read `path` and enter its directories."""
        return path.stat().st_mode & 0o444 == 0o444 and all(parent.stat().st_mode & 0o001 for parent in path.parents)

    def copy_permissions(source: Path, destination: Path, best_effort: bool = False) -> None:
        """Copy the mode, group and owner of `source` to `destination`.

        Only root can change the owner. That raises `PermissionError`, unless `best_effort` is set.
        """
        status = source.stat()
        if destination.stat().st_mode != status.st_mode:  # Some file systems reject every change of mode.
            shutil.copymode(source, destination)
        try:
            if destination.stat().st_gid != status.st_gid:
                os.chown(destination, -1, status.st_gid)
            if destination.stat().st_uid != status.st_uid:
                os.chown(destination, status.st_uid, -1)
        except PermissionError as error:
            if not best_effort:
                raise PermissionError(error.errno, "only its owner or root can replace the file", str(source)) from None
