"""The results of the analyses of outlines and of their distances."""

import os
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shapedex.atomic_write import write_atomically
from shapedex.formatting import format_count, format_list
from shapedex.messages import to_real_array
from shapedex.results.analysis import Analysis, AnalysisResponse, Label, ShapeAnalysis, to_label_column, unpack_label
from shapedex.results.base import Column, ListResult, MetadataKeys, QueryContext
from shapedex.results.shapes import Matches, Motif
from shapedex.shape import Shape
from shapedex_proto.common.columns import convert_nan_to_none
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.formats import quote_newick_label

NEWICK_SUFFIXES = (".nwk", ".newick", ".tre", ".tree")

_MAX_DISPLAYED_VALUES = 8  # Columns of distances, scores or coefficients.


class Measurement(NamedTuple):
    """The size of a shape in `unit`, which is "mm" or "px", and its ratios. Values are None without an outline."""

    shape: Shape
    unit: str
    length: float | None
    """The maximum Feret diameter."""
    breadth: float | None
    """The extent perpendicular to the length."""
    perimeter: float | None
    area: float | None
    """Inside the outline, holes included."""
    net_area: float | None
    """Without the holes. None if their area is unknown."""
    aspect_ratio: float | None
    circularity: float | None
    roundness: float | None
    solidity: float | None
    convexity: float | None


class ShapeValues(NamedTuple):
    """A shape and its row of the result's array."""

    shape: Shape
    values: np.ndarray


class MeanShape(NamedTuple):
    """The mean of a group's aligned outlines."""

    label: Label | None
    shape_count: int
    outline: np.ndarray
    """`(256, 2)` `x, y` with y down, centred and with a root-mean-square radius of 1."""

    def __repr__(self) -> str:
        return f"MeanShape(label={self.label!r}, shape_count={self.shape_count})"


class Measurements(ShapeAnalysis[Measurement]):
    """The measurements of shapes, ordered by id."""

    def __init__(self, response: AnalysisResponse, origin: QueryContext) -> None:
        super().__init__(response, origin)
        rows = response.get_messages("measurements")
        self._units = [row.unit for row in rows]
        self._values = {name: np.array([getattr(row, name) for row in rows]) for name in Measurement._fields[2:]}

    @property
    def summary(self) -> str:
        return f"{format_count(len(self), 'shape')}, in {' and '.join(sorted(set(self._units))) or 'px'}"

    @property
    def notes(self) -> list[str]:
        pixel_count = self._units.count("px")
        note = f"No scale for {format_count(pixel_count, 'shape')}: those sizes are in pixels."
        return [note] if 0 < pixel_count < len(self) else []

    def _get_rows(self, start: int, stop: int) -> list[Measurement]:
        columns = (map(convert_nan_to_none, column[start:stop].tolist()) for column in self._values.values())
        return list(map(Measurement, self.shapes[start:stop], self._units[start:stop], *columns, strict=True))

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        return self._join_shape_columns({"unit": self._units, **self._values}, keys)


class _ArrayAnalysis(ShapeAnalysis[ShapeValues]):
    """An analysis whose `_array` has a row for each shape. Its flattened values are the columns `_column_names`."""

    _array: np.ndarray
    _column_names: list[str]

    def _get_rows(self, start: int, stop: int) -> list[ShapeValues]:
        return list(map(ShapeValues, self.shapes[start:stop], self._array[start:stop], strict=True))

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        values = self._array.reshape(len(self), -1).T
        return self._join_shape_columns(dict(zip(self._column_names, values, strict=True)), keys)

    def get_display_columns(self) -> dict[str, Column]:
        omitted_names = set(self._column_names[_MAX_DISPLAYED_VALUES:])
        return {name: column for name, column in super().get_display_columns().items() if name not in omitted_names}

    @property
    def display_notes(self) -> list[str]:
        note = (
            f"The table shows {_MAX_DISPLAYED_VALUES} of {len(self._column_names):,} value columns; an export has all."
        )
        return self.notes + ([note] if len(self._column_names) > _MAX_DISPLAYED_VALUES else [])


