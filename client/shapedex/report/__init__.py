"""Renders a result as a self-contained HTML page, or as an HTML fragment for a notebook."""

import base64
import hashlib
import os
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from shapedex.atomic_write import write_atomically
from shapedex.formatting import abbreviate_home, truncate_text
from shapedex.report import analysis_pages, annotation_pages, image_pages, shape_pages
from shapedex.report.page import NOTEBOOK_LIMITS, REPORT_LIMITS, Limits, Page
from shapedex.results.add_report import AddReport
from shapedex.results.annotations import Annotations
from shapedex.results.images import Duplicates, ImageMatches, NotDuplicatePairs
from shapedex.results.shapes import Discords, Matches, Motif, Motifs, Pairs, Searches, Shapes
from shapedex.shape import Shape
from shapedex_proto.common.errors import Error, InvalidInput

_NAME_SEGMENT = re.compile(r".+?(?:[_-]+|(?=\.)|\Z)", re.DOTALL)  # A line break is allowed between segments.
_MAX_TEXT_LENGTH = 400  # Names and metadata values are unbounded.

_PAGE_BUILDERS: dict[type, Callable[[Any, Limits], Page]] = {
    Matches: shape_pages.build_search_page,
    Searches: shape_pages.build_searches_page,
    Pairs: shape_pages.build_pairs_page,
    Motifs: shape_pages.build_motifs_page,
    Motif: shape_pages.build_motif_page,
    Discords: shape_pages.build_discords_page,
    Shapes: shape_pages.build_shapes_page,
    Shape: shape_pages.build_shape_page,
    ImageMatches: image_pages.build_similar_images_page,
    Duplicates: image_pages.build_duplicates_page,
    NotDuplicatePairs: image_pages.build_not_duplicates_page,
    Annotations: annotation_pages.build_annotations_page,
    AddReport: image_pages.build_add_page,
    **dict.fromkeys(analysis_pages.TITLES, analysis_pages.build_analysis_page),
}


def write_report(result: Any, path: str | os.PathLike[str]) -> Path:
    """Write the HTML report of a result, and return its path.

    Args:
        result: A query result or an `AddReport`, whose connection is still open.
        path: A file name that ends in `.html`. An existing file is replaced atomically.
    """
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InvalidInput(f"`path` must end in .html, got {path}")
    write_atomically(path, render_report(result).encode())
    return path


def render_report(result: Any) -> str:
    """Return the HTML that `write_report` writes for `result`."""
    return _render_template("report.html", result, REPORT_LIMITS)


def render_notebook_html(value: Any) -> str | None:
    """Return an HTML fragment for a result, motif or shape, or None (shown as the repr) if the store is unavailable."""
    try:
        return _render_template("notebook.html", value, NOTEBOOK_LIMITS)
    except Error:
        return None


def _render_template(template_name: str, result: Any, limits: Limits) -> str:
    if type(result) not in _PAGE_BUILDERS:
        raise InvalidInput(f"`result` must be the unsliced result of a query or of add, got {type(result).__name__}")
    return _get_environment().get_template(template_name).render(page=_PAGE_BUILDERS[type(result)](result, limits))


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shapedex.report"),
        autoescape=True,
        finalize=lambda value: abbreviate_home(value) if type(value) is str else value,  # Reports are shared.
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style = files("shapedex.report").joinpath("templates", "style.css").read_text(encoding="utf-8")
    environment.globals |= {"style": style, "style_digest": hashlib.sha256(style.encode()).digest()}
    environment.filters |= {
        "encode_base64": lambda content: base64.b64encode(content).decode(),
        "split_name": _NAME_SEGMENT.findall,
        "truncate_text": lambda text, max_length=_MAX_TEXT_LENGTH: truncate_text(abbreviate_home(text), max_length),
    }
    return environment
