"""Signatures, docstrings and requests derive from one declaration of each query option."""

import inspect

import pytest

import shapedex
from shapedex import Collection
from shapedex.messages import set_fields
from shapedex.options import get_query_options
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types
from support.synthetic_shapes import FIGURES

pytestmark = pytest.mark.shared_store

QUERY_METHODS = [method for _, method in inspect.getmembers(Collection) if hasattr(method, "query_options")]


@pytest.mark.parametrize("method", QUERY_METHODS)
def test_help_shows_every_option(method):
    parameters = inspect.signature(method).parameters
    assert "options" not in parameters
    for option in get_query_options(method):
        assert parameters[option.name].default == option.default
        assert option.type in (bool, int, float, str)
        assert f"\n    {option.name}: {option.help}" in method.__doc__


def test_an_option_has_the_type_and_choices_of_its_annotation():
    options = {option.name: option for option in get_query_options(Collection.motifs)}
    assert (options["k"].type, options["band"].type, options["mirror"].type) == (int, float, bool)
    assert (options["method"].choices, options["metric"].choices) == (("exact", "projection"), ())
    [image_method] = [option for option in get_query_options(Collection.duplicates) if option.name == "method"]
    assert (image_method.default, image_method.choices) == ("copy", ("copy", "signature"))


def test_a_metric_is_sent_as_an_enum_value_or_by_name():
    assert set_fields(api.MotifsRequest(), metric="DTW").ranking == types.Ranking(metric=types.METRIC_DTW)
    assert set_fields(api.DiscordsRequest(), metric="custom").ranking == types.Ranking(metric_name="custom")
    for metric in ("", 2):
        with pytest.raises(shapedex.InvalidInput, match="`metric` must be"):
            set_fields(api.PairsRequest(), metric=metric)


def test_an_unknown_keyword_is_a_type_error(db):
    collection = db.create_collection("c")
    collection.add_outlines(FIGURES[:2])
    with pytest.raises(TypeError, match=r"pairs\(\) got an unexpected keyword argument 'context'"):
        collection.pairs(context=True)
