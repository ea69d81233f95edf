"""The queries of the UI. One `Call` produces a view, its downloads and the Python that reproduces it."""

import heapq
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shapedex.collection import Collection
from shapedex.results.segments import PartialMatch, PartialPair
from shapedex.results.shapes import Match
from shapedex.ui import encoding
from shapedex.ui.browse import select_ids
from shapedex.ui.parameters import Parameters
from shapedex.ui.session import Json, Session

_VIEWS = ("browse", "measure", "search", "motifs", "join", "duplicates", "morphospace", "classify")
_TABLE_FORMATS, _FIGURE_FORMATS = ("csv", "parquet", "html"), ("svg", "pdf")
_DEFAULT_ROW_COUNT, _MAX_ROW_COUNT = 12, 200
_MAX_MOTIF_CARDS, _MAX_PREDICTIONS, _MAX_DUPLICATE_CARDS = 6, 5, 12
_SUGGESTION_COUNT = 16
_HISTOGRAM_BIN_COUNT, _HISTOGRAM_SAMPLE_SIZE = 60, 300
_GRID_COLUMN_COUNT, _GRID_ROW_COUNT, _GRID_VERTEX_COUNT = 7, 4, 96


class QueryImage(NamedTuple):
    name: str
    content: bytes

    def __repr__(self) -> str:
        return repr(self.name)


class Call(NamedTuple):
    """A call of a method of `collection`."""

    collection: Collection
    method: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def run_method(self) -> Any:
        arguments = [each.content if isinstance(each, QueryImage) else each for each in self.arguments]
        return getattr(self.collection, self.method)(*arguments, **self.options)

    def format_python(self, address: str) -> str:
        options = [f"{name}={value!r}" for name, value in self.options.items() if value is not None]
        return (
            f"import shapedex\n\nwith shapedex.connect({address!r}) as db:\n"
            f"    collection = db.collection({self.collection.name!r})\n"
            f"    result = collection.{self.method}({', '.join([*map(repr, self.arguments), *options])})\n"
            "    print(result)\n"
        )


def run_query(session: Session, parameters: Parameters) -> Json:
    """Return the content of `view`, the Python that reproduces it, and the formats in which it can be downloaded."""
    call = _build_call(session, parameters)
    content = {"python": call.format_python(session.db.transport.address), "formats": _get_formats(call)}
    if not (encode_result := _ENCODERS.get(call.method)):  # The gallery is paginated by `list_shapes`.
        return content
    result = call.run_method()
    content |= {"notes": getattr(result, "notes", []), "is_exact": result.exact, "threshold": result.threshold}
    return content | encode_result(call, result, parameters)


def export_query(session: Session, parameters: Parameters) -> bytes:
    """Return the result of `view` as a file in `format`."""
    call = _build_call(session, parameters)
    suffix = parameters.get_choice("format", _get_formats(call))
    result = call.run_method()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"result.{suffix}")
        getattr(result, "plot" if suffix in _FIGURE_FORMATS else "report" if suffix == "html" else "export")(path)
        return path.read_bytes()


def compute_histogram(session: Session, parameters: Parameters) -> Json:
    """Return a histogram of a sample of nearest-neighbour distances, from 0 to `max_distance`."""
    collection = session.get_collection(parameters)
    options = _get_shape_options(session, collection, parameters)
    distances = collection.neighbour_distances(sample=_HISTOGRAM_SAMPLE_SIZE, **options)
    distances = distances[np.isfinite(distances)]
    max_distance = 1.25 * float(np.quantile(distances, 0.98) if len(distances) else 0) or 1.0
    counts, _ = np.histogram(distances, _HISTOGRAM_BIN_COUNT, (0, max_distance))
    return {"counts": counts.tolist(), "max_distance": max_distance}


def _get_formats(call: Call) -> tuple[str, ...]:
    has_figure = call.method in ("measure_shapes", "fit_morphospace", "classify_shape")
    return _TABLE_FORMATS + (_FIGURE_FORMATS if has_figure else ())


def _get_shape_options(session: Session, collection: Collection, parameters: Parameters) -> dict[str, Any]:
    return {
        "metric": parameters.get_text("metric") or "euclidean",
        "mirror": not parameters.get("no_mirror"),
        "where": session.build_where(collection, parameters),
    }


def _get_row_count(parameters: Parameters) -> int:
    return parameters.get_integer("k", _DEFAULT_ROW_COUNT, maximum=_MAX_ROW_COUNT)


def _get_query(session: Session, parameters: Parameters) -> QueryImage | int:
    if digest := parameters.get_text("upload"):
        return QueryImage(parameters.get_text("upload_name"), session.get_query_image(digest))
    return parameters.get_integer("id")


