"""The view model that the templates render, and the text that all pages share."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from shapedex.formatting import format_count
from shapedex.report.histogram import Histogram
from shapedex.results.base import Result
from shapedex.results.hints import get_hints
from shapedex.results.shapes import Motifs

type Properties = list[tuple[str, str]]
type TextLabel = tuple[int, int, str]  # x, y and text.

# Members per group on a page with several groups. With the reference and the overlay, they fill two to four rows.
_MIN_MEMBER_COUNT, _MAX_MEMBER_COUNT = 10, 22
_MAX_METADATA_KEYS = 20
_OPTION_LABELS = {"k": "at most", "across": "differing in", "max_rotation": "maximum rotation", "metric_name": "metric"}
_OPTION_MESSAGES = ("options", "pairing", "ranking")
_TOP_LEVEL_OPTIONS = ("other_where", "by", "linkage", "align", "seed")
_DEFAULT_OPTIONS = {("mirror", "yes"), ("metric", "euclidean"), ("method", "exact"), ("method", "copy")}


class Limits(NamedTuple):
    """Bounds on the content of a page, and so on its rendering time and size."""

    max_cards: int
    max_overlays: int
    max_failures: int
    is_full_page: bool  # Whether to include the histogram, the overview and the location of the best match.


REPORT_LIMITS = Limits(max_cards=400, max_overlays=100, max_failures=500, is_full_page=True)
NOTEBOOK_LIMITS = Limits(max_cards=24, max_overlays=4, max_failures=10, is_full_page=False)


@dataclass
class Card:
    """One figure or image with its caption. Outlines and series are SVG path data."""

    name: str
    label: str = ""  # The distance, the score or the role in the group.
    is_reference: bool = False  # Whether the other cards of the group are aligned to this one.
    subtitle: str = ""
    source: str = ""
    directory: str | None = None
    sax_word: str = ""
    metadata: Properties = field(default_factory=list)
    details: Properties = field(default_factory=list)
    jpeg: bytes = b""
    outline: str = ""
    reference_outline: str = ""
    segment: str = ""  # The part of the outline that a partial match shares with the reference.
    series: str = ""
    reference_series: str = ""
    warning: str = ""  # Why the outline needs review.
    placeholder: str = ""  # Shown if there is nothing to draw.


class Group(NamedTuple):
    title: str
    subtitle: str
    cards: list[Card]
    omitted_count: int = 0


class ImageOverlay(NamedTuple):
    """One page of an added file, with outlines drawn on it. Coordinates are in the SVG `view_box`."""

    card: Card
    is_plate: bool
    view_box: tuple[int, int]
    image_size: tuple[float, float]
    figure_numbers: list[TextLabel]
    dropped_boxes: dict[str, str]  # SVG path data by drop reason.
    drop_reasons: list[TextLabel]
    caption: str
    low_confidence_outline: str = ""  # SVG path data of the outlines that `card.outline` omits.


class Table(NamedTuple):
    column_names: list[str]
    is_numeric: list[bool]  # For each column.
    rows: list[tuple[str, ...]]


@dataclass
class Page:
    title: str = ""
    summary: str = ""
    settings: Properties = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    overlays: list[ImageOverlay] = field(default_factory=list)
    file_lists: dict[str, Sequence[tuple[str, str]]] = field(default_factory=dict)  # By heading.
    review_group: Group | None = None  # The low-confidence shapes of an add, which precede its overlays.
    best_match_location: ImageOverlay | None = None
    has_overview: bool = False
    hint: str | None = None
    histogram: Histogram | None = None
    figure_svg: bytes = b""
    table: Table | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def cards(self) -> list[Card]:
        groups = filter(None, [self.review_group, *self.groups])
        return [card for group in groups for card in group.cards] + [overlay.card for overlay in self.overlays]

    @cached_property
    def has_multiple_directories(self) -> bool:
        return len({card.directory for card in self.cards} - {None}) > 1

    def describe_query(self, result: Result[Any]) -> Page:
        """Add the query options and the hints of `result`, and return this page."""
        self.settings, self.hint = _format_settings(result), get_hints(result) if len(result) else None
        if result.is_truncated:
            self.notes.append(f"These are the first {len(result)}. A larger k shows more.")
        for card in self.cards:
            card.metadata.sort(key=lambda item: item[0].lower() != result.origin.across.lower())
        return self

    def add_truncation_note(self, shown_count: int, total_count: int, plural_noun: str) -> None:
        if shown_count < total_count:
            self.notes.append(f"Showing the first {shown_count:,} of {total_count:,} {plural_noun}.")


def allocate_cards(max_cards: int, group_sizes: Sequence[int]) -> list[int]:
    """Return the member count to show for each group that fits in `max_cards`. Each reference also counts as a card."""
    max_members, member_counts = max(_MIN_MEMBER_COUNT, max_cards // max(len(group_sizes), 1) - 1), list[int]()
    if len(group_sizes) > 1:
        max_members = min(max_members, _MAX_MEMBER_COUNT)
    for group_size in group_sizes:
        max_cards -= 1 + min(group_size, max_members)
        if max_cards < 0:
            break
        member_counts.append(min(group_size, max_members))
    return member_counts


def format_metadata(metadata: Mapping[str, Any]) -> Properties:
    items = [(key, _format_value(value)) for key, value in list(metadata.items())[:_MAX_METADATA_KEYS]]
    return (
        [*items, ("…", format_count(len(metadata) - len(items), "more key"))] if len(metadata) > len(items) else items
    )


def format_file_name(path: str, page: int | None = None) -> str:
    """Return the last component of a POSIX or Windows `path`, with `page` unless it is the first."""
    return re.split(r"[/\\]", path)[-1] + (f", page {page}" if page and page > 1 else "")


def format_request(request: Any) -> dict[str, str]:
    """Return the options that are set in `request`, by their labels, except those at their defaults."""
    fields = [
        item for name in _OPTION_MESSAGES if hasattr(request, name) for item in getattr(request, name).ListFields()
    ]
    options = {}
    for option, value in fields + [item for item in request.ListFields() if item[0].name in _TOP_LEVEL_OPTIONS]:
        if option.enum_type:
            value = option.enum_type.values_by_number[value].name.rpartition("_")[2].lower()
        options[_OPTION_LABELS.get(option.name, option.name)] = _format_value(value)
    return {name: value for name, value in options.items() if value and (name, value) not in _DEFAULT_OPTIONS}


def get_metric_name(request: Any) -> str:
    return format_request(request).get("metric", "euclidean")


def _format_settings(result: Result[Any]) -> Properties:
    """Return the exactness of `result`, its options and its threshold."""
    options = format_request(result.origin.request)
    if result.threshold is not None:
        suffix = "" if "threshold" in options else " (automatic)" if isinstance(result, Motifs) else " (default)"
        options["threshold"] = f"{result.threshold:.4g}{suffix}"
    return [("search", "exact" if result.exact else "approximate"), *options.items()]


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
