"""Matching metadata to files: table rows by file name, or the names of parent directories."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from shapedex.files import count_common_parts, read_file
from shapedex.ingest.metadata_table import FIGURE_NAME, TableRow, is_file_name, parse_records, parse_table
from shapedex.ingest.workbook import WORKBOOK_SIGNATURES, read_workbook
from shapedex.messages import to_records
from shapedex_proto.common.errors import Error, InvalidInput
from shapedex_proto.common.tables import Table, describe_assumed_encoding

type _PathParts = tuple[str, ...]


class MetadataTable:
    """The rows of a table, indexed by file path and by shape name."""

    def __init__(self, source: str, key_column: str, rows: list[TableRow]) -> None:
        self.source, self.key_column, self._rows = source, key_column, rows
        self.columns = list(dict.fromkeys(column for row in rows for column in row.values))
        self._used_lines: set[int] = set()
        self._rows_by_path: dict[_PathParts, list[TableRow]] = defaultdict(list)
        self._rows_by_stem: dict[_PathParts, list[TableRow]] = defaultdict(list)
        self._figure_rows: dict[_PathParts, list[tuple[str, TableRow]]] = defaultdict(list)
        # Absolute paths may originate on another machine, so their common prefix is ignored.
        prefix_length = count_common_parts(_split_path(row.key)[:-1] for row in rows if _is_absolute(row.key))
        for row in rows:
            figure = FIGURE_NAME.fullmatch(row.key) if is_file_name(row.key) else None
            parts = _split_path(figure["file"] if figure else row.key)[prefix_length if _is_absolute(row.key) else 0 :]
            if figure:
                name_suffix = (figure["page"] or "") + (f" #{int(figure['number'])}" if figure["number"] else "")
                self._figure_rows[parts].append((name_suffix, row))
            else:
                self._rows_by_path[parts].append(row)
                if is_file_name(row.key):
                    self._rows_by_stem[_remove_extension(parts)].append(row)

    def find_file_row(self, file: Path, is_name_ambiguous: bool = False) -> dict[str, Any] | None:
        """Return the row whose key is the longest suffix of the path `file`, with or without its extension.

        If `is_name_ambiguous`, another input has the same file name, and a row for another directory does not match.
        """
        suffixes = _list_path_suffixes(file)
        candidates = [self._rows_by_path.get(key) for suffix in suffixes for key in (suffix, _remove_extension(suffix))]
        # A row for a.jpg also matches a.png, which may have been converted from it.
        candidates += [self._rows_by_stem.get(_remove_extension(suffix)) for suffix in suffixes]
        rows = _filter_by_directory(next(filter(None, candidates), []), file, is_name_ambiguous)
        return self._resolve_rows(rows, file.name) if rows else None

    def find_figure_rows(self, file: Path, is_name_ambiguous: bool = False) -> dict[str, dict[str, Any]]:
        """Return the rows for individual figures of the image `file`, by shape name."""
        rows_by_name = defaultdict(list)
        for name_suffix, row in next(filter(None, map(self._figure_rows.get, _list_path_suffixes(file))), []):
            rows_by_name[file.name + name_suffix].append(row)
        filtered = {name: _filter_by_directory(rows, file, is_name_ambiguous) for name, rows in rows_by_name.items()}
        return {name: self._resolve_rows(rows, name) for name, rows in filtered.items() if rows}

    def list_unused_keys(self) -> list[str]:
        """Return the keys of the rows that no lookup has matched."""
        return [row.key for row in self._rows if row.line not in self._used_lines]

    def get_rows_by_key(self) -> dict[str, dict[str, Any]]:
        """Return every row by its verbatim key. Different rows with one key are an error."""
        rows_by_key = defaultdict(list)
        for row in self._rows:
            rows_by_key[row.key].append(row)
        return {key: self._resolve_rows(rows, key, mark_used=False) for key, rows in rows_by_key.items()}

    def _resolve_rows(self, rows: list[TableRow], name: str, mark_used: bool = True) -> dict[str, Any]:
        """Return the values of `rows`, which must agree. Keys that match the case of `name` take precedence."""
        rows = [row for row in rows if re.split(r"[\\/]", row.key)[-1] in (name, PurePosixPath(name).stem)] or rows
        if conflict := next((row for row in rows if row.values != rows[0].values), None):
            raise InvalidInput(
                f"{self.source}: lines {rows[0].line} and {conflict.line} both match {name!r} and differ; "
                f"remove one, or prefix the name with its directory in column {self.key_column!r}"
            )
        self._used_lines.update(row.line for row in rows if mark_used)
        return dict(rows[0].values)


def read_table(path: Path) -> MetadataTable:
    """Read the delimited text file or workbook `path`, and detect the column that names each file or outline."""
    try:
        content = read_file(path)
        if not content:
            raise InvalidInput("the file is empty")
        if content.startswith(WORKBOOK_SIGNATURES):
            return MetadataTable(str(path), *parse_table(read_workbook(content)))
        if note := describe_assumed_encoding(content):
            warnings.warn(f"{path.name}: {note}", stacklevel=4)
        return MetadataTable(str(path), *parse_table(Table(content)))
    except Error as error:
        raise type(error)(f"{path}: {error}") from None


def read_frame(frame: Any) -> MetadataTable:
    """Convert a pandas or Polars data `frame`. A named index is treated as a column."""
    has_named_index = any(getattr(getattr(frame, "index", None), "names", ()))
    return MetadataTable("metadata", *parse_records(to_records(frame.reset_index() if has_named_index else frame)))


def label_from_directories(file: Path, root: Path, keys: Sequence[str]) -> dict[str, str]:
    """Map `keys` to the names of the directories above `file`: the last key to its parent. An empty key skips a level.

    `file` and `root` are absolute, and `root` is the highest directory that is used. Fewer levels than keys are an
    error, because the missing level is ambiguous.
    """
    names = [parent.name for parent in file.parents if parent.name and parent.is_relative_to(root)][: len(keys)]
    if len(names) < len(keys):
        raise InvalidInput(
            f"{file}: there are too few directories between it and {root} for the keys {', '.join(keys)}"
        )
    return {key: unicodedata.normalize("NFC", name) for key, name in zip(keys, names[::-1], strict=True) if key}


def _list_path_suffixes(file: Path) -> list[_PathParts]:
    parts = _split_path(str(file.absolute()))
    return [parts[start:] for start in range(len(parts))]


def _filter_by_directory(rows: list[TableRow], file: Path, is_name_ambiguous: bool) -> list[TableRow]:
    parent = _split_path(file.absolute().parent.name)
    matching_rows = [row for row in rows if row.directory and _split_path(row.directory)[-1:] == parent]
    return matching_rows or [row for row in rows if not (row.directory and is_name_ambiguous)]


def _is_absolute(key: str) -> bool:
    return re.match(r"[\\/]|[A-Za-z]:[\\/]", key) is not None


def _split_path(path: str) -> _PathParts:
    """Split `path` at either separator into case-folded NFC components."""
    parts = re.split(r"[\\/]", unicodedata.normalize("NFC", path).casefold())
    return tuple(part.strip() for part in parts if part not in ("", ".", ".."))


def _remove_extension(parts: _PathParts) -> _PathParts:
    return (*parts[:-1], PurePosixPath(parts[-1]).stem)
