"""The methods of `Collection` that label, correct and confirm shapes, and that manage orphaned annotations."""

import hashlib
import os
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from shapedex.collection.base import CollectionBase
from shapedex.files import PathLike, encode_image, escape_path, read_file, to_absolute_path, unescape_path
from shapedex.messages import set_fields, to_json, to_real_array, to_records
from shapedex.results.annotations import Annotation, Annotations
from shapedex.results.images import Image, ImageMatch
from shapedex.shape import Shape, ShapeTable
from shapedex_proto.common.errors import Error, InvalidInput
from shapedex_proto.common.units import parse_length, parse_pixel_size
from shapedex_proto.v1 import annotations_pb2 as api
from shapedex_proto.v1 import rows_pb2 as rows
from shapedex_proto.v1 import service_pb2

type ShapeSelection = Shape | int | Iterable[Shape | int]
type ImageSelection = PathLike | Image | ImageMatch | int

_MAX_PROMPT_FILE_BYTES = 128 << 20  # A larger file is not sent with each prompt.


class AnnotationMethods(CollectionBase):
    """Each write is atomic, and persists when the shape's file is renamed, rescanned or traced again."""

    def set_metadata(self, shapes: ShapeSelection, metadata: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> int:
        """Merge values into the metadata of shapes, and return the number of shapes.

        Args:
            shapes: Shapes or their ids. If one does not exist, nothing is changed.
            metadata: One mapping for all shapes, a mapping for each, or a data frame. A value of None removes its key.
        """
        shape_ids = self._get_shape_ids(shapes)
        if isinstance(metadata, Mapping):
            mappings: list[Any] = [metadata]
        elif isinstance(metadata, str) or not (isinstance(metadata, Iterable) or hasattr(metadata, "to_dict")):
            raise InvalidInput(
                f"`metadata` must be a mapping of keys to values, or one for each shape, got {metadata!r}"
            )
        elif len(mappings := to_records(metadata) if hasattr(metadata, "to_dict") else list(metadata)) != len(
            shape_ids
        ):
            raise InvalidInput(
                f"`metadata` must have one mapping for each of the {len(shape_ids)} shapes, got {len(mappings)}"
            )
        documents = [to_json(mapping, "metadata") for mapping in mappings]
        request = self._build_request(api.SetMetadataRequest, shape_ids=shape_ids, metadata_json=documents)
        return self.transport.call("SetMetadata", request).shape_count

    def update_outline(
        self,
        shape: Shape | int,
        outline: ArrayLike | None = None,
        *,
        mask: Any = None,
        positive_points: ArrayLike | None = None,
        negative_points: ArrayLike | None = None,
        box: ArrayLike | None = None,
    ) -> Shape:
        """Correct the outline of a shape, and return the shape, which retains its id and metadata.

        Args:
            shape: A shape or its id.
            outline: An `(m, 2)` array of `x, y` in the pixels of the shape's image, with y down.
            mask: Instead of `outline`, a `(height, width)` array, a Pillow image or a file of the image's size. Its
                largest foreground component is the figure.
            positive_points: Instead of an outline or mask, `(x, y)` points on the figure, in pixels.
            negative_points: `(x, y)` points outside the figure, in pixels.
            box: With or without points, the `(x, y, width, height)` of the figure's bounding box.
        """
        [shape_id], message = (
            self._get_shape_ids([shape]),
            _encode_outline(outline, mask, positive_points, negative_points, box),
        )
        if message.HasField("prompt"):
            message.prompt.content = self._read_stored_file(self.get_shapes(shape_id)[0].image)
        return self._send_outline("UpdateOutline", api.UpdateOutlineRequest(shape_id=shape_id, input=message))

    def add_shape(
        self,
        image: ImageSelection,
        outline: ArrayLike | None = None,
        *,
        page: int = 0,
        mask: Any = None,
        positive_points: ArrayLike | None = None,
        negative_points: ArrayLike | None = None,
        box: ArrayLike | None = None,
    ) -> Shape:
        """Add a figure that was not traced to a stored image, and return the new shape.

        Args:
            image: The path that the image was added from, an `Image`, or its id.
            page: With a path, the page number from 1. The default is the first page.
            outline, mask, positive_points, negative_points, box: As in `update_outline`.
        """
        reference, message = (
            encode_image_reference(image, page),
            _encode_outline(outline, mask, positive_points, negative_points, box),
        )
        if message.HasField("prompt"):
            path = reference.path or next((stored.image for stored in self.images([reference.id])), None)
            message.prompt.content = self._read_stored_file(path)
        return self._send_outline("AddShape", api.AddShapeRequest(image=reference, input=message))

    def confirm_shapes(self, shapes: ShapeSelection) -> int:
        """Accept the outlines of `shapes`, given as shapes or ids, and return their number. Their confidence is 1."""
        request = self._build_request(api.ConfirmShapesRequest, shape_ids=self._get_shape_ids(shapes))
        return self.transport.call("ConfirmShapes", request).shape_count

    def set_scale(
        self,
        image: ImageSelection,
        line: ArrayLike | None = None,
        length: str | None = None,
        *,
        pixel_size: str | None = None,
        page: int = 0,
    ) -> float | None:
        """Set the scale of an image and its shapes, and return the pixel size in mm. It overrides every other source.

        Args:
            image: The path that a file was added from, an `Image`, or its id.
            line: Two `(x, y)` points, in pixels.
            length: The distance between the points of `line`, such as "10 mm".
            pixel_size: Instead of those, a value such as "0.042 mm". With none of the three, the scale is removed.
            page: The page of the file, from 1; all its pages by default.
        """
        if (line is None) != (length is None) or (line is not None and pixel_size is not None):
            raise InvalidInput("set_scale requires either both `line` and `length`, or `pixel_size`")
        request = api.SetScaleRequest(
            collection=self.name, image=encode_image_reference(image, page), line=_encode_points(line, "line")
        )
        if line is not None:
            if len(request.line) != 2:
                raise InvalidInput(f"`line` must be two (x, y) points, got {len(request.line)}")
            request.length = parse_length(length, "length")
        elif pixel_size is not None:
            request.length = parse_pixel_size(pixel_size)
        return self.transport.call("SetScale", request).pixel_size or None

    def revert_annotations(
        self,
        image: ImageSelection | None = None,
        *,
        page: int = 0,
        shapes: ShapeSelection | None = None,
        keep_outlines: bool = False,
    ) -> int:
        """Restore deleted shapes and traced outlines, remove added shapes, and return the number of shapes affected.

        Metadata is retained, and a restored shape has its former id.

        Args:
            image: The path that a file was added from, an `Image`, or its id.
            page: With a path, the page number from 1. The default is all pages.
            shapes: Instead of `image`, shapes or ids, even deleted ones. Their confirmations are undone too.
            keep_outlines: Whether to only restore deleted shapes.
        """
        if (image is None) == (shapes is None):
            raise InvalidInput("exactly one of `image` and `shapes` must be passed")
        request = self._build_request(api.RevertAnnotationsRequest, keep_outlines=keep_outlines)
        if shapes is None:
            request.image.CopyFrom(encode_image_reference(image, page))
        else:
            request.shape_ids.extend(self._get_shape_ids(shapes))
        return len(self.transport.call("RevertAnnotations", request).shape_ids)

    def list_annotations(self, image: ImageSelection | None = None, *, page: int = 0) -> Annotations:
        """Return all annotations, orphans included, or those of `image` and `page`, as in `revert_annotations`."""
        request = self._build_request(api.ListAnnotationsRequest)
        if image is not None:
            request.image.CopyFrom(encode_image_reference(image, page))
        return self._fetch_annotations(request)

    def list_orphaned_annotations(self) -> Annotations:
        """Return the annotations whose figure could not be identified after its file was replaced or deleted."""
        return self._fetch_annotations(self._build_request(api.ListAnnotationsRequest, orphaned=True))

    def attach_annotation(self, annotation: Annotation | int, shape: Shape | int) -> None:
        """Attach an orphaned annotation. Its values replace those of the shape.

        Args:
            annotation: An orphan or its id.
            shape: Its figure or, for the annotation of an entire page, any shape on that page.
        """
        [annotation_id], [shape_id] = self._get_annotation_ids([annotation]), self._get_shape_ids([shape])
        request = self._build_request(api.AttachAnnotationRequest, annotation_id=annotation_id, shape_id=shape_id)
        self.transport.call("AttachAnnotation", request)

    def discard_annotations(self, annotations: Annotation | int | Iterable[Annotation | int]) -> None:
        """Delete orphaned `annotations`, given as annotations or ids, from the store."""
        items: Any = [annotations] if isinstance(annotations, Annotation | Integral) else annotations
        request = self._build_request(api.DiscardAnnotationsRequest, annotation_ids=self._get_annotation_ids(items))
        self.transport.call("DiscardAnnotations", request)

    def restore_annotation(self, annotation: Annotation | int) -> None:
        """Undo `attach_annotation` or `discard_annotations` for `annotation`, a former orphan or its id.

        It must be among the last 200 that were attached or discarded since the store was opened.
        """
        [annotation_id] = self._get_annotation_ids([annotation])
        request = self._build_request(api.RestoreAnnotationRequest, annotation_id=annotation_id)
        self.transport.call("RestoreAnnotation", request)

    def _fetch_orphans(self, annotation_ids: list[int]) -> Annotations:
        """Return those of `annotation_ids` that are orphaned."""
        request = self._build_request(api.ListAnnotationsRequest, orphaned=True, annotation_ids=annotation_ids)
        return self._fetch_annotations(request) if annotation_ids else Annotations([], self._create_context(request))

    def _fetch_annotations(self, request: api.ListAnnotationsRequest) -> Annotations:
        return Annotations(self.transport.stream("ListAnnotations", request), self._create_context(request))

    def _send_outline(self, method: str, request: api.UpdateOutlineRequest | api.AddShapeRequest) -> Shape:
        request.collection, request.encoding = self.name, rows.ENCODING_PACKED
        return Shape(ShapeTable(self.transport, [self.transport.call(method, request).answer.shapes]), 0)

    def _read_stored_file(self, escaped_path: str | None) -> bytes:
        """Return the local file at `escaped_path` if this host added it with that content, and otherwise no bytes."""
        with suppress(OSError, Error):
            if escaped_path and (path := Path(unescape_path(escaped_path))).stat().st_size <= _MAX_PROMPT_FILE_BYTES:
                # The server supplies the path, so a file is sent only if the server already has its digest.
                digest = hashlib.sha256(content := read_file(path)).hexdigest()
                request = self._build_request(
                    service_pb2.ListFilesRequest, source=socket.gethostname(), digests=[digest]
                )
                if any(
                    response.digests.get(escaped_path) == digest
                    for response in self.transport.stream("ListFiles", request)
                ):
                    return content
        return b""

    def _get_annotation_ids(self, annotations: Iterable[Annotation | int]) -> list[Any]:
        ids = []
        for annotation in annotations:
            if isinstance(annotation, Annotation) and annotation.store != self.transport.store:
                raise InvalidInput(f"annotation {annotation.id} is in another store")
            ids.append(annotation.id if isinstance(annotation, Annotation) else annotation)
        return ids


def encode_image_reference(image: Any, page: int = 0) -> api.ImageReference:
    """Encode `image`: a stored file's path with a `page` from 1, an `Image`, an `ImageMatch` or an id."""
    if isinstance(image, Image | ImageMatch | Integral) and not isinstance(image, bool):
        return set_fields(api.ImageReference(), id=getattr(image, "id", image))
    if isinstance(image, str | os.PathLike):
        return set_fields(
            api.ImageReference(), path=escape_path(to_absolute_path(image)), page=page, source=socket.gethostname()
        )
    raise InvalidInput(f"`image` must be the path of a stored file, an `Image` or its id, got {image!r:.60}")


def _encode_outline(
    outline: ArrayLike | None,
    mask: Any,
    positive_points: ArrayLike | None,
    negative_points: ArrayLike | None,
    box: ArrayLike | None,
) -> api.OutlineInput:
    """Encode the arguments of `update_outline` that are not None. The server requires exactly one kind of them."""
    message = api.OutlineInput(mask=None if mask is None else encode_image(mask))
    if outline is not None:
        message.outline.points.extend(_encode_points(outline, "outline"))
    if not (positive_points is None and negative_points is None and box is None):
        message.prompt.CopyFrom(
            api.Prompt(
                positive_points=_encode_points(positive_points, "positive_points"),
                negative_points=_encode_points(negative_points, "negative_points"),
                box=() if box is None else to_real_array(box, "`box`").ravel().tolist(),
            )
        )
    return message


def _encode_points(values: ArrayLike | None, name: str) -> list[rows.Point]:
    points = to_real_array(() if values is None else values, f"`{name}`")
    if points.size and (points.ndim != 2 or points.shape[1] != 2):
        raise InvalidInput(f"`{name}` must be a list of (x, y) points, got shape {points.shape}")
    return [rows.Point(x=x, y=y) for x, y in points.reshape(-1, 2).tolist()]
