"""The methods of `Collection` that compare entire images."""

from numbers import Integral
from typing import Any, Self, Unpack

from shapedex.collection.annotations import ImageSelection, encode_image_reference
from shapedex.collection.base import CollectionBase
from shapedex.collection.query_inputs import pack_file
from shapedex.messages import set_fields
from shapedex.options import ImageOptions, SimilarImageOptions, expand_options
from shapedex.results.images import Duplicates, Image, ImageMatch, ImageMatches, NotDuplicatePairs
from shapedex_proto.v1 import distinct_images_pb2 as distinct_api
from shapedex_proto.v1 import service_pb2 as api


class ImageQueries(CollectionBase):
    @expand_options
    def similar_images(
        self, image: Any, k: int | None = None, threshold: float | None = None, **options: Unpack[SimilarImageOptions]
    ) -> ImageMatches:
        """Return the images most similar to `image`, best first.

        `method="copy"` finds the same image after recompression, resizing, rotation, mirroring, cropping or a change
        of intensity, and the plate that a figure was cropped from. `method="signature"` is exact unless `phi` is set.

        Args:
            image: A path, bytes, a Pillow image or a `(height, width[, channels])` pixel array. It can also be a stored
                image of any collection, as an `Image`, an `ImageMatch` or an id, which never matches itself.
        """
        request = self._build_request(api.SimilarImagesRequest, k=k, threshold=threshold, **options)
        if isinstance(image, Image | ImageMatch | Integral) and not isinstance(image, bool):
            set_fields(request, image_id=getattr(image, "id", image))
        else:
            request.query.MergeFrom(pack_file(image))
        response = self.transport.call("SimilarImages", request)
        return ImageMatches(response, self._create_context(request, query=image), threshold)

    @expand_options
    def duplicates(
        self,
        other: Self | str | None = None,
        k: int | None = None,
        threshold: float | None = None,
        **options: Unpack[ImageOptions],
    ) -> Duplicates:
        """Return groups of copies of an image, largest first, each with its highest-quality copy as the centre.

        Args:
            other: A collection, or its name, in which to find copies of this collection's images.
        """
        collection = None if other is None else self._resolve_collection(other)
        request = self._build_request(
            api.DuplicatesRequest, other=collection and collection.name, k=k, threshold=threshold, **options
        )
        responses = self.transport.stream("Duplicates", request, self.database.progress)
        return Duplicates(responses, self._create_context(request, collection))

    def mark_not_duplicates(
        self, image: ImageSelection, other_image: ImageSelection, *, other: Self | str | None = None
    ) -> None:
        """Prevent `duplicates` from grouping two images, even if their files are renamed or added again.

        Args:
            image, other_image: Each the path that it was added from, an `Image`, an `ImageMatch` or an id.
            other: The collection that contains `other_image`, or its name. The default is this collection.
        """
        self._write_mark(image, other_image, other, unmark=False)

    def unmark_not_duplicates(
        self, image: ImageSelection, other_image: ImageSelection, *, other: Self | str | None = None
    ) -> None:
        """Undo a call of `mark_not_duplicates` on this collection.

        Args:
            image, other_image, other: As in `mark_not_duplicates`. The two images may be in either order.
        """
        self._write_mark(image, other_image, other, unmark=True)

    def list_not_duplicates(self) -> NotDuplicatePairs:
        """Return the pairs of images that were marked in this collection as not duplicates."""
        request = self._build_request(distinct_api.ListNotDuplicatesRequest)
        return NotDuplicatePairs(self.transport.stream("ListNotDuplicates", request), self._create_context(request))

    def _write_mark(
        self, image: ImageSelection, other_image: ImageSelection, other: Self | str | None, unmark: bool
    ) -> None:
        other_name = None if other is None else self._resolve_collection(other).name
        request = distinct_api.MarkNotDuplicatesRequest(
            collection=self.name,
            image=encode_image_reference(image),
            other=other_name,
            other_image=encode_image_reference(other_image),
            unmark=unmark,
        )
        self.transport.call("MarkNotDuplicates", request)

    def newick(self, gamma: float | None = None) -> str:
        """Return the signature forest, one Newick tree per line.

        Args:
            gamma: The minimum similarity, from -1 to 1, at which trees merge; 0.8 by default.
        """
        return self.transport.call("Newick", self._build_request(api.NewickRequest, gamma=gamma)).text
