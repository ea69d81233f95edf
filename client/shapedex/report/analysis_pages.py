"""Pages for the results of morphometric analyses: a figure, a table and, for some, cards of shapes."""

from itertools import islice
from typing import Any

from shapedex.formatting import format_column
from shapedex.report.page import Group, Limits, Page, Table, format_request
from shapedex.report.shape_pages import make_motif_groups, make_search_cards
from shapedex.results.analysis import Analysis, to_rows
from shapedex.results.groups import Classification, Classifications, GroupComparison
from shapedex.results.morphometrics import (
    Clusters,
    DistanceMatrix,
    FourierDescriptors,
    MeanShapes,
    Measurements,
    Morphospace,
)

TITLES: dict[type, str] = {
    Measurements: "Measurements of {}",
    DistanceMatrix: "Distances in {}",
    Clusters: "Clusters in {}",
    Morphospace: "Morphospace of {}",
    MeanShapes: "Mean shapes of {}",
    GroupComparison: "Groups in {}",
    FourierDescriptors: "Fourier descriptors of {}",
    Classification: "Classification in {}",
    Classifications: "Classifications in {}",
}
_MAX_PREDICTION_CARDS, _BATCH_PREDICTION_CARDS = 5, 2  # For a single query, and for each query of a batch.


def build_analysis_page(result: Analysis[Any], limits: Limits) -> Page:
    from shapedex.report.figures import encode_figure

    names, row_iterator = to_rows(columns := result.get_display_columns())
    rows = list(islice(row_iterator, limits.max_cards))
    cells = list(zip(*map(format_column, names, zip(*rows, strict=True), strict=False), strict=True))
    is_numeric = [all(type(row[index]) in (int, float, type(None)) for row in rows) for index in range(len(names))]
    page = Page(
        TITLES[type(result)].format(result.origin.collection.title),
        result.summary,
        settings=list(format_request(result.origin.request).items()),
        notes=result.display_notes,
        figure_svg=encode_figure(result.plot(), "svg") if len(result) else b"",
        table=Table(names, is_numeric, cells),
    )
    page.add_truncation_note(len(rows), len(columns[names[0]]), "rows")
    if isinstance(result, Clusters):
        page.groups = make_motif_groups(result[: limits.max_cards], limits, "Cluster {}")
    elif isinstance(result, Classification):
        page.groups = [_make_prediction_group(result, "The nearest shape with each label", _MAX_PREDICTION_CARDS)]
    elif isinstance(result, Classifications):
        page.groups = [
            _make_prediction_group(classification, f"Query {index}: {classification.summary}", _BATCH_PREDICTION_CARDS)
            for index, classification in enumerate(result[: limits.max_cards // (1 + _BATCH_PREDICTION_CARDS)])
        ]
        page.add_truncation_note(len(page.groups), len(result), "queries with their nearest shapes")
    return page


def _make_prediction_group(result: Classification, title: str, max_label_count: int) -> Group:
    predictions = result[:max_label_count]
    cards = make_search_cards(result.origin, [prediction.nearest for prediction in predictions])
    for card, prediction in zip(cards[1:], predictions, strict=True):
        card.label = f"{prediction.label}: probability {prediction.probability:.3f}"
    return Group(title, "", cards)
