"""The series and outlines of many shapes, as flat arrays with offsets."""

from typing import NamedTuple

import numpy as np

from shapedex_proto.common.columns import unpack_ids
from shapedex_proto.v1 import types_pb2 as types


class RaggedArray(NamedTuple):
    """Concatenated rows of different lengths."""

    values: np.ndarray
    starts: np.ndarray
    """The offset of each row, followed by the total length."""

    @classmethod
    def from_sizes(cls, values: np.ndarray, sizes: np.ndarray) -> RaggedArray:
        return cls(values, np.r_[0, np.cumsum(sizes, dtype=np.int64)])

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts).astype("<i4")

    def get_row(self, row: int) -> np.ndarray:
        return self.values[self.starts[row] : self.starts[row + 1]]

    def slice_rows(self, start: int, stop: int) -> RaggedArray:
        return RaggedArray(
            self.values[self.starts[start] : self.starts[stop]], self.starts[start : stop + 1] - self.starts[start]
        )


class ShapeDataColumns(NamedTuple):
    """The message `Forms`, without its thumbnails."""

    ids: np.ndarray
    series: RaggedArray
    outlines: RaggedArray
    """Rows of `(m, 2)` points. The row is empty for a shape that was added as a series."""

    @classmethod
    def from_message(cls, message: types.Forms) -> ShapeDataColumns:
        points, sizes = np.frombuffer(message.outlines.points, "<f8"), np.frombuffer(message.outlines.sizes, "<i4")
        series = RaggedArray.from_sizes(np.frombuffer(message.series, "<f4"), np.frombuffer(message.lengths, "<i4"))
        return cls(unpack_ids(message.ids), series, RaggedArray.from_sizes(points.reshape(-1, 2), sizes))

    def pack_into(self, message: types.Forms) -> None:
        message.ids, message.series, message.lengths = (
            self.ids.tobytes(),
            self.series.values.tobytes(),
            self.series.sizes.tobytes(),
        )
        message.outlines.points, message.outlines.sizes = self.outlines.values.tobytes(), self.outlines.sizes.tobytes()

    def get_outline(self, row: int) -> np.ndarray | None:
        return points if len(points := self.outlines.get_row(row)) else None

    def slice_rows(self, start: int, stop: int) -> ShapeDataColumns:
        return ShapeDataColumns(
            self.ids[start:stop], self.series.slice_rows(start, stop), self.outlines.slice_rows(start, stop)
        )
