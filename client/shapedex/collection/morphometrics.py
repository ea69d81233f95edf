"""The methods of `Collection` that measure shapes and analyse their variation."""

from collections.abc import Iterable
from typing import Any, Unpack

from shapedex.collection.base import CollectionBase
from shapedex.collection.query_inputs import Query, pack_queries, pack_query, to_query_list
from shapedex.options import (
    AlignmentOptions,
    ClassificationOptions,
    ComparisonOptions,
    FourierOptions,
    Linkage,
    ShapeOptions,
    expand_options,
)
from shapedex.results.analysis import AnalysisResponse
from shapedex.results.base import QueryContext
from shapedex.results.groups import Classification, Classifications, GroupComparison, unpack_classifications
from shapedex.results.morphometrics import (
    Clusters,
    DistanceMatrix,
    FourierDescriptors,
    MeanShapes,
    Measurements,
    Morphospace,
)
from shapedex.shape import Box
from shapedex_proto.v1 import morphometrics_pb2 as messages
from shapedex_proto.v1 import rows_pb2


class Morphometrics(CollectionBase):
    """The analyses exclude low-confidence shapes, and report their count."""

    def measure_shapes(self, where: str | None = None) -> Measurements:
        """Return the size and the ratios of each shape that satisfies the SQL condition `where`.

        Sizes are in millimetres for a shape that has a scale, and otherwise in pixels.
        """
        return Measurements(*self._run_analysis(messages.MeasureShapesRequest, where=where))

    @expand_options
    def compute_distance_matrix(self, **options: Unpack[ShapeOptions]) -> DistanceMatrix:
        """Return the distances between all pairs of up to 10,000 shapes."""
        return DistanceMatrix(*self._run_analysis(messages.ComputeDistanceMatrixRequest, **options))

    @expand_options
    def cluster_shapes(
        self, cluster_count: int | None = None, *, linkage: Linkage = "average", **options: Unpack[ShapeOptions]
    ) -> Clusters:
        """Cluster up to 10,000 shapes hierarchically, and cut the dendrogram into `cluster_count` clusters."""
        return Clusters(
            *self._run_analysis(messages.ClusterShapesRequest, cluster_count=cluster_count, linkage=linkage, **options)
        )

    @expand_options
    def fit_morphospace(
        self, component_count: int = 2, by: str | None = None, **options: Unpack[AlignmentOptions]
    ) -> Morphospace:
        """Align the outlines to their mean, and return their principal components. `by` colours the figure."""
        return Morphospace(
            *self._run_analysis(messages.FitMorphospaceRequest, component_count=component_count, by=by, **options)
        )

    @expand_options
    def compute_mean_shapes(self, by: str | None = None, **options: Unpack[AlignmentOptions]) -> MeanShapes:
        """Return the mean of the aligned outlines of each group, or of all shapes without `by`."""
        return MeanShapes(*self._run_analysis(messages.ComputeMeanShapesRequest, by=by, **options))

    @expand_options
    def compare_groups(self, by: str, **options: Unpack[ComparisonOptions]) -> GroupComparison:
        """Test whether the groups of up to 10,000 shapes differ, by PERMANOVA and by cross-validated classification."""
        return GroupComparison(*self._run_analysis(messages.CompareGroupsRequest, by=by, **options))

    @expand_options
    def compute_fourier_descriptors(
        self, harmonic_count: int = 20, **options: Unpack[FourierOptions]
    ) -> FourierDescriptors:
        """Return the normalised elliptic Fourier descriptors of the outlines, as Kuhl and Giardina define them."""
        return FourierDescriptors(
            *self._run_analysis(messages.ComputeFourierDescriptorsRequest, harmonic_count=harmonic_count, **options)
        )

    @expand_options
    def classify_shape(
        self,
        query: Query,
        by: str,
        *,
        mask: Any = None,
        region: Box | None = None,
        **options: Unpack[ClassificationOptions],
    ) -> Classification:
        """Return the probability of each label for a query, fitted to the labelled shapes of this collection.

        Args:
            query, mask, region: As in `search`. A stored query, or a copy of one, is excluded from the training.
        """
        request = self._build_request(messages.ClassifyShapesRequest, by=by, **options)
        request.queries.append(pack_query(query, self.transport, mask, region))
        return unpack_classifications(self._stream_analysis(request), self._create_context(request), [query])[0]

    @expand_options
    def classify_shapes(
        self, queries: Iterable[Query], by: str, **options: Unpack[ClassificationOptions]
    ) -> Classifications:
        """Return the result of `classify_shape` for each query. Labelled queries are cross-validated, in ten folds.

        Args:
            queries: As in `search_many`.
        """
        query_list = to_query_list(queries, "classify_shape")
        context = self._create_context(self._build_request(messages.ClassifyShapesRequest, by=by, **options))
        rows: list[Classification] = []
        response = AnalysisResponse(self.transport, [messages.ClassifyShapesResponse()])
        for batches, _ in pack_queries(query_list, self.transport):
            request = messages.ClassifyShapesRequest(queries=batches)
            request.MergeFrom(context.request)
            response = self._stream_analysis(request)
            rows += unpack_classifications(response, context, query_list[len(rows) :])
        return Classifications(response, context, rows)

    def _run_analysis(self, request_type: Any, **fields: Any) -> tuple[AnalysisResponse, QueryContext]:
        request = self._build_request(request_type, **fields)
        return self._stream_analysis(request), self._create_context(request)

    def _stream_analysis(self, request: Any) -> AnalysisResponse:
        if hasattr(request, "encoding"):
            request.encoding = rows_pb2.ENCODING_PACKED
        method = request.DESCRIPTOR.name.removesuffix("Request")
        return AnalysisResponse(self.transport, self.transport.stream(method, request, self.database.progress))
