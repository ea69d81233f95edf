"""The TPS and NTS formats of geometric morphometrics, as tpsDig, geomorph, Momocs and NTSYS write them. y points up."""

import io
import re
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.formats import MAX_VERTICES, TPS_DETAILS
from shapedex_proto.common.tables import decode_text, is_number, normalize_text, to_float
from shapedex_server.readers.content import Record, Records, format_part_name
from shapedex_server.readers.coordinates import flip_y
from shapedex_server.readers.limits import MAX_RECORDS, check_limit
from shapedex_server.readers.text import parse_hole_count, parse_metadata, parse_numbers

MIN_OUTLINE_LANDMARKS = 24  # Most anatomical landmark schemes, which may follow part of a margin, have fewer.
MIN_MEAN_COSINE = 0.25  # Of the turning angles. A disc's pixel boundary has 0.41, and random points about -0.5.
LANDMARKS_ONLY_REASON = "landmarks only, which do not form an outline"
MISSING_LANDMARKS_NOTE = "missing landmarks, written as -1 -1 or -999 -999, were omitted from their outlines"
OPEN_CURVES_NOTE = "open curves were each closed with a straight edge between their ends"

MISSING_COORDINATES = (-1, -999)  # The placeholders of tpsDig and of other digitisers.
TPS_SPECIMEN_START = re.compile(r"[\r\n][ \t]*LM3?[ \t]*=", re.IGNORECASE)
TPS_KEYWORD = re.compile(r"([A-Za-z]\w*)\s*=(.*)")
TPS_METADATA_KEYS = {"IMAGE": "source_image", "SCALE": "scale", "COMMENT": "comment", "VARIABLES": "variables"}

# Row labels are listed after this line (L), or are at the beginning (B) or the end (E) of each row.
NTS_HEADER = re.compile(
    r"1\s+(?P<rows>[1-9]\d{0,9})(?P<labels>[LBE]?)\s+(?P<columns>[1-9]\d{0,9})(?P<column_labels>L?)"
    r"\s+(?:0|1\s+(?P<missing>\S+))(?:\s+DIM\s*=\s*(?P<dimensions>\d))?",
    re.IGNORECASE | re.ASCII,
)
UNSEPARATED_NUMBER = re.compile(r"(\.\d+)(?=-\d*\.\d)")  # Fixed-width columns omit the space in 0.25-0.10.


class _Section(NamedTuple):
    """A `KEYWORD=value` line of a TPS file, and the lines that follow it."""

    line_number: int
    keyword: str
    value: str
    rows: list[str]


def read_tps(content: bytes, stem: str) -> Records:
    """Read a shape from each `POINTS=` block of `content`, or else from a specimen's landmarks.

    A specimen without `ID=` or `IMAGE=` is named after `stem`.
    """
    text = decode_text(content).rstrip("\x1a")  # DOS programs end a file with Ctrl-Z.
    if text.count("=") > MAX_RECORDS:
        check_limit(sum(1 for _ in TPS_SPECIMEN_START.finditer("\n" + text)), MAX_RECORDS, "specimens")
    result = Records()
    for number, sections in enumerate(_split_specimens(text), 1):
        _add_specimen(result, sections, f"{stem}#{number}")
    return result


def _split_specimens(text: str) -> Iterator[list[_Section]]:
    sections: list[_Section] = []
    for line_number, line in enumerate(map(str.strip, io.StringIO(text, newline=None)), 1):
        if match := TPS_KEYWORD.match(line):
            section = _Section(line_number, match[1].upper(), match[2].strip(), [])
            if section.keyword in ("LM", "LM3"):
                if sections:
                    yield sections
                sections = [section]
            elif sections:
                sections.append(section)
        elif line and sections:
            sections[-1].rows.append(line)
    if not sections:
        raise InvalidInput("the file has no LM= line, so it is not a TPS file")
    yield sections


