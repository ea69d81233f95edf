"""Queries on whole images: the most similar images, and groups of duplicates."""

from typing import Literal, NamedTuple

import numpy as np

from shapedex_proto.common.defaults import DEFAULT_K
from shapedex_server.copy_detection.affine_estimation import estimate_transforms
from shapedex_server.copy_detection.descriptors import DESCRIPTOR_DTYPE, ImageDescriptor
from shapedex_server.copy_detection.duplicates import (
    DuplicateGroup,
    ImageCatalog,
    ImageSelection,
    group_by_signature,
    group_copies,
)
from shapedex_server.copy_detection.image_index import ImageIndex, convert_score_to_radius
from shapedex_server.copy_detection.keypoints import compute_keys, compute_votes
from shapedex_server.copy_detection.match_graph import deduplicate_hits
from shapedex_server.copy_detection.similarity import STRONG_SUPPORT, match_records
from shapedex_server.forest.hits import UNLIMITED
from shapedex_server.runtime.execution import Executor
from shapedex_server.signatures.cortical_model import normalize_signatures, score_signatures
from shapedex_server.signatures.tree_search import DEFAULT_GAMMA, search_ontology

type ImageMethod = Literal["copy", "signature"]

_KEYPOINT_RADIUS = 0.25  # Most keys of a copy are within this distance of the original's.
_EXTRA_CANDIDATE_COUNT = 48
_EXTRA_REGISTRATION_COUNT = 3
_MAX_REGISTRATIONS_PER_RESULT = 3  # Among similar silhouettes, nearly every candidate has strong support.


class ImageMatches(NamedTuple):
    """Rows and their float64 scores, best first. Ties are broken by the lower row."""

    rows: np.ndarray
    scores: np.ndarray


def search_by_signature(
    index: ImageIndex,
    signature: np.ndarray,
    k: int | None = DEFAULT_K,
    min_score: float = -np.inf,
    mask: np.ndarray | None = None,
    gamma: float | None = None,
    phi: float | None = None,
) -> ImageMatches:
    """Return the best `k` rows of the bool `mask` that score at least `min_score` against a `(50,)` `signature`.

    The search is exact, unless `phi` selects the paper's search of the forest that `gamma` defines.
    """
    if not signature.any():
        rows = np.empty(0, np.int32)
    elif phi is None:
        rows = _find_nearest_signatures(index, signature, k, convert_score_to_radius(min_score), mask)
    else:
        ontology = index.get_ontology(DEFAULT_GAMMA if gamma is None else gamma)
        rows = search_ontology(ontology, normalize_signatures(signature), phi).rows
        rows = rows if mask is None else rows[mask[rows]]
    return _select_best(rows, score_signatures(signature, index.signatures[rows]), k, min_score)


def search_copies(
    index: ImageIndex,
    query: ImageDescriptor,
    k: int | None = DEFAULT_K,
    min_score: float = -np.inf,
    mask: np.ndarray | None = None,
) -> ImageMatches:
    """Return the best `k` rows of the bool `mask` whose copy score against `query` is at least `min_score`.

    Only a shortlist is scored, and a small `k` does not shorten it. If `k` is None, it grows while half of it matches.
    """
    if query.blank:
        return ImageMatches(np.empty(0, np.int64), np.empty(0))
    record = np.frombuffer(bytearray(query.view), DESCRIPTOR_DTYPE)[0]
    result_count = min(max(k or 0, DEFAULT_K), len(index))
    while True:
        rows = _build_shortlist(index, query.signature, record, result_count, mask)
        estimates = [estimate_transforms(record, index.records[row]) for row in rows.tolist()]
        supports = np.array([max(supports.tolist()) for _, supports in estimates])
        strong_count = min(np.count_nonzero(supports >= STRONG_SUPPORT), _MAX_REGISTRATIONS_PER_RESULT * result_count)
        selected = np.argsort(-supports, kind="stable")[: max(strong_count, result_count + _EXTRA_REGISTRATION_COUNT)]
        scores = np.array([match_records(record, index.records[rows[i]], 0.0, estimates[i])[0] for i in selected])
        if k is not None or result_count >= len(index) or 2 * np.count_nonzero(scores >= min_score) < result_count:
            return _select_best(rows[selected], scores, k, min_score)
        result_count *= 8


