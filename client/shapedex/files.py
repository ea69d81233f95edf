"""Finding and reading the caller's files. The server receives their bytes and never opens their paths."""

import glob
import io
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shapedex_proto.common.errors import Error, InvalidInput, LimitExceeded, NotFound
from shapedex_proto.common.formats import MAX_FILE_BYTES, OUTLINE_SUFFIXES, SUFFIXES

type PathLike = str | os.PathLike[str]
type SkipCallback = Callable[[Path, str], object]

_SURROGATE_ESCAPE = re.compile("[\udc80-\udcff]")
_PERCENT_ESCAPE = re.compile("%([89A-F][0-9A-F])")
# Of Synology, QNAP, freedesktop.org, macOS archives, Lightroom, Capture One, and web galleries.
_THUMBNAIL_DIRECTORY = re.compile(
    r"@eaDir|\.?@__thumb|\.(sh_)?thumbnails|\.thumbs?|_{1,2}thumbs|__MACOSX|.*\.lrdata|CaptureOne", re.IGNORECASE
)
_THUMBNAILS_REASON = "it contains thumbnails or metadata that a file manager or a photo tool generated"
_SYSTEM_DIRECTORIES = frozenset({"$recycle.bin", "system volume information", "#recycle", "@recycle", "#snapshot"})
_SYSTEM_FILES = frozenset({"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"})


class InputFile(NamedTuple):
    """A file to add."""

    path: Path
    root: Path
    """The directory that the caller passed, or else the root of the file system."""
    is_explicit: bool
    """Whether the caller passed this path itself, not a directory or a pattern."""

    @property
    def is_image(self) -> bool:
        return self.path.suffix.lower() not in OUTLINE_SUFFIXES


def to_absolute_path(path: PathLike) -> Path:
    """Return the path that identifies a file in the store. Symbolic links are not resolved.

    Each component has the letter case that it has on disk, so that a file has one path on Windows and macOS. The result
    of `escape_path`, as in `Shape.image`, is converted back.
    """
    if not isinstance(path, str | os.PathLike) or path == "":  # An empty path would select the working directory.
        raise InvalidInput(f"expected a path, got {path!r:.40}; pass arrays to add_outlines or add_series")
    text = os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111
    if "%" in text and not os.path.lexists(text) and os.path.lexists(unescape_path(text)):
        text = unescape_path(text)
    return _restore_letter_case(Path(text)) if sys.platform in ("win32", "darwin") else Path(text)


def _restore_letter_case(path: Path) -> Path:
    result = Path(path.anchor.upper() if len(path.drive) == 2 else path.anchor)
    for name in path.parts[1:]:
        try:
            names, names_by_key = _list_names(result, result.stat().st_mtime_ns)
        except OSError:
            names, names_by_key = {name}, {}
        is_case_variant = name not in names and os.path.lexists(result / name)
        result /= names_by_key.get(_normalize_name(name), name) if is_case_variant else name
    return result


@lru_cache(maxsize=64)
def _list_names(directory: Path, _modification_time: int) -> tuple[set[str], dict[str, str]]:
    names = {path.name for path in directory.iterdir()}
    return names, {_normalize_name(name): name for name in names}


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def escape_path(path: Path) -> str:
    """Return `path` as valid Unicode, with the bytes that are not UTF-8 percent-encoded."""
    return _SURROGATE_ESCAPE.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", str(path))


def unescape_path(text: str) -> str:
    """Return the path from which `escape_path` produced `text`."""
    return _PERCENT_ESCAPE.sub(lambda match: chr(0xDC00 + int(match[1], 16)), text)


def count_common_parts(paths: Iterable[Sequence[str]]) -> int:
    """Return the length of the common prefix of `paths`, each a sequence of components."""
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


def to_path_list(paths: Any) -> list[Any]:
    """Return one path, or an iterable of paths, as a list."""
    return list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]


def _discard_skip_reason(path: Path, reason: str) -> None:
    pass


def find_files(paths: PathLike | Iterable[PathLike], on_skip: SkipCallback = _discard_skip_reason) -> list[InputFile]:
    """Expand files, directories (recursively) and glob patterns to distinct files, in order.

    A single missing path is an error. In a list it is returned, and fails when it is read.

    Args:
        paths: One path or pattern, or several.
        on_skip: Called with the path and the reason of each file or directory that is found but not returned.
    """
    files: dict[Path, InputFile] = {}
    for pattern in to_path_list(paths):
        path = to_absolute_path(pattern)
        if os.path.isdir(path):  # noqa: PTH112
            expanded = [InputFile(file, path, False) for file in walk_directory(path, on_skip)]
        elif not os.path.lexists(path) and (matches := glob.glob(os.path.expanduser(pattern), recursive=True)):  # noqa: PTH111, PTH207
            expanded = [
                InputFile(file, Path(file.anchor), False) for file in _expand_matches(str(pattern), matches, on_skip)
            ]
        elif pattern is paths and not os.path.lexists(path):
            raise NotFound(f"{path}: no such file or directory")
        else:
            expanded = [InputFile(path, Path(path.anchor), True)]
        for file in expanded:
            files.setdefault(file.path, file)
    return _remove_links(files, on_skip)


def _expand_matches(pattern: str, matches: list[str], on_skip: SkipCallback) -> Iterator[Path]:
    for match in sorted(matches):
        path = to_absolute_path(match)
        # The user may name a thumbnail directory explicitly, but a wildcard does not select one.
        if any(_THUMBNAIL_DIRECTORY.fullmatch(part) and part not in pattern for part in Path(match).parts):
            on_skip(path, _THUMBNAILS_REASON)
        elif path.is_dir():
            yield from walk_directory(path, on_skip)
        elif _accept_file(path, on_skip):
            yield path


