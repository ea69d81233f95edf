"""Reading each input file together with its mask and its metadata."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from shapedex.export import is_export
from shapedex.files import InputFile, encode_image, to_absolute_path, walk_directory
from shapedex.ingest.metadata import MetadataTable, label_from_directories, read_frame, read_table
from shapedex.messages import to_json
from shapedex.results.add_report import AddReport, Failure
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.v1 import types_pb2 as types

type Metadata = Mapping[str, Any]

# The suffixes that annotation tools append to an image's name: `_mask`, `_seg0`, `_cp_masks`, `_gtFine_instanceIds`.
_MASK_SUFFIX = re.compile(
    r"[-_. ](cp_|gt(fine|coarse)_)?(masks?|seg(mentation|mented)?|labels?|(label|instance)ids"
    r"|instances?|gt|annotations?)[-_]?\d*$"
)


class _MaskDirectory:
    """A directory of masks, each named like its image, in the same subdirectory or at the top level."""

    def __init__(self, root: Path) -> None:
        self.root = root
        images = (path for path in walk_directory(root) if InputFile(path, root, False).is_image)
        paths_by_stem = {str(path.relative_to(root).with_suffix("")).casefold(): path for path in images}
        self._masks_by_stem: dict[str, list[Path]] = {stem: [path] for stem, path in paths_by_stem.items()}
        for stem in sorted(
            filter(_MASK_SUFFIX.search, paths_by_stem), key=lambda stem: (not stem.endswith("mask"), stem)
        ):
            self._masks_by_stem.setdefault(_MASK_SUFFIX.sub("", stem), []).append(paths_by_stem[stem])

    def find_mask(self, file: InputFile, is_name_ambiguous: bool) -> Path | None:
        """Return the mask of `file`. A top-level mask does not apply if another input has the same file name."""
        relative_path = file.path.relative_to(file.root)
        names = [relative_path] if is_name_ambiguous else [relative_path, Path(file.path.name)]
        stems = [stem for name in names for stem in (name.with_suffix(""), name)]
        masks = (mask for stem in stems for mask in self._masks_by_stem.get(str(stem).casefold(), ()))
        return next((mask for mask in masks if mask != file.path), None)


class Sidecars:
    """The `masks`, `metadata` and `folders` arguments of an add, resolved for each file."""

    def __init__(self, masks: Any, metadata: Any, directory_keys: Sequence[str] | None) -> None:
        self._directory_keys = [directory_keys] if isinstance(directory_keys, str) else list(directory_keys or ())
        self._metadata, self._masks, self._name_counts = metadata, masks, Counter[str]()
        self.table_path = to_absolute_path(metadata) if isinstance(metadata, str | os.PathLike) else None
        self._table = read_table(self.table_path) if self.table_path else None
        self._has_images, self._paths_with_all_rows = False, set[str]()
        if hasattr(metadata, "columns"):
            self._table = read_frame(metadata)
        elif not (self._table or isinstance(metadata, Mapping | None) or callable(metadata)):
            raise InvalidInput(
                f"`metadata` must be a path, a data frame, a mapping or a function, got {type(metadata).__name__}"
            )
        if isinstance(masks, str | os.PathLike) and to_absolute_path(masks).is_dir():
            self._masks = _MaskDirectory(to_absolute_path(masks))

    def select_inputs(self, files: list[InputFile]) -> list[InputFile]:
        """Return `files` without the masks and the table. Raise if the masks or the table match no file."""
        files = [file for file in files if file.path != self.table_path]
        if isinstance(self._masks, _MaskDirectory):
            root = self._masks.root
            files = [file for file in files if root == file.root or not file.path.is_relative_to(root)]
        self._name_counts = Counter(file.path.name for file in files)
        if isinstance(self._masks, _MaskDirectory):
            masks = set(map(self._find_mask, files))
            if masks == {None}:
                raise InvalidInput(f"`masks`: no file in {root} is named like {files[0].path.name} or any other image")
            files = [file for file in files if file.path not in masks]
        elif self._masks is not None and not callable(self._masks) and len(files) > 1:
            raise InvalidInput(f"`masks` must be a directory or a function for {len(files):,} images, got one mask")
        if (
            (table := self._table)
            and files
            and all(file.is_image and self._find_rows(table, file) == (None, {}) for file in files)
        ):
            raise InvalidInput(
                f"{table.source}: column {table.key_column!r} names neither {files[0].path.name} nor any other file"
            )
        self._has_images = any(file.is_image for file in files)
        return files

    @cached_property
    def batch_metadata(self) -> str:
        """The JSON of every row by name, for the outline files whose paths match no row."""
        return (
            to_json(self._fill_rows(self._table, self._table.get_rows_by_key(), None), "metadata")
            if self._table
            else ""
        )

    def attach_sidecars(self, message: types.File, file: InputFile, report: AddReport) -> types.File | None:
        """Add the mask and the metadata of `file` to `message`.

        Return None for an export among images, which would duplicate their shapes.
        """
        if self._has_images and not (file.is_explicit or file.is_image) and is_export(message.content):
            report.ignored.append(Failure(message.path, "the file is an export of shapes; pass its path to add it"))
            return None
        if (mask := self._find_mask(file)) is not None:
            message.mask = encode_image(mask)
        elif self._masks is not None and file.is_image:
            report.without_mask.append(message.path)
        file_row, shape_rows = self._find_rows(self._table, file) if self._table else (self._get_mapping(file), {})
        if self._table and file_row is None and not file.is_image:
            message.uses_batch_metadata = bool(self.batch_metadata)
            self._paths_with_all_rows.add(message.path)
        elif self._table and file_row is None and not shape_rows:
            report.without_metadata.append(message.path)
        metadata = dict(file_row or {})
        for key, name in (
            label_from_directories(file.path, file.root, self._directory_keys) if self._directory_keys else {}
        ).items():
            metadata[key] = name if metadata.get(key) is None else metadata[key]
        message.metadata = to_json(metadata, "metadata") if metadata else ""
        message.metadata_by_name = to_json(shape_rows, "metadata") if shape_rows else ""
        return message

    def list_unused_rows(self, report: AddReport) -> list[str]:
        """Return the keys of the rows that matched no file, or nothing if an outline file may have used any row."""
        rejected_paths = {path for path, _ in report.ignored + report.failed}
        return self._table.list_unused_keys() if self._table and self._paths_with_all_rows <= rejected_paths else []

    def _find_mask(self, file: InputFile) -> Any:
        if isinstance(self._masks, _MaskDirectory):
            return self._masks.find_mask(file, self._name_counts[file.path.name] > 1)
        return self._masks(file.path) if callable(self._masks) else self._masks

    def _get_mapping(self, file: InputFile) -> Metadata | None:
        mapping = self._metadata(file.path) if callable(self._metadata) else self._metadata
        if not isinstance(mapping, Mapping | None):
            raise InvalidInput(f"the `metadata` function must return a mapping, got {type(mapping).__name__}")
        return mapping

    def _find_rows(self, table: MetadataTable, file: InputFile) -> tuple[Metadata | None, dict[str, Metadata]]:
        """Return the row of `file`, and the rows of its figures by name. An empty cell deletes its key."""
        is_name_ambiguous = self._name_counts[file.path.name] > 1
        file_row = table.find_file_row(file.path, is_name_ambiguous)
        figure_rows = table.find_figure_rows(file.path, is_name_ambiguous) if file.is_image else {}
        filled_row = None if file_row is None else dict.fromkeys(table.columns) | file_row
        return filled_row, self._fill_rows(table, figure_rows, file_row)

    def _fill_rows(self, table: MetadataTable, rows: dict[str, Any], file_row: Metadata | None) -> dict[str, Metadata]:
        """Return `rows` with None in each empty cell, unless `file_row` or a directory name provides that key."""
        nulls = {key: None for key in table.columns if key not in (file_row or ()) and key not in self._directory_keys}
        return {name: nulls | row for name, row in rows.items()}
