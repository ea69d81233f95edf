"""Transfer of orphaned annotations to the pages that an add stores.

Replacing or deleting a page orphans all its annotations. They are then matched against each page with the same content,
whatever its path, and against the new page at the same path if that is a rescan, rotation or crop of it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import PureWindowsPath

import numpy as np

from shapedex_server.ingest.annotated_pages import AnnotatedPage, load_page, save_page
from shapedex_server.ingest.figure_matching import (
    MIN_SAME_OUTLINE_IOU,
    estimate_page_transforms,
    get_content_key,
    has_same_content,
    is_mapped_unambiguously,
    match_edited_page,
    match_figures,
    match_named_shapes,
    overlaps_any_shape,
    transform_outline,
)
from shapedex_server.runtime.execution import Executor
from shapedex_server.snapshots.snapshot import WriteTransaction
from shapedex_server.store.annotations import (
    Annotation,
    delete_annotations,
    delete_unused_previous_images,
    read_annotations,
    read_previous_images,
    write_annotations,
)
from shapedex_server.store.images import find_converted_pages, find_pages_by_digest, read_pages
from shapedex_server.store.rows import ImageRow

_MAX_SUCCESSOR_PAIRS = 256  # Each comparison takes about 15 ms. Beyond this, only pages of one name are compared.


class AnnotationTransfer:
    """The orphaned annotations of the previous pages with one of `paths` or `digests`, within one transaction."""

    def __init__(self, transaction: WriteTransaction, paths: Sequence[str], digests: Sequence[str]) -> None:
        self._transaction, cursor, collection_id = transaction, transaction.cursor, transaction.settings.id
        self._previous_pages = read_previous_images(cursor, collection_id, paths, digests)
        self._orphans: dict[int, list[Annotation]] = defaultdict(list)
        image_ids = [image.id for image in self._previous_pages]
        for annotation in read_annotations(cursor, collection_id, "image_id", image_ids, "is_orphaned"):
            self._orphans[annotation.image_id].append(annotation)
        self._transferred_ids: set[int] = set()
        self._remainders: dict[int, Annotation] = {}

    def apply_to_new_pages(self, pages: Sequence[AnnotatedPage], executor: Executor) -> None:
        """Attach the annotations to `pages`, which are not stored yet."""
        pairs = _pair_pages(self._previous_pages, pages) if self._previous_pages else []
        estimates = executor.disable_progress().map(
            lambda pair: estimate_page_transforms(pair[0], pair[1].image), pairs
        )
        for (previous, page), transforms in zip(pairs, estimates, strict=True):
            # Even without a transform, the rows must not be applied again by the new page's figure numbers.
            page.image.metadata_by_name = previous.metadata_by_name or page.image.metadata_by_name
            self._transfer_annotations(previous, page, transforms, overwrite=True)

    def apply_to_stored_copies(self, replaced_ids: Sequence[int], new_pages: Sequence[AnnotatedPage]) -> None:
        """Attach the remaining orphans of the pages `replaced_ids` to identical pages that an earlier batch stored.

        This completes a swap of two file names that spans two batches.
        """
        skipped_digests, replaced = {page.image.digest for page in new_pages}, set(replaced_ids)
        remaining = [
            previous
            for previous in self._previous_pages
            if previous.id in replaced
            and previous.digest not in skipped_digests
            and any(orphan.id not in self._transferred_ids for orphan in self._orphans[previous.id])
        ]
        cursor, collection_id = self._transaction.cursor, self._transaction.settings.id
        copy_ids = find_pages_by_digest(cursor, collection_id, [page.digest for page in remaining]) if remaining else {}
        for previous in remaining:
            if copy_id := copy_ids.get((previous.digest, previous.page)):
                page = load_page(self._transaction, copy_id)
                self._transfer_annotations(previous, page, [np.eye(3)], overwrite=False)
                save_page(self._transaction, page)

    def apply_to_successors(self, pruned_ids: Sequence[int], successor_ids: Sequence[int], executor: Executor) -> None:
        """Attach the annotations of each of the pages `pruned_ids` to the only stored page that is a rescan of it.

        The candidates are the pages `successor_ids`, and those whose paths differ only in suffix.
        """
        cursor, collection_id, pruned = self._transaction.cursor, self._transaction.settings.id, set(pruned_ids)
        previous = {page.id: page for page in self._previous_pages if page.id in pruned and page.width}
        pairs = set(find_converted_pages(cursor, collection_id, list(previous)))
        if len(previous) * len(successor_ids) <= _MAX_SUCCESSOR_PAIRS:
            pairs.update(product(previous, successor_ids))
        images = {image.id: image for image in read_pages(cursor, collection_id, sorted({pair[1] for pair in pairs}))}
        candidates = [(previous[old_id], images[new_id]) for old_id, new_id in sorted(pairs) if new_id in images]
        estimates = executor.map(lambda pair: estimate_page_transforms(*pair), candidates)
        rescans = defaultdict[int, list](list)
        for (page, image), transforms in zip(candidates, estimates, strict=True):
            rescans[page.id] += [(image.id, transforms)] if transforms else []
        for previous_id, [(image_id, transforms)] in (item for item in rescans.items() if len(item[1]) == 1):
            successor = load_page(self._transaction, image_id)
            self._transfer_annotations(previous[previous_id], successor, transforms, overwrite=False)
            save_page(self._transaction, successor)

    def finish_transfer(self, new_orphan_ids: Sequence[int]) -> list[int]:
        """Delete the orphaned rows of the transferred annotations, retaining any part that did not transfer.

        Return the ids of those parts, and those of `new_orphan_ids` that are still orphaned.
        """
        if not self._previous_pages:
            return list(new_orphan_ids)
        cursor, collection_id = self._transaction.cursor, self._transaction.settings.id
        delete_annotations(cursor, collection_id, sorted(self._transferred_ids), "is_orphaned")
        remainder_ids = write_annotations(cursor, collection_id, list(self._remainders.values()))
        delete_unused_previous_images(cursor)
        return [orphan_id for orphan_id in new_orphan_ids if orphan_id not in self._transferred_ids] + remainder_ids

    def _transfer_annotations(
        self, previous: ImageRow, page: AnnotatedPage, transforms: list[np.ndarray], overwrite: bool
    ) -> None:
        orphans, is_same_content = self._orphans[previous.id], has_same_content(previous, page.image)
        is_unchanged = [True] * len(orphans)
        if not transforms:
            is_raster = previous.width and page.image.width
            if not (result := is_raster and match_edited_page(orphans, previous, page.image, page.records)):
                return
            transform, matches, is_unchanged = result
            transforms = [transform]
        elif previous.width is None:
            matches = match_named_shapes(orphans, page.records, PureWindowsPath(previous.path).stem, is_same_content)
        else:
            matches = match_figures(orphans, previous, page.image, page.records, transforms)
        for orphan, match, is_region_unchanged in zip(orphans, matches, is_unchanged, strict=True):
            annotation, is_mapped = (
                transform_annotation(orphan, transforms[0]),
                is_mapped_unambiguously(orphan.outline, transforms),
            )
            if orphan.id in self._transferred_ids:  # It retains its id only on the first page that it transfers to.
                annotation = replace(annotation, id=0)
            if orphan.is_page and (match or is_same_content or orphan.figure_name is None):
                page.annotate_page(annotation, overwrite)
            elif match:
                # An outline file has no transform, so a different outline means different coordinates.
                is_same_outline = match.iou >= MIN_SAME_OUTLINE_IOU
                if not (is_mapped and (is_same_outline or previous.width)):
                    annotation = self._split_off_fields(orphan, annotation, "outline", "pixel_size", "is_confirmed")
                elif not is_same_outline and orphan.outline is None:
                    annotation = self._split_off_fields(orphan, annotation, "is_confirmed")
                page.annotate_figure(match.record_index, replace(annotation, is_added=False), overwrite)
            elif (
                annotation.outline is not None
                and is_mapped
                and is_region_unchanged
                and _is_separate_figure(annotation, page, is_same_content)
            ):
                index = page.append_outline(annotation.outline, self._transaction.settings.length)
                page.annotate_figure(index, replace(annotation, is_added=True))
            else:
                continue
            self._transferred_ids.add(orphan.id)

    def _split_off_fields(self, orphan: Annotation, annotation: Annotation, *names: str) -> Annotation:
        """Return `annotation` without the fields `names`, which remain orphaned as a remainder of `orphan`."""
        values = {name: getattr(orphan, name) for name in (*names, "image_id", "figure_name", "figure_outline")}
        self._remainders[orphan.id] = Annotation(is_orphaned=True, **values)
        return replace(annotation, **{name: getattr(Annotation, name) for name in names})


def transform_annotation(annotation: Annotation, transform: np.ndarray) -> Annotation:
    """Return `annotation` with its outline and pixel size mapped to another page by the `(3, 3)` `transform`."""
    scale = float(np.sqrt(abs(np.linalg.det(transform[:2, :2]))))
    outline = None if annotation.outline is None else transform_outline(annotation.outline, transform)
    return replace(annotation, outline=outline, pixel_size=annotation.pixel_size and annotation.pixel_size / scale)


def _is_separate_figure(annotation: Annotation, page: AnnotatedPage, is_same_content: bool) -> bool:
    """Return whether the drawn outline of `annotation`, which matches no traced shape, is a figure of `page`."""
    outline, image = annotation.outline, page.image
    if is_same_content or outline is None or not (annotation.is_added and image.width and image.height):
        return is_same_content
    is_inside = ((outline > -1) & (outline < np.add([image.width, image.height], 1))).all()
    return bool(is_inside) and not overlaps_any_shape(outline, page.records)


def _pair_pages(
    previous_pages: Sequence[ImageRow], pages: Sequence[AnnotatedPage]
) -> list[tuple[ImageRow, AnnotatedPage]]:
    """Return each of `pages` with the previous pages that it may show, the one that takes precedence last."""
    by_digest, by_content, by_position = defaultdict(list), defaultdict(list), defaultdict(list)
    new_contents = {(page.image.path, get_content_key(page.image)) for page in pages if page.image.width}
    new_files = {(page.image.path, page.image.digest) for page in pages}
    for previous in previous_pages:
        by_digest[previous.digest, previous.page].append(previous)
        if (key := (previous.path, get_content_key(previous))) in new_contents:  # Its page number may have changed.
            by_content[key].append(previous)
        else:
            by_position[previous.path, previous.page].append(previous)
    pairs = []
    for page in pages:
        image = page.image
        identical = by_digest[image.digest, image.page]
        # Identical files at two paths have separate annotations, so a page receives those of only one path.
        moved = [previous for previous in identical if (previous.path, previous.digest) not in new_files]
        if moved and all(previous.path != image.path for previous in identical):
            pairs += [(previous, page) for previous in moved if previous.path == moved[0].path]
            continue
        unchanged = by_content[image.path, get_content_key(image)]
        if any(previous.page == image.page for previous in unchanged):  # A file can have identical pages.
            unchanged = [previous for previous in unchanged if previous.page == image.page]
        # Names in an outline file cannot be verified, so they are trusted only within one source.
        earlier = [
            previous
            for previous in by_position[image.path, image.page]
            if image.width or previous.source == image.source or previous.digest == image.digest
        ]
        pairs += [(previous, page) for previous in sorted(earlier + unchanged, key=lambda previous: previous.id)]
    return pairs
