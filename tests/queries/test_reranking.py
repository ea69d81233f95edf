import numpy as np
import pytest

from shapedex_proto.common.errors import Cancelled
from shapedex_server.forest.hits import HIT, UNLIMITED
from shapedex_server.metrics.euclidean import EuclideanMetric
from shapedex_server.queries.reranking import NeighbourGraph, Reranker
from support.deformations import ANGLES, make_outline_clusters, to_outline
from support.outline_sets import OutlineSet


def search_graph(shapes, query, k, radius=np.inf, mask=None, graph=None, graph_metric_type=EuclideanMetric):
    selection = shapes.selection if mask is None else shapes.selection.intersect_mask(mask)
    reranker = Reranker(graph or NeighbourGraph(selection.row_count), shapes.bind_metric(graph_metric_type))
    return reranker.search_graph(shapes.bind_metric(EuclideanMetric, selection=selection), query, k, radius, True)


def make_rosette(lobe_count, amplitude):
    return to_outline((1 + amplitude * np.cos(lobe_count * ANGLES)) * np.exp(1j * ANGLES))


@pytest.fixture(scope="module")
def rosettes():
    """Twenty outlines with three lobes of increasing amplitude, then sixty with four shallow lobes."""
    three_lobed = [make_rosette(3, amplitude) for amplitude in np.linspace(0.1, 0.5, 20)]
    return OutlineSet([*three_lobed, *(make_rosette(4, amplitude) for amplitude in np.linspace(0.1, 0.15, 60))])


def test_a_path_of_close_shapes_outranks_nearer_unconnected_ones(rosettes):
    query = rosettes.make_query(0, self_row=0)
    by_distance = rosettes.bind_metric(EuclideanMetric).find_nearest(query, UNLIMITED, np.inf)
    hits = search_graph(rosettes, query, 19)
    assert 19 not in by_distance["b"][:40]
    assert sorted(hits["b"]) == list(range(1, 20))
    assert set(hits.tolist()) <= set(by_distance.tolist())


def test_threshold_and_filter_are_applied(rosettes):
    hits = search_graph(rosettes, rosettes.make_query(0), UNLIMITED, 0.12, np.arange(80) % 2 == 1)
    by_distance = rosettes.bind_metric(EuclideanMetric).find_nearest(rosettes.make_query(0), UNLIMITED, 0.12)
    assert sorted(hits["b"]) == sorted(row for row in by_distance["b"] if row % 2)


def test_a_stored_query_ranks_as_a_new_one_would():
    outlines = make_outline_clusters(12, 12)
    all_shapes, other_shapes = OutlineSet(outlines), OutlineSet(outlines[:-1])
    stored = search_graph(all_shapes, all_shapes.make_query(143, self_row=143), 30)
    assert stored.tolist() == search_graph(other_shapes, all_shapes.make_query(143), 30).tolist()


def test_exact_copies_rank_first():
    outlines = make_outline_clusters(3, 10)
    shapes = OutlineSet([*outlines, *[outlines[4]] * 30])
    assert sorted(search_graph(shapes, shapes.make_query(4), 31)["b"]) == [4, *range(30, 60)]


@pytest.mark.parametrize("row_count", [1, 2, 5])
def test_a_collection_smaller_than_the_degree_returns_every_row(row_count):
    shapes = OutlineSet(make_outline_clusters(row_count, 1))
    assert sorted(search_graph(shapes, shapes.make_query(0, self_row=0), 10)["b"]) == list(range(1, row_count))


def test_a_bounded_number_of_rows_is_searched_and_each_once():
    shapes, graph, searched_rows = OutlineSet(make_outline_clusters(20, 30), length=32), NeighbourGraph(600), []

    class RecordingMetric(EuclideanMetric):
        def get_queries(self, rows, other):
            searched_rows.extend(rows)
            return super().get_queries(rows, other)

    for _ in range(2):
        search_graph(shapes, shapes.make_query(0, self_row=0), 10, graph=graph, graph_metric_type=RecordingMetric)
    assert 40 <= len(searched_rows) == len(set(searched_rows)) <= 130


def test_a_cancelled_search_is_not_cached(rosettes):
    class CancellingMetric(EuclideanMetric):
        def find_nearest_batch(self, *_):
            self.executor.cancellation.cancel()
            return np.empty(0, HIT)

    query, graph = rosettes.make_query(0, self_row=0), NeighbourGraph(80)
    with pytest.raises(Cancelled):
        search_graph(rosettes, query, 19, graph=graph, graph_metric_type=CancellingMetric)
    assert sorted(search_graph(rosettes, query, 19, graph=graph)["b"]) == list(range(1, 20))
