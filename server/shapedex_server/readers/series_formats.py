"""The `.ts` and ARFF formats of the UCR archive and Weka: a header of `@` lines, then one series per line.

SciPy's ARFF reader supports neither sparse rows nor string attributes, and liac-arff is no longer maintained.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.formats import MAX_VERTICES
from shapedex_proto.common.tables import decode_text, normalize_text
from shapedex_server.readers.content import Record, Records, UnrelatedFileError, format_part_name
from shapedex_server.readers.limits import BYTES_PER_VALUE, MAX_RECORDS, check_decoded_size, check_limit
from shapedex_server.readers.text import parse_numbers

NUMERIC_TYPES = ("numeric", "real", "integer")
LABEL_NAMES = ("class", "target", "label", "classval", "classattribute")
ID_NAMES = ("id", "name")

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
ARFF_TOKEN = re.compile(rf"""{_QUOTED}|%.*|[{{}}]|[^\s,{{}}%]+""")
ARFF_SPECIAL_CHARACTER = re.compile(r"""['"{%]""")


class _Attribute(NamedTuple):
    """An ARFF attribute. `type_name` is in lower case, or "{" if nominal. A sparse row omits the value `default`."""

    name: str
    type_name: str
    default: str


def read_ts(content: bytes, stem: str) -> Records:
    """Read the series of the `.ts` file `content`, named after `stem`."""
    header, rows = _split_header(content)
    has_labels = any(re.match(r"@(class|target)label\s+true", line, re.IGNORECASE) for line in header)
    result = Records()
    for index, (line_number, line) in enumerate(rows):
        text, _, label = line.rpartition(":") if has_labels else (line, "", "")
        if ":" in text or "(" in text:
            raise InvalidInput(f"line {line_number}: a series must have one channel and no timestamps")
        check_limit(text.count(",") + 1, MAX_VERTICES, "values in one shape")
        values = parse_numbers(text.split(","), f"line {line_number}")
        result.add(create_series_record(format_part_name(stem, index, len(rows)), values, label.strip(" '\"")))
    return result


def read_arff(content: bytes, stem: str) -> Records:
    """Read the dense or sparse rows of the ARFF file `content`, named after `stem`.

    The numeric attributes form the series, except a class or an id. The others become metadata.
    """
    header, rows = _split_header(content)
    attributes = _parse_attributes(header)
    check_limit(len(attributes) - 1, MAX_VERTICES, "values in one shape")
    check_decoded_size(len(attributes) * len(rows) * BYTES_PER_VALUE, len(content))  # Sparse rows expand.
    metadata_indices = [
        index
        for index, (name, type_name, _) in enumerate(attributes)
        if type_name not in (*NUMERIC_TYPES, "relational") or name.lower() in LABEL_NAMES + ID_NAMES
    ]
    label_index = _find_label(attributes, metadata_indices)
    defaults = [attribute.default for attribute in attributes]
    result = Records()
    for index, (line_number, line) in enumerate(rows):
        tokens = _split_arff_row(line, defaults, line_number)
        texts = {column: tokens.pop(column).strip() for column in reversed(metadata_indices)}
        texts = {column: normalize_text(text) for column, text in reversed(texts.items()) if text != "?"}
        if len(tokens) == 1:  # A relational attribute has a channel on each line of its quoted value.
            if "\n" in tokens[0]:
                raise InvalidInput(f"line {line_number}: a series must have one channel and no timestamps")
            tokens = tokens[0].split(",")
        name = format_part_name(stem, index, len(rows))
        record = create_series_record(name, parse_numbers(tokens, f"line {line_number}"), texts.pop(label_index, ""))
        record.metadata |= {attributes[column].name: text for column, text in texts.items()}
        result.add(record)
    return result


def create_series_record(name: str, values: np.ndarray, label: str) -> Record:
    """Return the record `name` for 1-D `values` without trailing NaN padding. A non-empty `label` becomes metadata."""
    if len(values) and np.isnan(values[-1]):
        values = values[: np.flatnonzero(~np.isnan(values)).max(initial=-1) + 1]
    metadata: dict[str, Any] = {"label": label} if label else {}
    if re.fullmatch(r"-?(0|[1-9]\d{0,14})([.,]0*|\.\d+e\+0\d)?", label, re.ASCII):
        number = float(label.replace(",", "."))  # Older files write class 2 as 2.0000000e+00.
        metadata["label"] = int(number) if number.is_integer() else number
    return Record(name, series=values, metadata=metadata)


def _split_header(content: bytes) -> tuple[list[str], list[tuple[int, str]]]:
    """Return the header lines, and the data lines with their 1-based line numbers."""
    lines = decode_text(content).splitlines()
    data_index = next((index for index, line in enumerate(lines) if re.match(r"\s*@data\b", line, re.IGNORECASE)), None)
    if data_index is None:
        raise UnrelatedFileError("the file has no @data line, so it contains no series")
    indices = [index for index in range(data_index + 1, len(lines)) if lines[index].lstrip()[:1] not in "%#"]
    check_limit(len(indices), MAX_RECORDS, "shapes")
    return [line.strip() for line in lines[:data_index]], [(index + 1, lines[index].strip()) for index in indices]


def _parse_attributes(header: list[str]) -> list[_Attribute]:
    """Return the top-level attributes that the lines `header` declare."""
    attributes, is_nested = [], False
    for keyword, *tokens in filter(None, map(ARFF_TOKEN.findall, header)):
        if keyword.lower() == "@end":
            is_nested = False
        elif keyword.lower() == "@attribute" and len(tokens) > 1 and not is_nested:
            type_name = tokens[1].lower()
            default = "0" if type_name in NUMERIC_TYPES else "?"
            if type_name == "{" and len(tokens) > 2:
                default = _unquote_token(tokens[2])
            attributes.append(_Attribute(_unquote_token(tokens[0]), type_name, default))
            is_nested = type_name == "relational"
    return attributes


def _find_label(attributes: list[_Attribute], metadata_indices: list[int]) -> int:
    """Return the index of the class: by its name, or else the last nominal or the trailing attribute, or else -1."""
    candidates = (
        [index for index in metadata_indices if attributes[index].name.lower() in LABEL_NAMES]
        or [index for index in metadata_indices if attributes[index].type_name == "{"]
        or [index for index in metadata_indices if index == len(attributes) - 1]
    )
    return candidates[-1] if candidates else -1


def _split_arff_row(line: str, defaults: list[str], line_number: int) -> list[str]:
    """Return one value per attribute from a data `line`. A sparse row takes the omitted values from `defaults`."""
    if not ARFF_SPECIAL_CHARACTER.search(line):
        tokens = line.split("," if "," in line else None)
    else:
        tokens = [token for token in ARFF_TOKEN.findall(line) if token[0] != "%"]
        if len(tokens) > 3 and tokens[-3::2] == ["{", "}"]:  # An instance weight.
            del tokens[-3:]
        if tokens[:1] == ["{"]:
            entries, tokens = tokens[1:-1], list(defaults)
            try:
                for index, value in zip(entries[::2], entries[1::2], strict=True):
                    tokens[int(index)] = value
            except IndexError, ValueError:
                raise InvalidInput(
                    f"line {line_number}: a sparse row must be pairs of an index below {len(defaults)} and a value"
                ) from None
        tokens = list(map(_unquote_token, tokens))
    if len(tokens) != len(defaults):
        raise InvalidInput(f"line {line_number}: the header declares {len(defaults)} attributes, got {len(tokens)}")
    return tokens


def _unquote_token(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda match: {"n": "\n", "t": "\t", "r": "\r"}.get(match[1], match[1]), token[1:-1])