def _add_specimen(result: Records, sections: list[_Section], default_name: str) -> None:
    fields = {section.keyword: section.value for section in sections}
    is_export = fields.get("COMMENT", "").startswith(TPS_DETAILS + "{")
    name, holes, metadata = _parse_attributes(fields, default_name, is_export)
    if sections[0].keyword == "LM3":
        result.dropped.append(f"{name}: its points have three dimensions")
        return
    landmarks = _parse_points(sections[0])
    outlines = [_parse_points(section) for section in sections if section.keyword == "POINTS"]
    result.dropped += [f"{name}: a chain code, not points" for section in sections if section.keyword == "CHAIN"]
    if not outlines and len(landmarks) >= MIN_OUTLINE_LANDMARKS and _is_curve(_remove_missing_points(landmarks)):
        outlines = [landmarks]
    if not outlines:
        result.dropped.append(f"{name}: {LANDMARKS_ONLY_REASON if len(landmarks) else 'no points'}")
    scale = _parse_scale(fields.get("SCALE", ""))
    for index, points in enumerate(outlines):
        outline = points if is_export else _remove_missing_points(points)
        if len(outline) < len(points) and MISSING_LANDMARKS_NOTE not in result.notes:
            result.notes.append(MISSING_LANDMARKS_NOTE)
        if "CURVES" in fields and OPEN_CURVES_NOTE not in result.notes and _is_open_curve(outline):
            result.notes.append(OPEN_CURVES_NOTE)
        part_name = format_part_name(name, index, len(outlines))
        result.add(Record(part_name, flip_y(outline), None, holes, dict(metadata), scale))


def _parse_attributes(fields: dict[str, str], default_name: str, is_export: bool) -> tuple[str, int, dict[str, Any]]:
    """Return a specimen's name, hole count and metadata from its values by keyword."""
    name = fields.get("ID") or PureWindowsPath(fields.get("IMAGE", "")).stem or default_name
    if is_export:
        exported = parse_metadata(fields["COMMENT"].removeprefix(TPS_DETAILS), f"the comment of {name}")
        metadata = exported["metadata"] if isinstance(exported.get("metadata"), dict) else {}
        return str(exported.get("name", name)), parse_hole_count(exported.get("holes")), metadata
    metadata = {key: normalize_text(fields[word]) for word, key in TPS_METADATA_KEYS.items() if fields.get(word)}
    if scale := _parse_scale(fields.get("SCALE", "")):
        metadata["scale"] = scale
    return normalize_text(name), 0, metadata


def _parse_scale(text: str) -> float | None:
    return scale if is_number(text) and 0 < (scale := to_float(text)) < np.inf else None


def _remove_missing_points(points: np.ndarray) -> np.ndarray:
    """Remove the placeholders from digitised `points`, whose real coordinates are pixels and so never negative."""
    if points.min(initial=0) >= 0:
        return points
    is_placeholder = (points[:, 0] == points[:, 1]) & np.equal.outer(points[:, 0], MISSING_COORDINATES).any(axis=1)
    other_points = points[~is_placeholder]
    return other_points if len(other_points) > 3 and other_points.min() >= 0 else points


def _is_open_curve(points: np.ndarray) -> bool:
    """Return whether the closing edge of `points` is much longer than the others, and than a small gap."""
    with np.errstate(all="ignore"):
        lengths = np.hypot(*(points - np.roll(points, 1, axis=0)).T)
        return len(lengths) > 2 and bool(lengths[0] > max(3 * lengths[1:].max(), lengths.sum() / 10))


def _parse_points(section: _Section) -> np.ndarray:
    location = f"line {section.line_number}"
    if not re.fullmatch(r"[0-9]{1,12}", section.value):
        raise InvalidInput(f"{location}: {section.keyword}= must be followed by a count, got {section.value[:40]!r}")
    point_count = int(section.value)
    check_limit(point_count, MAX_VERTICES, "points in one shape")
    values = parse_numbers(" ".join(section.rows).split(), f"below {location}")
    if len(values) != 2 * point_count:
        raise InvalidInput(
            f"{location}: {section.keyword}={point_count} requires {2 * point_count} numbers, got {len(values)}"
        )
    return values.reshape(point_count, 2)


