"""A KeyboardInterrupt during projection returns the latest partial result."""

import numpy as np
import pytest

from shapedex_server.queries import projection
from support.synthetic_shapes import make_clustered_series

pytestmark = pytest.mark.shared_store

OPTIONS = {"threshold": 0.2, "method": "projection"}


@pytest.fixture
def collection(db, monkeypatch):
    """A collection whose projection sends a result after every chunk of candidates, regardless of elapsed time."""
    monkeypatch.setattr(projection, "_FIRST_RESULT_SECONDS", 0)
    monkeypatch.setattr(projection, "_RESULT_BACKOFF", 0)
    collection = db.create_collection("c", length=64, normalize="zscore")
    collection.add_series(make_clustered_series(np.random.default_rng(0), 200, 64, cluster_count=80, noise=0.003))
    return collection


@pytest.fixture
def inject_interrupt(db, monkeypatch):
    """Interrupt the next query after it has received `complete_result_count` complete results."""

    def inject_interrupt(complete_result_count):
        stream = db.transport.stream

        def stream_until_interrupt(*arguments):
            responses, complete_count = stream(*arguments), 0
            for response in responses:
                complete_count += response.answer.complete
                if complete_count > complete_result_count:
                    monkeypatch.setattr(db.transport, "stream", stream)
                    responses.throw(KeyboardInterrupt)
                yield response

        monkeypatch.setattr(db.transport, "stream", stream_until_interrupt)

    return inject_interrupt


def test_an_interrupt_returns_the_last_complete_result(collection, inject_interrupt):
    first, final = collection.pairs(**OPTIONS, time_budget=0), collection.pairs(**OPTIONS)
    assert 0 < len(first) < len(final) and not (first.interrupted or final.interrupted)
    inject_interrupt(complete_result_count=1)
    try:
        result = collection.pairs(**OPTIONS)
    except KeyboardInterrupt:  # Uncaught, it would abort the test session.
        pytest.fail("the interrupt propagated instead of returning a result")
    assert result.interrupted and result.approximate
    assert (result, result.checked) == (first, first.checked)
    assert collection.pairs(**OPTIONS) == final


@pytest.mark.parametrize("method", ["projection", "exact"])
def test_the_interrupt_propagates_without_a_complete_result(collection, inject_interrupt, method):
    inject_interrupt(complete_result_count=0)
    with pytest.raises(KeyboardInterrupt):
        collection.pairs(method=method)
    assert len(collection.pairs(method=method)) == 10