def _remove_links(files: dict[Path, InputFile], on_skip: SkipCallback) -> list[InputFile]:
    """Of the `files` that resolve to one file, retain the target if it is among them, or else the first link."""
    resolve_links = create_link_resolver()
    real_paths = {path: resolve_links(path) for path in files}
    retained_paths: dict[Path, Path] = {}
    for path in sorted(files, key=lambda path: (path != real_paths[path], path.name != real_paths[path].name)):
        if (retained_path := retained_paths.setdefault(real_paths[path], path)) != path:
            on_skip(path, f"it links to the same file as {escape_path(retained_path)}")
    return [file for path, file in files.items() if retained_paths[real_paths[path]] == path]


def create_link_resolver() -> Callable[[Path], Path]:
    """Return a function that resolves the symbolic links in a path, and that resolves each directory only once."""
    resolve_directory = cache(lambda directory: Path(os.path.realpath(directory)))
    return lambda path: (
        Path(os.path.realpath(path)) if path.is_symlink() else resolve_directory(path.parent) / path.name
    )


def walk_directory(root: Path, on_skip: SkipCallback = _discard_skip_reason) -> Iterator[Path]:
    """Yield the supported files below `root`, then each directory that cannot be listed.

    Unsupported and hidden files, and hidden and thumbnail directories, are passed to `on_skip`.
    """
    real_root, visited, errors = os.path.realpath(root), set[str](), list[OSError]()
    for directory, subdirectories, names in os.walk(root, onerror=errors.append, followlinks=True):
        visited.add(os.path.realpath(directory))
        yield from (path for name in sorted(names) if _accept_file(path := Path(directory, name), on_skip))
        subdirectories[:] = [
            name
            for name in sorted(subdirectories)
            if _accept_directory(path := Path(directory, name), on_skip)
            and not _is_redundant_link(path, real_root, visited)
        ]
    yield from (Path(error.filename) for error in errors)


def _accept_directory(path: Path, on_skip: SkipCallback) -> bool:
    if _THUMBNAIL_DIRECTORY.fullmatch(path.name):
        on_skip(path, _THUMBNAILS_REASON)
    elif path.name.startswith(".") or path.name.lower() in _SYSTEM_DIRECTORIES:
        on_skip(path, "it is a hidden or system directory")
    else:
        return True
    return False


def _is_redundant_link(path: Path, real_root: str, visited: set[str]) -> bool:
    """Return whether the directory `path` is reached by another path, given the real paths `visited` so far."""
    target = Path(os.path.realpath(path))
    if (path.is_symlink() or path.is_junction()) and target.is_relative_to(real_root):
        return str(target) in visited or not any(part.startswith(".") for part in target.relative_to(real_root).parts)
    return str(target) in visited


def _accept_file(path: Path, on_skip: SkipCallback) -> bool:
    """Return whether to add `path`. The files that file managers write, such as .DS_Store, are not reported."""
    is_supported, name = path.suffix.lower() in SUFFIXES, path.name.lower()
    if is_supported and not name.startswith("."):
        return True
    if is_supported and not name.startswith("._"):
        on_skip(path, "it is a hidden file")
    elif not name.startswith(".") and name not in _SYSTEM_FILES:
        on_skip(path, f"the suffix {path.suffix.lower()!r} is not supported" if path.suffix else "it has no suffix")
    return False


def read_file(path: Path) -> bytes:
    """Return the content of `path`. Errors are those of `open_file`."""
    with open_file(path) as file:
        return file.read()


@contextmanager
def open_file(path: Path) -> Iterator[io.BufferedReader]:
    """Open the regular file `path` for reading. An error states the cause, and the caller adds the path."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise InvalidInput("the path is a directory" if path.is_dir() else "the path is not a regular file")
        if size > MAX_FILE_BYTES:
            raise LimitExceeded(f"the file size must be at most {MAX_FILE_BYTES:,} bytes, got {size:,}")
        with path.open("rb") as file:
            yield file
    except Error:  # Timeout is also an OSError.
        raise
    except FileNotFoundError:
        raise NotFound("no such file") from None
    except OSError as error:
        raise InvalidInput(f"the file cannot be read: {error.strerror}") from None


def encode_image(image: Any) -> bytes:
    """Return the encoded bytes of `image`: a path, bytes, a Pillow image or a pixel array."""
    if isinstance(image, str | os.PathLike):
        path = to_absolute_path(image)
        try:
            return read_file(path)
        except Error as error:
            raise type(error)(f"{path}: {error}") from None
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    from PIL import Image, ImageOps

    try:
        if isinstance(image, np.ndarray):
            image = Image.fromarray(image.astype(np.int32) if image.dtype == np.int64 else image)
        if not isinstance(image, Image.Image):
            raise TypeError(f"got {type(image).__name__}")
        image, buffer = ImageOps.exif_transpose(image), io.BytesIO()
        if image.mode in ("P", "PA") or "transparency" in image.info:
            image.save(buffer, "PNG", compress_level=0)
        else:
            image.save(buffer, "TIFF", compression="raw")
    except (TypeError, ValueError, OSError) as error:
        raise InvalidInput(f"an image must be a path, bytes, a Pillow image or a pixel array: {error}") from None
    return buffer.getvalue()