class DistanceMatrix(_ArrayAnalysis):
    """The distances between all pairs of `shapes`. The table has a column for each shape, named by its id."""

    def __init__(self, response: AnalysisResponse, origin: QueryContext) -> None:
        from scipy.spatial.distance import squareform

        super().__init__(response, origin)
        self.matrix = self._array = squareform(response.get_array("distances"))
        """`(n, n)` float64: symmetric, with a zero diagonal."""
        self._column_names = list(map(str, self.shapes.table.ids.tolist()))

    @property
    def summary(self) -> str:
        return f"{len(self):,} × {len(self):,} distances, the largest {self.matrix.max():.4g}"


class FourierDescriptors(_ArrayAnalysis):
    """Normalised elliptic Fourier descriptors. The table has the columns `a1`, `b1`, `c1`, `d1`, `a2` and so on."""

    def __init__(self, response: AnalysisResponse, origin: QueryContext) -> None:
        super().__init__(response, origin)
        self.coefficients = self._array = response.get_array("coefficients").reshape(len(self), -1, 4)
        """`(n, harmonic_count, 4)` float64 `a, b, c, d`, where `x = a cos + b sin` and `y = c cos + d sin`."""
        self._column_names = [f"{name}{index + 1}" for index in range(self._array.shape[1]) for name in "abcd"]

    @property
    def summary(self) -> str:
        return f"{format_count(len(self), 'shape')}, {format_count(self.coefficients.shape[1], 'harmonic')}"


class Morphospace(_ArrayAnalysis):
    """The principal components of aligned outlines. The table has the columns `pc1`, `pc2` and so on."""

    def __init__(self, response: AnalysisResponse, origin: QueryContext) -> None:
        super().__init__(response, origin)
        self.scores = self._array = response.get_array("scores").reshape(len(self), -1)
        """`(n, component_count)` float64, in units of an outline's root-mean-square radius."""
        self.explained_variance_ratio = response.get_array("explained_variance_ratios")
        self.mean_outline = response.get_array("mean_outline").reshape(-1, 2)
        self.labels: list[Label] = response.get_labels()
        """The distinct values of `by`."""
        self.groups = response.get_array("groups", np.int64)
        """For each shape, an index into `labels`, or -1."""
        self._components = response.get_array("components").reshape(-1, *self.mean_outline.shape)
        self._column_names = [f"pc{index + 1}" for index in range(len(self._components))]

    @property
    def summary(self) -> str:
        ratios = [f"PC{number} {ratio:.1%}" for number, ratio in enumerate(self.explained_variance_ratio, 1)]
        return f"{format_count(len(self), 'shape')}; explained variance: {format_list(ratios)}"

    def reconstruct_outline(self, scores: ArrayLike) -> np.ndarray:
        """Return the `(256, 2)` outline `x, y` at `scores`: up to `component_count` numbers, padded with zeros.

        An `(n, k)` array of scores results in `(n, 256, 2)` outlines.
        """
        array = np.atleast_1d(to_real_array(scores, "`scores`"))
        if array.shape[-1] > len(self._components):
            raise InvalidInput(f"`scores` must have at most {len(self._components)} values, got {array.shape[-1]}")
        return self.mean_outline + np.tensordot(array, self._components[: array.shape[-1]], 1)