def _build_call(session: Session, parameters: Parameters) -> Call:
    collection, by = session.get_collection(parameters), parameters.get_text("by")
    options = _get_shape_options(session, collection, parameters)
    k = _get_row_count(parameters)
    match parameters.get_choice("view", _VIEWS):
        case "browse":
            return Call(collection, "shapes", (), {"where": options["where"]})
        case "measure":
            return Call(collection, "measure_shapes", (), {"where": options["where"]})
        case "search":
            return Call(collection, "search", (_get_query(session, parameters),), {"k": k, **options})
        case "motifs":
            return Call(collection, "motifs", (), {"k": k, "threshold": parameters.get_number("threshold"), **options})
        case "join":
            options["other_where"] = options["where"] and "true"
            options |= {"each": 1} if parameters.get("each") else {"k": k}
            return Call(collection, "join", (parameters.get_text("other"),), options)
        case "duplicates":
            return Call(collection, "duplicates", (), {"k": k})
        case "morphospace":
            del options["metric"]
            return Call(collection, "fit_morphospace", (), {"by": by or None, **options})
    if parameters.get("id") or parameters.get("upload"):
        return Call(collection, "classify_shape", (_get_query(session, parameters), by), {"k": _MAX_PREDICTIONS})
    ids, _ = select_ids(session, Parameters(parameters, key=by, missing=True, confidence="high"), _SUGGESTION_COUNT)
    return Call(collection, "classify_shapes", (ids, by), {"k": 1})


def _resolve_query(call: Call) -> Any:
    """Return the stored shape, or the traced image, that is the first argument of `call`."""
    if isinstance(query := call.arguments[0], QueryImage):
        return call.collection.trace(query.content)
    return call.collection.get_shapes(query)[0]


def _encode_matches(call: Call, matches: Any, parameters: Parameters) -> Json:
    return {"cards": encoding.encode_groups(call.collection, [(_resolve_query(call), list(matches))], parameters)[0]}


def _encode_motifs(call: Call, motifs: Any, parameters: Parameters) -> Json:
    card_counts = {parameters.get_integer("expanded", 0): _MAX_ROW_COUNT}
    groups = [
        (motif.centre, motif.members[: card_counts.get(number, _MAX_MOTIF_CARDS) - 1])
        for number, motif in enumerate(motifs, 1)
    ]
    cards = encoding.encode_groups(call.collection, groups, parameters)
    ids = [[motif.centre.id, *(match.shape.id for match in motif.members)] for motif in motifs]
    return {"groups": [{"ids": each_ids, "cards": each} for each_ids, each in zip(ids, cards, strict=True)]}


def _encode_pairs(call: Call, pairs: Any, parameters: Parameters) -> Json:
    closest = heapq.nsmallest(_get_row_count(parameters), pairs, key=lambda pair: pair.distance)
    groups = [(pair.a, [(PartialMatch if isinstance(pair, PartialPair) else Match)(*pair[1:])]) for pair in closest]
    return {"pairs": encoding.encode_groups(call.collection, groups, parameters)}


def _encode_duplicates(call: Call, duplicates: Any, parameters: Parameters) -> Json:
    groups = [[group.centre, *group.members] for group in duplicates]
    ids = [match.id for group in groups for match in group[:_MAX_DUPLICATE_CARDS]]
    images = {image.id: image for image in call.collection.images(ids, thumbnails=True)}

    def encode_group(group: list[Any]) -> Json:
        matches = [match for match in group if match.id in images]
        cards = [encoding.encode_image(images[match.id]) | {"score": match.score} for match in matches]
        return {"count": len(group), "images": cards}

    return {"groups": list(map(encode_group, groups))}


def _encode_morphospace(call: Call, morphospace: Any, parameters: Parameters) -> Json:
    scores = morphospace.scores
    columns = np.linspace(scores[:, 0].min(), scores[:, 0].max(), _GRID_COLUMN_COUNT)
    rows = np.linspace(scores[:, 1].min(), scores[:, 1].max(), _GRID_ROW_COUNT)
    grid = [
        {
            "scores": (x, y),
            "outline": encoding.encode_outline(morphospace.reconstruct_outline([x, y]), _GRID_VERTEX_COUNT),
        }
        for x in columns.tolist()
        for y in rows.tolist()
    ]
    return {
        "ids": morphospace.shapes.table.ids.tolist(),
        "scores": scores.round(5).tolist(),
        "groups": morphospace.groups.tolist(),
        "labels": list(map(encoding.format_label, morphospace.labels)),
        "variance_ratios": morphospace.explained_variance_ratio.tolist(),
        "grid": grid,
    }


def _encode_classification(call: Call, classification: Any, parameters: Parameters) -> Json:
    content = _encode_matches(call, [prediction.nearest for prediction in classification], parameters)
    for card, prediction in zip(content["cards"][1:], classification, strict=True):
        card.update(label=prediction.label, probability=prediction.probability)
    return content


def _encode_classifications(call: Call, classifications: Any, parameters: Parameters) -> Json:
    shapes = list(call.collection.get_shapes(call.arguments[0])) if classifications else []
    cards = encoding.encode_cards(call.collection, shapes, parameters)
    for card, result in zip(cards, classifications, strict=True):
        card.update(label=result[0].label, probability=result[0].probability, is_novel=result.is_novel)
    return {"cards": cards}


_ENCODERS = {
    "search": _encode_matches,
    "motifs": _encode_motifs,
    "join": _encode_pairs,
    "duplicates": _encode_duplicates,
    "fit_morphospace": _encode_morphospace,
    "classify_shape": _encode_classification,
    "classify_shapes": _encode_classifications,
}
