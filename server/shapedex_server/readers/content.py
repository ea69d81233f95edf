"""The decoded content of a file: pages of pixels, or records of outlines and series."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from shapedex_proto.common.errors import Error, InvalidInput
from shapedex_proto.common.formats import MAX_VERTICES
from shapedex_server.readers.limits import MAX_RECORDS, check_limit
from shapedex_server.readers.raster import Raster


class UnrelatedFileError(InvalidInput):
    """The file is well-formed but contains no shapes, as a licence or a table of labels does."""


@dataclass(frozen=True)
class Pages:
    """A thread-safe sequence of pages, each decoded on access and not cached.

    A corrupt or oversized page raises `InvalidInput` or `LimitExceeded` when it is accessed.

    Attributes:
        page_count: The number of pages.
        decode_page: Decodes the page at a 0-based index.
    """

    page_count: int
    decode_page: Callable[[int], Raster]

    def __len__(self) -> int:
        return self.page_count

    def __getitem__(self, index: int) -> Raster:
        return self.decode_page(range(self.page_count)[index])

    def __iter__(self) -> Iterator[Raster]:
        return map(self.decode_page, range(self.page_count))


@dataclass(slots=True)
class Record:
    """One shape from a file. Exactly one of `outline` and `series` is set.

    Attributes:
        name: The shape's name.
        outline: `(m, 2)` finite float64 `(x, y)` with y down, `m >= 3`.
        series: 1-D finite floats, not normalised.
        holes: The number of holes.
        metadata: JSON values by key.
        pixel_size: The length in mm of one unit of `outline`, or None if the file does not state it.
    """

    name: str
    outline: np.ndarray | None = None
    series: np.ndarray | None = None
    holes: int = 0
    metadata: dict[str, Any] = field(default_factory=dict)
    pixel_size: float | None = None


class Coordinates(Enum):
    """What a file states, or a reader assumes, about the coordinates of its outlines."""

    PLANAR = auto()  # With a known direction of y.
    GEOGRAPHIC = auto()
    ASSUMED_Y_DOWN = auto()
    ASSUMED_Y_UP = auto()
    ASSUMED_GEOGRAPHIC = auto()


@dataclass
class Records:
    """The shapes of one file.

    Attributes:
        records: The valid shapes, in file order.
        dropped: "name: reason" for each item that yields no shape.
        notes: Each assumption that was made where the file is ambiguous, and how to override it.
        coordinates: The coordinate system of the file.
    """

    records: list[Record] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    coordinates: Coordinates = Coordinates.PLANAR

    def add(self, record: Record) -> None:
        """Append `record` to `records` if it is valid, or else the reason to `dropped`."""
        values, unit = (record.series, "values") if record.outline is None else (record.outline, "points")
        assert values is not None
        check_limit(len(values), MAX_VERTICES, f"{unit} in one shape")
        check_limit(len(self.records) + 1, MAX_RECORDS, "shapes or more")
        if len(values) < 3:
            self.dropped.append(f"{record.name}: fewer than three {unit}")
        elif not np.isfinite(values).all():
            self.dropped.append(f"{record.name}: a value is missing or not finite")
        else:
            self.records.append(record)


def format_part_name(name: str, index: int, part_count: int) -> str:
    """Return the name of part `index` (0-based) of `part_count`: `leaf` if there is one, else `leaf#1`, `leaf#2`."""
    return name if part_count == 1 else f"{name}#{index + 1}"


@contextmanager
def translate_decoder_errors(format_name: str) -> Iterator[None]:
    """Convert any exception of a third-party decoder to an `InvalidInput` that names `format_name`."""
    try:
        yield
    except Error, KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # A panic in a Rust decoder is not an Exception.
        raise InvalidInput(f"the {format_name} cannot be decoded: {str(error) or type(error).__name__}") from error


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert an `ImportError` to an `InvalidInput` that names the package `extra` to install."""
    try:
        yield
    except ImportError as error:
        message = f"reading {extra.upper()} needs the {extra} extra where the store is open"
        raise InvalidInput(f'{message}: in a clone, run pip install ".[{extra}]"') from error
