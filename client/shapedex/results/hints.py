"""Hints for a result that is empty or has only weak matches."""

import re
from typing import Any

from shapedex.results.base import Result
from shapedex.results.images import Duplicates, ImageMatches
from shapedex.results.shapes import Matches, Searches
from shapedex_proto.common.defaults import DEFAULT_MIN_SCORES
from shapedex_proto.common.formats import OUTLINE_SUFFIXES
from shapedex_proto.v1 import types_pb2 as types

_MAX_COPY_DISTANCE = 0.03  # Two tracings of one figure are typically within 0.013.
_MIN_COPY_SCORE = DEFAULT_MIN_SCORES["copy"]
_QUERY_ADVICE = "A report shows the traced outline; a search with `mask` or `region` selects the figure."


def get_hints(result: Result[Any]) -> str | None:
    """Return a message that helps to interpret `result`, or None."""
    if isinstance(result, Matches) and result.query_review_reason:
        return f"The query's outline may be wrong ({result.query_review_reason}). {_QUERY_ADVICE}"
    if isinstance(result, Searches) and (count := len(result.query_review_reasons)):
        return f"The outlines of {count:,} of the {len(result):,} queries may be wrong. {_QUERY_ADVICE}"
    if not len(result):
        return _explain_empty_result(result)
    if isinstance(result, Matches) and _is_default_image_search(result) and result.distances[0] > _MAX_COPY_DISTANCE:
        return (
            f"These may be similar but distinct: the same figure is usually within a distance of {_MAX_COPY_DISTANCE}. "
            "If the query is a crop of a stored image, `similar` finds that image by its pixels."
        )
    is_copy_search = (
        isinstance(result, ImageMatches) and result.origin.request.options.method != types.IMAGE_METHOD_SIGNATURE
    )
    if is_copy_search and result[0].score < _MIN_COPY_SCORE:
        return (
            f"These may be similar but distinct: the same image usually scores over {_MIN_COPY_SCORE}. "
            "For a thin or low-contrast figure, search by its outline."
        )
    return None


def _is_default_image_search(result: Matches) -> bool:
    """Return whether the query is an image, and the distances are on the scale of the default settings."""
    collection, request, *_ = result.origin
    if not (hasattr(request, "query") and request.query.HasField("file") and collection.normalize == "mean"):
        return False
    is_image = not request.query.file.path.lower().endswith(tuple(OUTLINE_SUFFIXES))
    return is_image and request.ranking.metric == types.METRIC_EUCLIDEAN and not request.ranking.context


def _explain_empty_result(result: Result[Any]) -> str | None:
    collection, request, *_ = result.origin
    if not isinstance(result, Duplicates | ImageMatches) and not len(collection):
        if collection.objects == "none":
            return f"{collection.title} has no shapes, because its objects setting is none."
        return f"{collection.title} has no shapes. A report of the add shows what was dropped, and why."
    if re.search(r"\bimage\s*=\s*'[^/\\]*'", getattr(request, "options", request).where):
        return "image is the absolute path: to match a file name, write image LIKE '%/NAME'."
    across = result.origin.across
    return f"across selects only shapes that have different values of {across!r}." if across else None
