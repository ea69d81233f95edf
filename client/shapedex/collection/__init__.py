"""A collection: adding, exporting and deleting its contents. Its other methods are inherited from mixins."""

import socket
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from numpy.typing import ArrayLike

from shapedex.collection.annotations import AnnotationMethods
from shapedex.collection.base import Objects
from shapedex.collection.image_queries import ImageQueries
from shapedex.collection.morphometrics import Morphometrics
from shapedex.collection.shape_queries import ShapeQueries
from shapedex.export import ExportContent, ExportedBatch, write_shapes
from shapedex.files import PathLike, escape_path, to_absolute_path, to_path_list
from shapedex.ingest.arrays import build_array_requests, validate_outlines, validate_series
from shapedex.ingest.batches import send_files
from shapedex.ingest.sidecars import Metadata, Sidecars
from shapedex.results.add_report import AddReport
from shapedex.results.images import Image
from shapedex.shape import Box, Shape, ShapeTable
from shapedex_proto.common.columns import pack_ids
from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_proto.common.ragged_arrays import ShapeDataColumns
from shapedex_proto.common.units import parse_length, parse_pixel_size
from shapedex_proto.v1 import service_pb2 as api


class Collection(ShapeQueries, ImageQueries, AnnotationMethods, Morphometrics):
    """A named set of shapes and images. `len` counts its shapes."""

    def add(
        self,
        paths: PathLike | Iterable[PathLike],
        objects: Objects | None = None,
        *,
        metadata: PathLike | Metadata | Callable[[Path], Metadata] | None = None,
        folders: str | Sequence[str] | None = None,
        masks: Any = None,
        examples: Iterable[Shape | int] | None = None,
        region: Box | None = None,
        min_size: float | None = None,
        y_axis: Literal["up", "down"] | None = None,
        pixel_size: str | None = None,
        scale_bar: str | None = None,
        source: str | None = None,
        prune: bool = False,
    ) -> AddReport:
        """Add images and outline files.

        An unchanged file is skipped, even if it has moved, and a changed file is replaced. An invalid file is listed in
        the report's `failed`, and the other files are still added.

        Args:
            paths: A file, a directory (searched recursively), a glob pattern, or a list of these.
            objects: "all" figures (the default), the main "one", or "none" to store only the image's signature.
            metadata: A table or data frame joined by file name, a mapping for all files, or a function of the path.
            folders: Metadata keys for the parent directories of each file, such as `["genus", "species"]`.
            masks: A directory of masks or label images named like the images, a function of the path, or one mask.
            examples: Correctly outlined shapes of this store, or their ids. Similar figures are found on any
                background, in these files, in later ones and in query images. It needs the `vision` extra.
            region: The `(x, y, width, height)` to segment, in pixels.
            min_size: The minimum length of a figure's longer side, in pixels.
            y_axis: "up" or "down", the direction of y in outline files that do not state it.
            pixel_size: The side of a pixel in every file, such as "0.042 mm", "203 px/mm" or "600 dpi".
            scale_bar: The length of the scale bar in each image, such as "10 mm". The bar is found and measured.
            source: The namespace of these paths; the host name by default.
            prune: Whether to delete the stored files that are no longer in these directories. It is rejected if one of
                them may be an unmounted drive.
        """
        sidecars = Sidecars(masks, metadata, folders)
        template = self._build_request(
            api.AddRequest,
            source=socket.gethostname() if source is None else source,
            is_default_source=source is None,
            objects=objects,
            region=region,
            min_size=min_size,
            y_axis=y_axis,
        )
        if examples is not None:
            template.example_shape_ids.extend(self._get_shape_ids(examples))
            if not template.example_shape_ids:
                raise InvalidInput("`examples` is empty: pass at least one shape")
        if pixel_size is not None:
            template.pixel_size = parse_pixel_size(pixel_size)
        if scale_bar is not None:
            template.scale_bar = parse_length(scale_bar, "scale_bar")
        report = AddReport(self._create_context(template))
        send_files(self.transport, self.database.progress, template, paths, sidecars, report, prune)
        if prune and report.missing:
            request = self._build_request(
                api.DeleteRequest,
                paths=report.missing,
                source=template.source,
                successor_image_ids=report.new_image_ids,
            )
            report.orphaned_ids += self.transport.call("Delete", request).orphaned_annotation_ids
        report.orphaned_annotations = self._fetch_orphans(report.orphaned_ids)
        return report

    def add_outlines(
        self,
        outlines: Iterable[ArrayLike],
        names: Iterable[str] | None = None,
        metadata: Metadata | Iterable[Metadata | None] | None = None,
        *,
        external_ids: Iterable[str | None] | None = None,
    ) -> AddReport:
        """Add closed outlines. If one is invalid, none is stored.

        Args:
            outlines: `(m, 2)` arrays of `x, y`, with y down.
            names: A name for each outline; its id by default.
            metadata: A mapping for each outline, one mapping for all, a mapping of columns, or a data frame.
            external_ids: A user-defined key for each outline. A shape that has the key is updated: it retains its
                id and annotations, and the new metadata is merged into the stored metadata.
        """
        return self._add_arrays(validate_outlines(outlines), names, metadata, external_ids)

    def add_series(
        self,
        series: ArrayLike,
        names: Iterable[str] | None = None,
        metadata: Metadata | Iterable[Metadata | None] | None = None,
        *,
        external_ids: Iterable[str | None] | None = None,
    ) -> AddReport:
        """Add raw periodic series, which are resampled and normalised. If one is invalid, none is stored.

        Args:
            series: An `(n, m)` array with one series in each row.
            names, metadata, external_ids: As in `add_outlines`.
        """
        return self._add_arrays(validate_series(series), names, metadata, external_ids)

    def delete(
        self,
        shapes: Shape | int | Iterable[Shape | int] = (),
        *,
        where: str | None = None,
        images: PathLike | Image | Iterable[PathLike | Image] | None = None,
        dry_run: bool = False,
        expected_count: int | None = None,
    ) -> int:
        """Delete everything that any argument selects, and return the number of deleted shapes.

        A deleted shape remains deleted when its file is added again, until `revert_annotations`. Deleted `images` are
        restored when they are added again, with their annotations, which are orphaned until then.

        Args:
            shapes: Shapes or their ids.
            where: A SQL condition on shapes.
            images: Files or directories, by the paths that they were added from. Their shapes are deleted too.
            dry_run: Whether only to count the selected shapes.
            expected_count: Raise, and delete nothing, unless exactly this many shapes are selected.
        """
        images = [images] if isinstance(images, Image) else to_path_list([] if images is None else images)
        paths = [escape_path(to_absolute_path(image.image if isinstance(image, Image) else image)) for image in images]
        request = self._build_request(
            api.DeleteRequest,
            shape_ids=pack_ids(self._get_shape_ids(shapes)),
            where=where,
            paths=paths,
            dry_run=dry_run,
            expected_count=expected_count,
        )
        return self.transport.call("Delete", request).shapes

    def export(self, path: PathLike, what: ExportContent | None = None, where: str | None = None) -> int:
        """Write shapes to a file that `add` can read, and return their count.

        Args:
            path: Its suffix selects the format: .parquet, .csv, .tps or .geojson.
            what: "outlines", "series" or "words". By default Parquet stores all three, and the others store outlines.
            where: A SQL condition on shapes.
        """
        request = self._build_request(api.ExportShapesRequest, where=where)
        responses: Any = self.transport.stream("ExportShapes", request, self.database.progress)
        with closing(responses):
            batches = (
                ExportedBatch(
                    ShapeTable(self.transport, [response.attributes]),
                    ShapeDataColumns.from_message(response.forms),
                    self.normalize,
                )
                for response in responses
            )
            return write_shapes(path, batches, what=what)

    def _add_arrays(self, arrays: Any, names: Any, metadata: Any, external_ids: Any) -> AddReport:
        report = AddReport(self._create_context(self._build_request(api.AddRequest)))
        try:
            for response in self.transport.exchange(
                "Add", build_array_requests(self.name, arrays, names, metadata, external_ids)
            ):
                report.merge_response(response, set())
                if self.database.progress:
                    self.database.progress("adding", report.added, len(arrays))
        except InvalidInput, LimitExceeded:
            if report.added:
                self.delete(sorted(set(report.ids) - set(report.updated_ids)))
            raise
        return report
