"""Stored shapes, as views of rows in the columns of a response."""

import copy
import io
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import batched
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from shapedex.renderers import call_renderer
from shapedex.transports import Transport
from shapedex_proto.common.columns import EXTENT_COLUMNS, MEASURES, SEPARATOR, convert_nan_to_none, pack_ids
from shapedex_proto.common.errors import Error, NotFound
from shapedex_proto.common.ragged_arrays import ShapeDataColumns
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types

Box = tuple[float, float, float, float]

_EMPTY_THUMBNAIL = types.Forms.Thumbnail()
_READ_AHEAD_ROWS = 64
_IDS_PER_QUERY = 4096
_TEXT_FIELDS = [field.name for field in types.Shapes.DESCRIPTOR.fields if field.type == field.TYPE_STRING]


class Size(NamedTuple):
    """The physical size of a shape, in millimetres and square millimetres."""

    length: float
    """The maximum Feret diameter."""
    breadth: float
    """The extent perpendicular to the length."""
    perimeter: float
    area: float
    """Holes included."""


class ShapeData(NamedTuple):
    """The large fields of a shape, which results omit."""

    outline: np.ndarray | None
    series: np.ndarray
    thumbnail: bytes
    """A JPEG of the figure, if it was requested and the shape was traced in an image."""
    thumbnail_box: tuple[float, ...]
    """The `(x, y, width, height)` that the thumbnail covers, in the image's pixels."""
    image_id: int
    """The page that contains the figure, if there is a thumbnail."""


def unpack_shape_data(message: types.Forms) -> dict[int, ShapeData]:
    """Return the shape data in `message`, by shape id."""
    columns, data = ShapeDataColumns.from_message(message), {}
    for row, shape_id in enumerate(columns.ids.tolist()):
        thumbnail = message.thumbnails.get(shape_id, _EMPTY_THUMBNAIL)
        data[shape_id] = ShapeData(
            columns.get_outline(row),
            columns.series.get_row(row),
            thumbnail.jpeg,
            tuple(thumbnail.box),
            thumbnail.image_id,
        )
    return data


def read_shape_data(transport: Transport, ids: Iterable[int], thumbnails: bool = False) -> dict[int, ShapeData]:
    """Fetch the data of those `ids` that still exist, by id, optionally with `thumbnails`."""
    responses = transport.stream("ReadShapes", api.ReadShapesRequest(shape_ids=pack_ids(ids), thumbnails=thumbnails))
    return dict(item for response in responses for item in unpack_shape_data(response.forms).items())


class ShapeTable:
    """The shapes of one response. Each column is unpacked on first access."""

    def __init__(self, transport: Transport, messages: Sequence[types.Shapes]) -> None:
        self.transport, self._messages, self.session = transport, messages, transport.session
        self._text_columns: dict[str, list[str]] = {}
        self._cached_data: dict[int, ShapeData] = {}

    @cached_property
    def ids(self) -> np.ndarray:
        return np.frombuffer(b"".join([message.ids for message in self._messages]), "<i8")

    @cached_property
    def measures(self) -> np.ndarray:
        return np.frombuffer(b"".join([message.measures for message in self._messages]), MEASURES)

    @cached_property
    def confidences(self) -> np.ndarray:
        return np.frombuffer(b"".join([message.confidences for message in self._messages]), "<f8")

    @cached_property
    def pixel_sizes(self) -> np.ndarray:
        return np.frombuffer(b"".join([message.pixel_sizes for message in self._messages]), "<f8")

    @cached_property
    def sizes(self) -> np.ndarray:
        """`(n, 4)` values of `Size`, NaN for a shape without a scale or an outline."""
        extents = np.frombuffer(b"".join([message.extents for message in self._messages]), "<f8")
        lengths = extents.reshape(-1, len(EXTENT_COLUMNS))[:, :3] * self.pixel_sizes[:, None]
        return np.column_stack([lengths, self.measures["area"] * self.pixel_sizes**2])

    def get_texts(self, field: str) -> list[str]:
        """Return the text column `field` of the `Shapes` message."""
        if field not in self._text_columns:
            column = SEPARATOR.join([getattr(message, field) for message in self._messages])
            self._text_columns[field] = column.split(SEPARATOR)
        return self._text_columns[field]

    def fetch_data(self, row: int) -> ShapeData:
        """Fetch the data of `row`, reading ahead if the rows are accessed sequentially."""
        data, shape_id = self._cached_data, int(self.ids[row])
        if shape_id not in data:
            row_count = _READ_AHEAD_ROWS if self.ids[row - 1] in data else 1
            if self.session != self.transport.session:
                row_count = 1
                verify_shapes(self.transport, [Shape(self, row)])
            data = self._cached_data = read_shape_data(self.transport, self.ids[row : row + row_count])
        if shape_id not in data:
            raise NotFound(f"shape {shape_id} does not exist: it was deleted, or its file was replaced")
        return data[shape_id]

    def extract_row(self, row: int) -> ShapeTable:
        """Return a table of `row` alone. It includes the outline and the series, if they can still be fetched."""
        table = copy.copy(self)
        table._messages, table._cached_data = [], {}
        vars(table).update({name: getattr(self, name)[row : row + 1].copy() for name in _ARRAY_COLUMNS})
        table._text_columns = {field: [self.get_texts(field)[row]] for field in _TEXT_FIELDS}
        with suppress(Error):
            table._cached_data = {int(self.ids[row]): self.fetch_data(row)}
        return table


_ARRAY_COLUMNS = [name for name, member in vars(ShapeTable).items() if isinstance(member, cached_property)]


