"""The result of an add."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from shapedex.results.annotations import Annotation, Annotations
from shapedex.results.base import QueryContext, Reportable
from shapedex_proto.common.columns import unpack_ids
from shapedex_proto.v1 import service_pb2 as api


class Failure(NamedTuple):
    """A file that was not added."""

    path: str
    reason: str


@dataclass
class AddReport(Reportable):
    """The result of an add."""

    origin: QueryContext = field(repr=False)
    added: int = 0
    """The number of new shapes."""
    skipped: int = 0
    """The number of unchanged files."""
    moved: int = 0
    """The number of files that were recognised by their content, and whose stored path was updated."""
    relabelled: int = 0
    """The number of unchanged pages whose metadata was updated."""
    rejected: int = 0
    """The number of figures that were excluded because they had been deleted. `revert_annotations` restores them."""
    orphaned_annotations: Annotations | list[Annotation] = field(default_factory=list)
    """The annotations of replaced or pruned files whose figures could not be identified."""
    orphaned_ids: list[int] = field(default_factory=list, repr=False)
    """The ids of the annotations that any batch orphaned, even if a later one attached them again."""
    updated_ids: list[int] = field(default_factory=list, repr=False)
    """The ids of the shapes that already existed under their external ids."""
    replacements: dict[str, str] = field(default_factory=dict, repr=False)
    """The reason why each file replaced its stored version, by path."""
    missing: list[str] = field(default_factory=list)
    """Stored files that are no longer in the added directories. With `prune`, they have been deleted."""
    failed: list[Failure] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    """The number of rejected components, by reason."""
    ignored: list[Failure] = field(default_factory=list, repr=False)
    """The directory entries that were not added: unsupported or hidden files, links, thumbnails, notes and tables."""
    notes: dict[str, list[str]] = field(default_factory=dict)
    """The paths of the ambiguous files, by the assumption that was made in reading them."""
    without_metadata: list[str] = field(default_factory=list, repr=False)
    """The images that have no row in the metadata table."""
    unused_rows: list[str] = field(default_factory=list, repr=False)
    """The keys of the metadata table's rows that match no file."""
    without_mask: list[str] = field(default_factory=list, repr=False)
    """The images that have no mask in the mask directory, and were segmented without one."""
    ids: list[int] = field(default_factory=list, repr=False)
    """The ids of the new shapes of the files, or the id of each outline or series."""
    low_confidence_ids: list[int] = field(default_factory=list, repr=False)
    """The ids of the new shapes whose `confidence` is under 0.5."""
    image_ids: list[int] = field(default_factory=list, repr=False)
    """The pages of the new and the unchanged files."""
    new_image_ids: list[int] = field(default_factory=list, repr=False)
    """The pages of the new files."""
    needs_zscore: bool = field(default=False, repr=False)
    """Whether a file failed because its series require `normalize="zscore"`."""

    @property
    def replaced(self) -> int:
        """The number of files that replaced their stored version."""
        return len(self.replacements)

    def merge_response(self, response: api.AddResponse, explicit_paths: set[str]) -> None:
        """Accumulate the `response` to one batch. An unrelated file is a failure only if it is in `explicit_paths`."""
        self.ids += unpack_ids(response.shape_ids).tolist()
        self.updated_ids += response.updated_ids
        self.added = len(self.ids) - len(self.updated_ids)
        self.rejected += response.rejected
        self.orphaned_ids += response.orphaned_annotation_ids
        self.low_confidence_ids += response.low_confidence_ids
        self.image_ids += response.image_ids
        self.new_image_ids += response.new_image_ids
        self.skipped += response.skipped
        self.relabelled += response.relabelled
        self.replacements.update(response.replaced)
        self.dropped.update(dict(response.dropped))
        for note in response.notes:
            self.notes.setdefault(note.text, []).append(note.path)
        for failure in response.failed:
            is_ignored = failure.unrelated and failure.path not in explicit_paths
            (self.ignored if is_ignored else self.failed).append(Failure(failure.path, failure.reason))
            self.needs_zscore |= failure.needs_zscore
