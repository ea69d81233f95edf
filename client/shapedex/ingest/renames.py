"""Detecting stored files that were renamed, moved or deleted."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from shapedex.files import InputFile, create_link_resolver, escape_path, open_file, unescape_path
from shapedex.transports import Transport
from shapedex_proto.common.errors import Error, InvalidInput
from shapedex_proto.v1 import service_pb2 as api

_MAX_DIGEST_FILTER_SIZE = 64  # Up to this file count, only the stored files with the same digests are listed.
_MOUNT_PARENT = re.compile(r"/Volumes|/mnt|/media|(/run)?/media/[^/]+")


class RenameDetector:
    """Compares the stored files of a source with the `files` that the caller's `paths` expanded to."""

    def __init__(
        self, transport: Transport, template: api.AddRequest, files: list[InputFile], paths: list[Path]
    ) -> None:
        self._paths = {escape_path(file.path): file.path for file in files}
        self._directories = list(filter(os.path.isdir, paths))
        self._get_digest = cache(lambda path: compute_digest(self._paths[path]))
        request = api.ListFilesRequest(collection=template.collection, source=template.source)
        if not self._directories and len(files) <= _MAX_DIGEST_FILTER_SIZE:
            request.digests.extend(map(self._get_digest, self._paths))
        responses = transport.stream("ListFiles", request) if files or self._directories else ()
        self._stored_digests = {path: digest for response in responses for path, digest in response.digests.items()}
        self._absent_paths = set(filter(_is_deleted, self._stored_digests.keys() - self._paths.keys()))
        self.moves: dict[str, str] = {}
        """The new path of each moved file, by its old path."""
        if self._absent_paths:
            self._match_moves()
        self.links = self._match_links()
        """The stored path of the file that each new path links to, by the new path."""

    def get_stored_digests(self) -> dict[str, str]:
        """Return the digest of each stored file by the path that it has after the `moves`."""
        return {self.moves.get(path, path): digest for path, digest in self._stored_digests.items()}

    def list_missing_paths(self) -> list[str]:
        """Return the stored paths in the added directories whose files were deleted, and not moved."""
        prefixes = tuple(escape_path(directory / "_")[:-1] for directory in self._directories)
        return sorted(path for path in self._absent_paths - self.moves.keys() if path.startswith(prefixes))

    def check_mounted(self) -> None:
        """Raise if a missing file may be on an unmounted drive.

        A mount point either remains as a directory without files of the missing kind, or is removed from a parent
        that contains only mount points. A directory whose files have all moved has no missing file.
        """
        non_empty_directories = {
            (directory, is_image)
            for parent, is_image in _list_parents(self._paths)
            for directory in (parent, *parent.parents)
        }
        for parent, is_image in _list_parents(self.list_missing_paths()):
            directory = next(filter(_is_directory, (parent, *parent.parents)))
            if (directory, is_image) not in non_empty_directories or _MOUNT_PARENT.fullmatch(str(directory)):
                raise InvalidInput(
                    f"`prune` was rejected and nothing was changed: the stored files in {parent} are missing, and it "
                    "may be an unmounted drive. Mount it or, if the files were deleted, delete that path from the "
                    "collection with delete(images=…) or `shapedex delete --image`"
                )

    def _match_moves(self) -> None:
        """Match each new path to an absent one by digest, through any chain of renames onto stored paths."""
        absent, present = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for path in sorted(self._absent_paths, reverse=True):
            absent[self._stored_digests[path]].append(path)
        for path in self._stored_digests.keys() & self._paths.keys():
            present[self._stored_digests[path]].append(path)
        for target in (path for path in self._paths if path not in self._stored_digests):
            chain = {}
            while not absent[digest := self._get_digest(target)] and (
                source := self._pop_changed_path(present[digest])
            ):
                chain[source], target = target, source
            if absent[digest]:
                self.moves |= chain | {absent[digest].pop(): target}

    def _match_links(self) -> dict[str, str]:
        """Return the new paths that link to a stored file. A stored link moves to its target, if that is a new path."""
        new_paths = self._paths.keys() - self._stored_digests.keys() - set(self.moves.values())
        other_paths = self._stored_digests.keys() - self._paths.keys() - self._absent_paths if new_paths else ()
        resolve_links, links = create_link_resolver(), {}
        stored_paths = {resolve_links(Path(path)): path for path in sorted(other_paths)}
        for path in new_paths if stored_paths else ():
            real_path = resolve_links(self._paths[path])
            if real_path == self._paths[path] and real_path in stored_paths:
                self.moves[stored_paths[real_path]] = path
            elif real_path in stored_paths:
                links[path] = stored_paths[real_path]
        return links

    def _pop_changed_path(self, paths: list[str]) -> str | None:
        while paths:
            if self._get_digest(path := paths.pop()) != self._stored_digests[path]:
                return path
        return None


def _list_parents(escaped_paths: Iterable[str]) -> set[tuple[Path, bool]]:
    """Return the distinct pairs of a file's directory and whether the file is an image."""
    return {(path.parent, InputFile(path, path, False).is_image) for path in map(Path, escaped_paths)}


def _is_directory(escaped_path: Path) -> bool:
    return any(map(os.path.isdir, _list_unescaped_paths(str(escaped_path))))


def _list_unescaped_paths(escaped_path: str) -> set[str]:
    """Return the paths that `escape_path` may have converted to `escaped_path`."""
    return {escaped_path, unescape_path(escaped_path)}


def compute_digest(path: Path) -> str:
    """Return the SHA-256 of the file `path`, or an empty string if it cannot be read."""
    try:
        with open_file(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except Error:  # The add reports the error when it reads the file.
        return ""


def _is_deleted(escaped_path: str) -> bool:
    """Return False also for a path that is inaccessible, or is behind a link to an unmounted drive."""
    return all(_is_absent(Path(path)) for path in _list_unescaped_paths(escaped_path))


def _is_absent(path: Path) -> bool:
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError) and os.path.isdir(next(filter(os.path.lexists, path.parents), ""))  # noqa: PTH112
    return False