class Shape:
    """One stored outline or series. Shapes are equal if they have the same id in the same store."""

    __slots__ = ("_row", "_table")

    def __init__(self, table: ShapeTable, row: int) -> None:
        self._table, self._row = table, row

    @property
    def id(self) -> int:
        """Unique in the store, and never reused."""
        return int(self._table.ids[self._row])

    @property
    def name(self) -> str:
        """The name passed to the add, or the file name, followed by a number if the page has several figures."""
        return self._table.get_texts("names")[self._row]

    @property
    def image(self) -> str | None:
        """The absolute path of the source file."""
        return self._table.get_texts("images")[self._row] or None

    @property
    def folder(self) -> str | None:
        """The name of the source file's parent directory."""
        return get_parent_name(self.image)

    @property
    def page(self) -> int | None:
        """The 1-based page number in the source file."""
        return self._get_measure("page") or None

    @property
    def box(self) -> Box | None:
        """`(x, y, width, height)` in the image's pixels. None without an outline."""
        return None if self.area is None else tuple(self._get_measure("box"))

    @property
    def area(self) -> float | None:
        """The area inside the outline, holes included, in square pixels. None without an outline."""
        return convert_nan_to_none(self._get_measure("area"))

    @property
    def radius(self) -> float | None:
        """The mean of the series before normalisation. None if its values are not radii."""
        return convert_nan_to_none(self._get_measure("radius"))

    @property
    def holes(self) -> int:
        """The number of holes in the figure."""
        return self._get_measure("holes")

    @property
    def touches_border(self) -> bool:
        """Whether the figure touches the border of its image."""
        return self._get_measure("touches_border")

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata of the shape, merged with that of its image."""
        return json.loads(self._table.get_texts("metadata")[self._row] or "{}")

    @property
    def confidence(self) -> float:
        """The probability that a user would accept the outline as one complete specimen. Under 0.5, it needs review."""
        return float(self._table.confidences[self._row])

    @property
    def review_reason(self) -> str | None:
        """The cause of a `confidence` under 0.5."""
        return self._table.get_texts("review_reasons")[self._row] or None

    @property
    def segmentation_method(self) -> str | None:
        """How the outline was traced, such as "threshold" or "manual". None if it was not traced from an image."""
        return self._table.get_texts("segmentation_methods")[self._row] or None

    @property
    def external_id(self) -> str | None:
        """The key passed to the add, which is unique in the collection."""
        return self._table.get_texts("external_ids")[self._row] or None

    @property
    def pixel_size(self) -> float | None:
        """The side of one pixel of its image in mm, if it is known."""
        return convert_nan_to_none(float(self._table.pixel_sizes[self._row]))

    @property
    def size(self) -> Size | None:
        """The size in millimetres. None without a `pixel_size` or an outline."""
        size = Size(*self._table.sizes[self._row].tolist())
        return None if np.isnan(size.length) else size

    @property
    def sax_word(self) -> str:
        """The SAX word of `np.roll(series, -sax_shift)`."""
        return self._table.get_texts("words")[self._row]

    @property
    def sax_shift(self) -> int:
        """The circular shift at which `sax_word` starts."""
        return self._get_measure("sax_shift")

    @property
    def outline(self) -> np.ndarray | None:
        """`(m, 2)` float64 `x, y` with y down, fetched from the store. None for a shape added as a series."""
        return self._table.fetch_data(self._row).outline

    @property
    def series(self) -> np.ndarray:
        """The normalised float32 series, fetched from the store."""
        return self._table.fetch_data(self._row).series

    @property
    def transport(self) -> Transport:
        """The transport that the shape was read through."""
        return self._table.transport

    @property
    def store(self) -> str:
        """The identity of the shape's store."""
        return self._table.transport.store

    def _get_measure(self, name: str) -> Any:
        return self._table.measures[name][self._row].tolist()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape) and (self.id, self.store) == (other.id, other.store)

    def __hash__(self) -> int:
        return hash(self.id)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shape, (self._table.extract_row(self._row), 0)

    def __repr__(self) -> str:
        return f"Shape(id={self.id}, name={self.name!r})"

    def _repr_html_(self) -> str | None:
        return call_renderer("notebook", self)


def verify_shapes(transport: Transport, shapes: Iterable[Shape]) -> None:
    """Raise if the id of one of `shapes` now belongs to another shape.

    A store that is restored from an older copy assigns ids again, so shapes that were read in an earlier session are
    compared with the stored ones.
    """
    unverified = (shape for shape in shapes if shape._table.session != transport.session)
    for batch in batched(unverified, _IDS_PER_QUERY, strict=False):
        from arro3.io import read_ipc_stream

        ids = ", ".join(str(shape.id) for shape in batch)
        request = api.SqlRequest(text=f"SELECT id, sax_word, radius, name FROM shapes WHERE id IN ({ids})")
        stream = io.BytesIO(b"".join(response.data for response in transport.stream("Sql", request)))
        columns = (column.to_pylist() for column in read_ipc_stream(stream).read_all().columns)
        stored = {shape_id: fields for shape_id, *fields in zip(*columns, strict=True)}
        for shape in batch:
            # A figure is renamed with its file, so only the name of an added array identifies the shape.
            expected = [shape.sax_word, shape.radius] if shape.image else [shape.sax_word, shape.radius, shape.name]
            if stored.get(shape.id, expected)[: len(expected)] != expected:
                raise NotFound(
                    f"{shape!r} differs from the stored shape with its id: the store was restored, or the shape was "
                    "changed, after it was read. Read it again"
                )


def get_parent_name(path: str | None) -> str | None:
    """Return the name of the parent directory of a POSIX or Windows `path`."""
    return PureWindowsPath(path or "").parent.name or None
