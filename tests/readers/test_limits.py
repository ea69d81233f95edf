"""Input that exceeds a limit is rejected before it is decompressed or parsed."""

import gc
import io

import arro3.io
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shapedex_proto.common.errors import LimitExceeded
from shapedex_server.ingest.read_files import FileTask, read_file
from shapedex_server.ingest.records import ShapeRecord
from shapedex_server.readers import landmark_formats, limits, parquet_limits, series_formats, table_layouts
from shapedex_server.readers.read import read_content
from shapedex_server.store.settings import CollectionSettings


def encode_parquet(row_count, length, **options):
    series = pa.FixedSizeListArray.from_arrays(np.ones(row_count * length), length)
    pq.write_table(pa.table({"series": series}), stream := io.BytesIO(), **options)
    return stream.getvalue()


@pytest.fixture
def forbid_decoding(monkeypatch):
    """Make arro3 return the schema of a Parquet file, and fail if it is asked to decode batches."""
    read_parquet = arro3.io.read_parquet
    monkeypatch.setattr(
        arro3.io, "read_parquet", lambda content, **options: pytest.fail() if options else read_parquet(content)
    )


@pytest.mark.parametrize("options", [{}, {"data_page_version": "2.0", "use_dictionary": False, "row_group_size": 7}])
def test_parquet_size_is_computed_exactly_from_page_headers(options, monkeypatch):
    content = encode_parquet(20, 500, data_page_size=1000, **options)
    monkeypatch.setattr(parquet_limits, "MAX_VALUES", 10_000)
    assert len(read_content(content, "a.parquet").records) == 20
    monkeypatch.setattr(parquet_limits, "MAX_VALUES", 9_999)
    with pytest.raises(LimitExceeded, match="10,000 values"):
        read_content(content, "a.parquet")


def test_parquet_bombs_are_rejected_before_decoding(forbid_decoding, monkeypatch):
    with pytest.raises(LimitExceeded, match="values or more in one shape"):
        read_content(encode_parquet(1, 1_000_001), "a.parquet")
    monkeypatch.setattr(limits, "MIN_EXPANSION_LIMIT", 1 << 20)
    with pytest.raises(LimitExceeded, match="decompresses to 4,000,000 bytes"):
        read_content(encode_parquet(500, 1000), "a.parquet")


def test_repeated_parquet_strings_count_towards_the_expansion_limit(monkeypatch):
    monkeypatch.setattr(limits, "MIN_EXPANSION_LIMIT", 1 << 20)
    table = pa.table({"series": [[1.0, 2.0, 3.0]] * 300, "name": ["a" * 20_000] * 300})
    pq.write_table(table, stream := io.BytesIO(), compression="zstd")
    with pytest.raises(LimitExceeded, match="decompresses to"):
        read_content(stream.getvalue(), "a.parquet")


def test_sparse_arff_expansion_is_limited():
    with pytest.raises(LimitExceeded, match="decompresses to"):
        read_content(b"@attribute a real\n" * 2000 + b"@data\n" + b"{}\n" * 20_000, "a.arff")


@pytest.mark.parametrize(
    ("module", "name", "header", "row"),
    [
        (table_layouts, "a.csv", "x1,y1,x2,y2,x3,y3,x4,y4\n", "0,0,1,0,1,1,0,{}\n\n"),
        (table_layouts, "a.csv", "name,x1,y1,x2,y2,x3,y3,x4,y4\n", '"a\nb",0,0,1,0,1,1,0,{}\n'),
        (table_layouts, "a.csv", "", "1,2,3,4,5,6,7,8,{}\n"),
        (landmark_formats, "a.tps", "", "LM=0\nPOINTS=3\n0 0\n1 0\n1 {}\n"),
        (series_formats, "a.ts", "@data\n", "1,2,{}\n"),
    ],
)
def test_shapes_are_counted_before_they_are_parsed(module, name, header, row, monkeypatch):
    monkeypatch.setattr(module, "MAX_RECORDS", 3)
    assert len(read_content((header + row.format(1) * 3).encode(), name).records) == 3
    with pytest.raises(LimitExceeded, match="limit"):  # Parsing the second shape would raise InvalidInput.
        read_content((header + row.format(1) + row.format("invalid") + row.format(1) * 2).encode(), name)


def test_oversized_outline_is_rejected_before_the_end_of_its_table(monkeypatch):
    monkeypatch.setattr(table_layouts, "MAX_VERTICES", 600)
    with pytest.raises(LimitExceeded, match="points or more in one shape"):
        read_content(b"x,y\n" + b"1,2\n" * 2000 + b"invalid,2\n", "a.csv")


def test_short_series_of_a_large_npy_file_are_not_all_in_memory(make_series):
    np.save(stream := io.BytesIO(), make_series(40_000, 8))
    [page] = read_file(FileTask("a.npy", stream.getvalue(), b"", CollectionSettings(1, "series"))).pages
    assert (len(page.records), page.records[39_999].name) == (40_000, "a#40000")
    assert sum(type(item) is ShapeRecord for item in gc.get_objects()) in range(1, 4000)