def read_nts(content: bytes, stem: str) -> Records:
    """Read a shape from each row, x1 y1 x2 y2 ..., of the matrix in `content`. Default names use `stem`."""
    lines = [line for line in map(str.strip, decode_text(content).splitlines()) if line and line[0] not in "\"'"]
    header = next(filter(None, map(NTS_HEADER.match, lines[:20])), None)
    if header is None:
        raise InvalidInput("the file has no NTS header for a rectangular matrix, such as '1 127 200 0'")
    check_limit(int(header["rows"]), MAX_RECORDS, "rows")
    check_limit(int(header["columns"]) // 2, MAX_VERTICES, "points in one shape")
    body = " ".join(lines[lines.index(header.string) + 1 :])
    labels, matrix = _parse_matrix(header, UNSEPARATED_NUMBER.sub(r"\1 ", body).split())
    if header["dimensions"] not in (None, "2") or matrix.shape[1] % 2:
        raise InvalidInput("the rows are not x, y pairs; only two-dimensional outlines are supported")
    result = Records()
    if len(matrix) < int(header["rows"]):
        result.dropped.append(f"{stem}: the file ends after {len(matrix)} of {header['rows']} declared rows")
    if matrix.shape[1] == 2:  # One specimen, with a point in each row.
        labels, matrix = [], matrix.reshape(1, -1)
    for index, points in enumerate(matrix.reshape(len(matrix), -1, 2)):
        name = normalize_text(labels[index]) if labels else format_part_name(stem, index, len(matrix))
        if len(points) >= MIN_OUTLINE_LANDMARKS and _is_curve(points):
            result.add(Record(name, flip_y(points)))
        else:
            result.dropped.append(f"{name}: {LANDMARKS_ONLY_REASON}")
    return result


def _parse_matrix(header: re.Match[str], tokens: list[str]) -> tuple[list[str], np.ndarray]:
    """Return the row labels and the complete rows of the matrix that `header` declares."""
    row_count, column_count, label_position = int(header["rows"]), int(header["columns"]), header["labels"].upper()
    column_label_count = column_count if header["column_labels"] else 0
    expected_count = row_count * (column_count + bool(label_position)) + column_label_count
    labels = tokens[:row_count] if label_position == "L" else []
    start, row_width = len(labels) + column_label_count, column_count + (label_position in ("B", "E"))
    row_count = (len(tokens) - start) // row_width
    # The leading rows of a truncated file are valid, but one missing number would swap x and y in all later rows.
    if len(tokens) > expected_count or (expected_count - len(tokens)) % 2 or row_count < 1:
        raise InvalidInput(f"the header declares {expected_count:,} numbers and labels, got {len(tokens):,}")
    tokens = tokens[start : start + row_count * row_width]
    if label_position in ("B", "E"):
        label_indices = slice(0 if label_position == "B" else column_count, None, row_width)
        labels = tokens[label_indices]
        del tokens[label_indices]
    matrix = parse_numbers(tokens, "in the matrix").reshape(row_count, column_count)
    if header["missing"]:
        matrix[matrix == parse_numbers([header["missing"]], "in the header")[0]] = np.nan
    return labels, matrix


def _is_curve(landmarks: np.ndarray) -> bool:
    """Return whether `(m, 2)` `landmarks` are consecutive samples of a curve, and not isolated anatomical points."""
    with np.errstate(all="ignore"):
        edges = np.diff(landmarks[:, 0] + 1j * landmarks[:, 1])
        angles = np.angle(edges[np.isfinite(edges) & (edges != 0)])
    return len(angles) > 1 and bool(np.cos(np.diff(angles)).mean() > MIN_MEAN_COSINE)