class MeanShapes(Analysis[MeanShape], ListResult[MeanShape]):
    """The mean shape of each group, superimposed on the others. The table has a row for each point."""

    def __init__(self, response: AnalysisResponse, origin: QueryContext) -> None:
        super().__init__(response, origin)
        self._rows = [
            MeanShape(unpack_label(mean.label), mean.shape_count, np.array(mean.outline).reshape(-1, 2))
            for mean in response.get_messages("means")
        ]

    @property
    def summary(self) -> str:
        return f"{format_count(len(self), 'group')}, {format_count(sum(mean.shape_count for mean in self), 'shape')}"

    @property
    def notes(self) -> list[str]:
        labels = [str(mean.label) for mean in self if mean.shape_count == 1]
        return super().notes + ([f"The mean of a group of one is that shape: {format_list(labels)}."] if labels else [])

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        outlines = np.array([mean.outline for mean in self])
        return {
            "label": to_label_column([mean.label for mean in self for _ in mean.outline]),
            "shape_count": np.repeat([mean.shape_count for mean in self], outlines.shape[1]),
            "x": outlines[..., 0].ravel(),
            "y": outlines[..., 1].ravel(),
        }

    def get_display_columns(self) -> dict[str, Column]:
        return {"label": [mean.label for mean in self], "shape_count": [mean.shape_count for mean in self]}


class Clusters(ShapeAnalysis[Motif]):
    """Clusters that cover every shape, largest first. Each centre is a medoid. The table has a row for each shape."""

    def __init__(self, response: AnalysisResponse, origin: QueryContext) -> None:
        super().__init__(response, origin)
        self.linkage = response.get_array("linkage").reshape(-1, 4)
        """The tree as SciPy's linkage matrix, whose leaves are indices into `shapes`."""
        self._offsets = np.flatnonzero(np.diff(self._response["a"], prepend=-1, append=-1)).tolist()

    @cached_property
    def cluster_numbers(self) -> np.ndarray:
        """The cluster of each of `shapes`, from 1."""
        return np.repeat(np.arange(1, len(self) + 1), np.diff(self._offsets))[np.argsort(self._response["b"])]

    @property
    def summary(self) -> str:
        selection = "" if self.origin.request.HasField("cluster_count") else ", the count with the best silhouette"
        return f"{format_count(len(self.shapes), 'shape')} in {format_count(len(self), 'cluster')}{selection}"

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _get_rows(self, start: int, stop: int) -> list[Motif]:
        return [
            Motif(centre, Matches(self._response, self.origin._replace(query=centre), first + 1, end))
            for first, end in pairwise(self._offsets[start : stop + 1])
            for centre in [self.shapes[int(self._response["a"][first])]]
        ]

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        order = np.argsort(self._response["b"])
        centre_ids, distances = self.shapes.table.ids[self._response["a"][order]], self._response["distances"][order]
        return self._join_shape_columns(
            {"cluster": self.cluster_numbers, "centre_id": centre_ids, "distance": distances}, keys
        )

    def get_display_columns(self) -> dict[str, Column]:
        return {
            "cluster": list(range(1, len(self) + 1)),
            "shapes": np.diff(self._offsets),
            "id": [centre.id for centre, _ in self],
            "centre": [centre.name for centre, _ in self],
            "members": [format_list([match.shape.name for match in members]) for _, members in self],
        }

    def to_newick(self) -> str:
        """Return the tree in Newick format, with the shapes' names as leaves and linkage distances as heights."""
        names, leaf_count = self.shapes.table.get_texts("names"), len(self.shapes)
        is_unique = len(set(names)) == leaf_count
        nodes = {
            index: (quote_newick_label(name if is_unique else f"{name} [{shape_id}]"), 0.0)
            for index, (name, shape_id) in enumerate(zip(names, self.shapes.table.ids.tolist(), strict=True))
        }
        for index, (left, right, height, _) in enumerate(self.linkage.tolist(), leaf_count):
            children = (nodes.pop(int(child)) for child in (left, right))
            nodes[index] = f"({','.join(f'{text}:{height - base:.9g}' for text, base in children)})", height
        return f"{nodes.popitem()[1][0]};\n"

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the table to a .parquet, .csv or .json `path`, or the tree to a .nwk, .newick, .tre or .tree `path`."""
        if Path(path).suffix.lower() not in NEWICK_SUFFIXES:
            return super().export(path)
        write_atomically(Path(path), self.to_newick().encode())
