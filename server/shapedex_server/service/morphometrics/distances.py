"""The handlers that need the distances between all pairs of shapes."""

from collections.abc import Iterator

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.validation import get_checked_field
from shapedex_proto.v1 import morphometrics_pb2 as messages
from shapedex_server.forest.hits import HIT
from shapedex_server.morphometrics import clustering, permanova
from shapedex_server.runtime.blas import limit_blas_threads
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.morphometrics.classification import MAX_GROUP_COUNT, cross_validate_groups
from shapedex_server.service.morphometrics.samples import Sample, pack_labels, select_sample, to_match_columns
from shapedex_server.service.options import QueryOptions, parse_query_options
from shapedex_server.snapshots.engine import Engine

MAX_SHAPE_COUNT = 10_000  # The matrix then takes 800 MB.
MAX_PAIRWISE_GROUP_COUNT = 100
DEFAULT_PERMUTATION_COUNT, MAX_PERMUTATION_COUNT = 999, 1_000_000


def compute_distance_matrix(
    engine: Engine, request: messages.ComputeDistanceMatrixRequest, executor: Executor
) -> Iterator[messages.ComputeDistanceMatrixResponse]:
    from scipy.spatial.distance import squareform

    options, sample = parse_query_options(request), select_sample(engine, request, executor)
    matrix = _compute_matrix(sample, options, "a distance matrix", "pairs or join for the nearest neighbours")
    return sample.iter_responses(messages.ComputeDistanceMatrixResponse, distances=squareform(matrix, checks=False))


def cluster_shapes(
    engine: Engine, request: messages.ClusterShapesRequest, executor: Executor
) -> Iterator[messages.ClusterShapesResponse]:
    options, cluster_count = parse_query_options(request), get_checked_field(request, "cluster_count", 1)
    if request.linkage not in messages.Linkage.values():
        raise InvalidInput(f"linkage must be one of {', '.join(messages.Linkage.keys())}, got {request.linkage}")
    method = messages.Linkage.Name(request.linkage or messages.LINKAGE_AVERAGE).removeprefix("LINKAGE_").lower()
    sample = select_sample(engine, request, executor)
    sample.require_min_count(f"cluster_count={cluster_count}", len(sample.rows), cluster_count or 0)
    linkage, clusters = clustering.cluster_matrix(
        _compute_matrix(sample, options, "clustering", "motifs"), cluster_count, method
    )
    members = np.concatenate(clusters)
    medoids = np.concatenate([np.full_like(cluster, cluster[0]) for cluster in clusters])
    hits, metric = np.zeros(len(members), HIT), sample.bind_metric(options)
    hits["a"], hits["b"] = sample.rows[medoids], sample.rows[members]
    radii = sample.table.radii[sample.rows]
    matches = to_match_columns(metric.measure_pairs(metric, hits), medoids, members, radii[members] / radii[medoids])
    return sample.iter_responses(messages.ClusterShapesResponse, linkage=linkage, matches=matches)


@limit_blas_threads()
def compare_groups(
    engine: Engine, request: messages.CompareGroupsRequest, executor: Executor
) -> Iterator[messages.CompareGroupsResponse]:
    from scipy.stats import false_discovery_control

    options = parse_query_options(request)
    count = get_checked_field(request, "permutation_count", 1, MAX_PERMUTATION_COUNT, DEFAULT_PERMUTATION_COUNT)
    if not request.by:
        raise InvalidInput("`by` must name the column or metadata key that defines the groups")
    sample = select_sample(engine, request, executor).exclude_unlabelled().exclude_singletons()
    subject = "a test between groups"
    sample.require_min_count(subject, len(sample.labels), 2, f"groups by {request.by!r} with two or more shapes each")
    sample.require_max_count(subject, len(sample.labels), MAX_GROUP_COUNT, "groups", "select some with where")
    squared_distances = _compute_matrix(sample, options, subject, "classify_shapes for the accuracy")
    if not squared_distances.any():
        raise InvalidInput(f"{subject} needs shapes that differ, and all {len(sample.rows):,} are identical")
    arguments = np.square(squared_distances, out=squared_distances), sample.groups, count, request.seed, executor
    overall = permanova.run_permanova(*arguments)
    tests = [messages.GroupTest(**overall._asdict(), adjusted_p_value=overall.p_value)]
    if len(sample.labels) <= MAX_PAIRWISE_GROUP_COUNT:
        pairwise = {(0, 1): overall} if len(sample.labels) == 2 else permanova.run_pairwise_permanova(*arguments)
        adjusted_p_values = false_discovery_control([test.p_value for test in pairwise.values()])
        for (pair, test), p_value in zip(pairwise.items(), adjusted_p_values, strict=True):
            tests.append(messages.GroupTest(groups=pair, **test._asdict(), adjusted_p_value=p_value))
    confusion_matrix = cross_validate_groups(sample, options, request.seed)
    return sample.iter_responses(
        messages.CompareGroupsResponse,
        labels=pack_labels(sample.labels),
        tests=tests,
        confusion_matrix=confusion_matrix,
    )


def _compute_matrix(sample: Sample, options: QueryOptions, subject: str, alternative: str) -> np.ndarray:
    if options.context:
        raise InvalidInput(f"context re-ranks the matches of one shape, so {subject} does not support it")
    sample.require_min_count(subject, len(sample.rows), 2)
    hint = f'select a sample, as with where="hash(id) % {len(sample.rows) // 9000 + 1} = 0", or use {alternative}'
    sample.require_max_count(
        f"{subject} needs all pairwise distances, so it", len(sample.rows), MAX_SHAPE_COUNT, "shapes", hint
    )
    matrix = clustering.compute_distance_matrix(sample.bind_metric(options), sample.rows)
    if matrix.max() == np.inf:
        raise InvalidInput(f'metric="{options.metric_type.name}" cannot compare every pair; is max_rotation too small?')
    return matrix
