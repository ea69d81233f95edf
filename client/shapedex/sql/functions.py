"""The declaration of each table function. Its parameters and columns are derived from a method of `Collection`."""

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pyarrow

from shapedex.collection import Collection
from shapedex.options import get_query_options
from shapedex.results.base import METADATA_DOCUMENTS, Result, to_arrow_table
from shapedex.results.images import Duplicates, ImageMatches
from shapedex.results.response import QueryResponse
from shapedex.results.shapes import Discords, Matches, Motifs, Pairs, Shapes
from shapedex_proto.common.columns import SHARED_SEGMENT
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types

type RowBatch = tuple[Any, np.ndarray | None]
"""An Arrow table, and for each of its rows the index of its query, if the function takes queries."""

SEGMENT_COLUMNS = tuple(dict.fromkeys(("overlap", *(SHARED_SEGMENT.names or ()))))
"""The columns that follow `shift` under the partial metric."""

_ROWS_PER_PAGE = 1 << 16  # Bounds the number of live Python objects.
_SIGNATURES_PER_PAGE = 2048  # The largest sort of wide rows that runs outside the SQL sandbox.
_SIGNATURE_QUERY = f"""
    SELECT s.* FROM signatures s JOIN images i ON i.id = s.image_id JOIN collections c ON c.id = i.collection_id
    WHERE c.name = ? AND s.image_id > ? ORDER BY s.image_id LIMIT {_SIGNATURES_PER_PAGE}
"""


class TableFunction(NamedTuple):
    """A table function, whose first parameter is the name of a collection."""

    name: str
    run: Callable[..., Iterator[RowBatch]]
    """Takes the collection, a list of queries if there is a `query_name`, and the other arguments by Python name."""
    schema: Any
    """The Arrow schema of its batches. A column whose name ends in `metadata` contains JSON documents."""
    option_names: tuple[str, ...] = ()
    """The named parameters, by Python name."""
    query_name: str | None = None
    """A positional parameter whose values are batched."""
    needs_other: bool = False
    """Whether the second positional parameter is `other`, a collection."""


def _to_batch(result: Result) -> Any:
    return pyarrow.table(to_arrow_table(result.columns(METADATA_DOCUMENTS)))


def _read_shapes(collection: Collection, where: str | None = None) -> Iterator[RowBatch]:
    token: str | None = ""
    while token is not None:
        page = collection.shapes(where, page_size=_ROWS_PER_PAGE, page_token=token)
        token = page.next_page_token
        yield _to_batch(page), None


def _read_signatures(collection: Collection) -> Iterator[RowBatch]:
    database: Any = collection.database
    last_id = 0
    while len(page := pyarrow.table(database.sql(_SIGNATURE_QUERY, [collection.name, last_id]))):
        last_id = page["image_id"][-1].as_py()
        yield page, None


def _search_shapes(collection: Collection, queries: list[Any], **options: Any) -> Iterator[RowBatch]:
    for query in queries:
        if not isinstance(query, int | list):  # A string would be opened as a file.
            raise InvalidInput(f"query must be a shape's id, a series or an outline, got {query!r:.80}")
    batch = _to_batch(collection.search_many(queries, **options))
    yield batch, batch["query"].to_numpy()


def _search_images(collection: Collection, image_ids: list[Any], **options: Any) -> Iterator[RowBatch]:
    for index, image_id in enumerate(image_ids):
        if isinstance(image_id, bool) or not isinstance(image_id, int):
            raise InvalidInput(f"image_id must be an integer, got {image_id!r:.80}")
        batch = _to_batch(collection.similar_images(image_id, **options))
        yield batch, np.full(len(batch), index)


def _declare_function(
    name: str, method: Callable[..., Any], empty_result: Result, *extra_options: str, **fields: Any
) -> TableFunction:
    """Declare the function `name`, with the options of `method` and the columns of its `empty_result`."""

    def run_method(collection: Collection, **arguments: Any) -> Iterator[RowBatch]:
        yield _to_batch(method(collection, **arguments)), None

    option_names = (*extra_options, *(option.name for option in get_query_options(method)))
    schema = _to_batch(empty_result).schema
    for column in reversed(SEGMENT_COLUMNS) if "shift" in schema.names else ():
        schema = schema.insert(schema.get_field_index("shift") + 1, pyarrow.field(column, pyarrow.float64()))
    return TableFunction(name, fields.pop("run", run_method), schema, option_names, **fields)


def declare_functions() -> list[TableFunction]:
    """Return every function that calls the server. `read_sax_rotations` is a macro over `read_shapes`."""
    no_context: Any = None
    no_transport: Any = SimpleNamespace(session="")
    empty_arguments = QueryResponse(no_transport, [types.Answer()]), no_context
    no_images = ImageMatches(api.SimilarImagesResponse(), no_context, None)
    signature_schema = pyarrow.schema(
        {
            "image_id": pyarrow.int64(),
            "signature": pyarrow.list_(pyarrow.int32()),
            "blank": pyarrow.bool_(),
            "view": pyarrow.binary(),
        }
    )
    return [
        TableFunction("read_shapes", _read_shapes, _to_batch(Shapes(*empty_arguments)).schema, ("where",)),
        TableFunction("read_signatures", _read_signatures, signature_schema),
        _declare_function(
            "search_shapes", Collection.search_many, Matches(*empty_arguments), run=_search_shapes, query_name="query"
        ),
        _declare_function("find_pairs", Collection.pairs, Pairs(*empty_arguments)),
        _declare_function("join_shapes", Collection.join, Pairs(*empty_arguments), needs_other=True),
        _declare_function("find_motifs", Collection.motifs, Motifs(*empty_arguments)),
        _declare_function("find_discords", Collection.discords, Discords(*empty_arguments)),
        _declare_function(
            "search_images", Collection.similar_images, no_images, run=_search_images, query_name="image_id"
        ),
        _declare_function("find_duplicates", Collection.duplicates, Duplicates([], no_context), "other"),
    ]