def merge_matches(first: ImageMatches, second: ImageMatches, image_ids: np.ndarray, k: int | None) -> ImageMatches:
    """Return the best row of each of the best `k` images in `first` and `second`. `image_ids` maps rows to images."""
    rows, scores = _select_best(np.r_[first.rows, second.rows], np.r_[first.scores, second.scores], None, -np.inf)
    best = np.sort(np.unique(image_ids[rows], return_index=True)[1])[:k]
    return ImageMatches(rows[best], scores[best])


def select_images(index: ImageIndex, ids: np.ndarray, mask: np.ndarray | None = None) -> ImageSelection:
    """Select the rows of the bool `mask` that are not blank. `ids` has the image id of each row of `index`."""
    return ImageSelection(index, np.flatnonzero(_exclude_blank(index, mask)), ids)


def find_duplicates(
    selection: ImageSelection,
    other: ImageSelection | None,
    min_score: float,
    method: ImageMethod,
    catalog: ImageCatalog,
    executor: Executor,
) -> list[DuplicateGroup]:
    """Return disjoint groups, largest first, whose members score at least `min_score` against their centre.

    Centres are rows of `selection`. Members are rows of `other` if it is not None, and otherwise of `selection`.
    """
    groups = (group_copies if method == "copy" else group_by_signature)(selection, other, min_score, catalog, executor)
    return sorted(groups, key=lambda group: (-len(group.members), group.centre))


def _select_best(rows: np.ndarray, scores: np.ndarray, k: int | None, min_score: float) -> ImageMatches:
    best = np.lexsort((rows, -scores))[: np.count_nonzero(scores >= min_score)][:k]
    return ImageMatches(rows[best], scores[best])


def _exclude_blank(index: ImageIndex, mask: np.ndarray | None) -> np.ndarray:
    return ~index.blank if mask is None else mask & ~index.blank


def _find_nearest_signatures(
    index: ImageIndex, signature: np.ndarray, k: int | None, radius: float, mask: np.ndarray | None
) -> np.ndarray:
    """Return the nearest `k` rows, and all rows that tie with them within the forest's rounding error."""
    if k is not None and k < len(index):
        hits = index.search_signatures(signature[None], k + 1, radius, mask)
        if len(hits) <= k or hits["distance"][k] > (radius := convert_score_to_radius(1 - hits["distance"][k - 1])):
            return hits["b"]
    return index.search_signatures(signature[None], UNLIMITED, radius, mask)["b"]


def _build_shortlist(
    index: ImageIndex, signature: np.ndarray, record: np.void, result_count: int, mask: np.ndarray | None
) -> np.ndarray:
    """Return, sorted, the rows with the most keypoint votes from `record` and the rows nearest to `signature`."""
    size, is_eligible = result_count + _EXTRA_CANDIDATE_COUNT, _exclude_blank(index, mask)
    if np.count_nonzero(is_eligible) <= size:
        return np.flatnonzero(is_eligible)
    keys = compute_keys(record["patterns"][record["keypoints"][:, 2] > 0])
    hits = deduplicate_hits(index.search_keypoints(keys, size // 2, _KEYPOINT_RADIUS, mask))
    rows, inverse = np.unique(hits["b"], return_inverse=True)
    votes = np.bincount(inverse, compute_votes(hits["distance"]), len(rows))
    signature_hits = index.search_signatures(signature[None], result_count, convert_score_to_radius(-1), is_eligible)
    return np.union1d(rows[np.argsort(-votes, kind="stable")[:size]], signature_hits["b"])
