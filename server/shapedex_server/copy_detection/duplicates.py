"""Groups of duplicate images. Every member is compared with its group's centre, so groups are not transitive."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np

from shapedex_server.copy_detection.image_index import ImageIndex, convert_score_to_radius
from shapedex_server.copy_detection.match_graph import build_match_graph, score_in_parallel
from shapedex_server.copy_detection.verification import StoredImage, Verification, verify_copy
from shapedex_server.forest.hits import UNLIMITED
from shapedex_server.runtime.execution import Executor
from shapedex_server.signatures.cortical_model import score_signatures

_MAX_SMALL_COMPONENT_SIZE = 64  # Up to this size, a component is one task, and each centre is scored against all of it.
# A centre stops verifying, best score first, when its rejections exceed its matches by this number. Otherwise a
# series of photographs with one layout would take quadratic time.
_MAX_REJECTION_COUNT = 8
_MAX_VERIFICATION_BATCH_SIZE = 256  # Bounds the number of thumbnails in memory.


class DuplicateGroup(NamedTuple):
    """A centre's row, and its members' rows and scores, best first."""

    centre: int
    members: np.ndarray
    scores: np.ndarray


class ImageSelection(NamedTuple):
    """Some `rows` of an index, and the image id of each row of that index."""

    images: ImageIndex
    rows: np.ndarray
    ids: np.ndarray


class ImageCatalog(Protocol):
    """What is stored about images besides their descriptors. Images that have been deleted are omitted."""

    def rank_images(self, image_ids: Sequence[int]) -> list[int]:
        """Return `image_ids` by descending quality."""

    def read_images(self, image_ids: Sequence[int]) -> dict[int, StoredImage]:
        """Return the thumbnails of `image_ids`, by id."""

    def select_compatible(self, image_ids: Sequence[int]) -> list[bool]:
        """Select each of `image_ids` that is not marked as distinct from an earlier selected one."""


def group_by_signature(
    selection: ImageSelection, other: ImageSelection | None, min_score: float, catalog: ImageCatalog, executor: Executor
) -> Iterator[DuplicateGroup]:
    """Assign to each row of `selection`, by descending quality, the unassigned rows that score `min_score` or more.

    Members are from `other` if it is not None, and otherwise from `selection`.
    """
    (index, rows, ids), (member_index, member_rows, member_ids) = selection, other or selection
    rows, radius = rows[index.signatures[rows].any(axis=1)], convert_score_to_radius(min_score)
    is_unassigned, min_hit_count = np.isin(np.arange(len(member_index)), member_rows), 1 if other else 2

    def select_rows_with_neighbours(chunk: slice) -> np.ndarray:
        hits = member_index.search_signatures(
            index.signatures[rows[chunk]], min_hit_count, radius, is_unassigned, radius
        )
        return rows[chunk][np.flatnonzero(np.bincount(hits["a"]) >= min_hit_count)]

    centres = np.concatenate(
        [rows[:0], *executor.map(select_rows_with_neighbours, executor.split_range(len(rows), 64, 1024))]
    )
    for centre in _rank_rows(centres, ids, catalog):
        executor.cancellation.raise_if_cancelled()
        if other is None:
            if not is_unassigned[centre]:
                continue
            is_unassigned[centre] = False
        signature = index.signatures[centre]
        candidates = member_index.search_signatures(signature[None], UNLIMITED, radius, is_unassigned)["b"]
        scores = score_signatures(signature, member_index.signatures[candidates])
        _, members, scores = _build_group(centre, candidates, scores)
        is_member = (scores >= min_score) & np.array(catalog.select_compatible([ids[centre], *member_ids[members]]))[1:]
        if is_member.any():
            yield DuplicateGroup(centre, members[is_member], scores[is_member])
            is_unassigned[members[is_member]] = False
            if not is_unassigned.any():
                break


def group_copies(
    selection: ImageSelection, other: ImageSelection | None, min_score: float, catalog: ImageCatalog, executor: Executor
) -> Iterator[DuplicateGroup]:
    """Split each component of the match graph into groups of verified copies that score `min_score` or more.

    Members are from `other` if it is not None, and otherwise from `selection`.
    """
    selections = [selection, other] if other else [selection]
    rows = np.concatenate([each.rows for each in selections])
    if len(rows) > 1 and all(len(each.rows) for each in selections):
        views = np.concatenate([each.images.views[each.rows] for each in selections])
        ids = np.concatenate([each.ids[each.rows] for each in selections])
        grouper = _DuplicateGrouper(views, ids, len(selection.rows) if other else 0, min_score, catalog, executor)
        for centre, members, scores in grouper.iter_groups():
            yield _build_group(int(rows[centre]), rows[members], scores)


def _build_group(centre: int, members: np.ndarray, scores: np.ndarray) -> DuplicateGroup:
    order = np.lexsort((members, -scores))
    return DuplicateGroup(centre, members[order], scores[order])


def _rank_rows(rows: np.ndarray, ids: np.ndarray, catalog: ImageCatalog) -> list[int]:
    rows_by_id = dict(zip(ids[rows].tolist(), rows.tolist(), strict=True))
    return [rows_by_id[image_id] for image_id in catalog.rank_images(list(rows_by_id))]


class _Match(NamedTuple):
    score: float
    is_centre_derived: bool


class _DuplicateGrouper:
    """Groups the rows of `views`. If `member_start` > 0, the rows before it are centres and the others are members."""

    def __init__(
        self,
        views: np.ndarray,
        ids: np.ndarray,
        member_start: int,
        min_score: float,
        catalog: ImageCatalog,
        executor: Executor,
    ) -> None:
        self.views, self.ids, self.member_start, self.min_score = views, ids, member_start, min_score
        self.catalog, self.executor = catalog, executor
        self.graph = build_match_graph(views, min_score, executor)

    def iter_groups(self) -> Iterator[DuplicateGroup]:
        labels = self.graph.labels
        rows = np.flatnonzero(np.bincount(labels)[labels] > 1)
        rows = rows[np.argsort(labels[rows], kind="stable")]
        components = np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1) if len(rows) else []
        small_components = [each for each in components if len(each) <= _MAX_SMALL_COMPONENT_SIZE]
        yield from chain.from_iterable(self.executor.map(self._split_component, small_components, "verifying"))
        for component in components:
            if len(component) > _MAX_SMALL_COMPONENT_SIZE:
                yield from self._split_component(component)

    def _split_component(self, component: np.ndarray) -> list[DuplicateGroup]:
        if self.member_start and not component[0] < self.member_start <= component[-1]:
            return []
        ranks = {row: rank for rank, row in enumerate(_rank_rows(component, self.ids, self.catalog))}
        unassigned, groups, is_small = set(ranks), [], len(component) <= _MAX_SMALL_COMPONENT_SIZE
        for row in [row for row in ranks if self._can_be_centre(row)]:
            while row in unassigned:
                centre, matches = self._select_centre(row, ranks, unassigned, is_small)
                rows = sorted(matches, key=lambda each: (-matches[each].score, each))
                is_compatible = np.array(self.catalog.select_compatible(self.ids[[centre, *rows]].tolist()))[1:]
                assigned = np.array(rows, np.int64)[is_compatible]
                unassigned.difference_update([centre, *assigned.tolist()])
                if len(members := assigned[assigned >= self.member_start]):
                    groups.append(DuplicateGroup(centre, members, np.array([matches[each].score for each in members])))
        return groups

    def _select_centre(
        self, row: int, ranks: dict[int, int], unassigned: set[int], is_small: bool
    ) -> tuple[int, dict[int, _Match]]:
        """Return the centre of the copies of `row`, and its matches.

        Padding adds pixels, so `row` can be first in rank although it is derived from one of its matches.
        """
        visited = set()
        while True:
            visited.add(row)
            matches = self._find_matches(row, unassigned, is_small)
            originals = {each for each in matches if matches[each].is_centre_derived and self._can_be_centre(each)}
            if originals <= visited:
                return row, matches
            row = min(originals - visited, key=ranks.__getitem__)

    def _can_be_centre(self, row: int) -> bool:
        return not self.member_start or row < self.member_start

    def _find_matches(self, centre: int, unassigned: set[int], is_small: bool) -> dict[int, _Match]:
        """Return the verified copies of `centre` among `unassigned`, by row.

        A large component is searched breadth-first through the copies, so that a long path is not all scored.
        """
        # A small component is already a task of the thread pool, so its work must not be split into further tasks.
        executor = replace(self.executor.disable_progress(), cluster=None) if is_small else self.executor
        min_batch_size = _MAX_SMALL_COMPONENT_SIZE if is_small else 16
        matches: dict[int, _Match] = {}
        visited, frontier, rejection_count = {centre}, [centre], 0
        while frontier:
            neighbours = (
                unassigned if is_small else unassigned.intersection(self.graph.votes[frontier].indices.tolist())
            )
            rows, frontier = np.array(sorted(neighbours - visited), np.int64), []
            visited |= neighbours
            scores = score_in_parallel(
                self.views, np.c_[np.full(len(rows), centre), rows], min_batch_size, executor, "grouping"
            )
            order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= self.min_score)]
            while len(order) and (budget := _MAX_REJECTION_COUNT + len(matches) - rejection_count) > 0:
                batch, order = np.split(order, [min(budget, _MAX_VERIFICATION_BATCH_SIZE)])
                results = self._verify_rows(centre, rows[batch], min_batch_size if is_small else 2, executor)
                rejection_count += sum(result is None for result in results)
                for row, score, result in zip(rows[batch].tolist(), scores[batch].tolist(), results, strict=True):
                    if result:
                        matches[row] = _Match(score, result.is_source_derived)
                        frontier.append(row)
        return matches

    def _verify_rows(
        self, centre: int, rows: np.ndarray, min_batch_size: int, executor: Executor
    ) -> list[Verification | None]:
        centre_id, *ids = self.ids[[centre, *rows]].tolist()
        images = self.catalog.read_images([centre_id, *ids])

        def verify_image(image_id: int) -> Verification | None:
            executor.cancellation.raise_if_cancelled()
            # Removing the image releases its decoded thumbnail.
            image = images.pop(image_id, None)
            return verify_copy(images[centre_id], image) if image and centre_id in images else None

        chunks = executor.split_range(len(ids), min_batch_size, _MAX_VERIFICATION_BATCH_SIZE)
        return list(
            chain.from_iterable(executor.map(lambda chunk: list(map(verify_image, ids[chunk])), chunks, "verifying"))
        )
