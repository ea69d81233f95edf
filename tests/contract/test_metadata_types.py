"""Metadata retains its type and value from the input to filters, SQL and exports."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shapedex

pytestmark = pytest.mark.shared_store

SERIES = np.random.default_rng(0).uniform(1, 2, (3, 8))
UTC_PLUS_5 = datetime.timezone(datetime.timedelta(hours=5))
COLUMNS = {
    "barcode": [2**53, 2**53 + 1, None],
    "large": [2**64, 2**64 + 1, -1],
    "bignum": [10**50, 10**50 + 1, 1],
    "density": [2.5, 3e17, None],
    "mixed_numeric": [0.5, 2**60 + 1, 2**60],
    "dose": np.array([0.1, 0.2, 0.3], np.float32),
    "day": [datetime.date(2021, 6, day) for day in (4, 5, 30)],
    "taken": [datetime.datetime(2021, 6, 5, hour) for hour in (8, 12, 18)],
    "logged": [datetime.datetime(2021, 6, 5, 12, tzinfo=zone) for zone in (datetime.UTC, UTC_PLUS_5, datetime.UTC)],
    "seen": ["2021-06-05T08:00:00", "unknown", "2020-01-01T12:00:00"],
    "tags": [["female"], ["male", "Cre\u0301teil"], []],
    "counts": [[1, 2], [3], None],
    "sex": [b"female", b"male", None],
    "either": [["female"], "male", None],
    "code": ["007", "7", "7.2"],
    "year": ["2019", "2020", None],
    "n": [1, 2, 7],
    "L": [80, 3, 1],
    "l": [2, 50, 1],
    "site": ["Cr\u00e9teil", "Cre\u0301teil", "Paris"],
    "re\u0301gion": ["a", "b", None],
}
SELECTIONS = {
    f"barcode = {2**53 + 1}": [1],
    f"large = {2**64}": [0],
    f"bignum > {10**50}": [1],
    "density > 1e17": [1],
    "mixed_numeric < 1": [0],
    "dose <= 0.2": [0, 1],
    "day = '2021-06-05'": [1],
    "day >= '2021-06-05 10:00'": [2],
    "day > '2021' AND day LIKE '2021-06-0%'": [0, 1],
    "day(day) = 30": [2],
    "taken > '2021-06-05 10:00:00'": [1, 2],
    "taken BETWEEN '2021-06-05T12:00' AND DATE '2021-06-06' AND site != 'Sun set'": [1, 2],
    "logged < '2021-06-05 10:00:00+00'": [1],
    "TRY_CAST(seen AS TIMESTAMP) > '2021-01-01'": [0],
    "'male' IN tags": [1],
    "'Cr\u00e9teil' IN tags": [1],
    "len(tags) = 0": [2],
    "tags LIKE '%male%'": [0, 1],
    "3 IN counts": [1],
    "sex = 'male'": [1],
    "contains(sex, 'fem')": [0],
    "code = '7'": [1],
    "year IN (2019, 2021)": [0],
    "n = '2'": [1],
    '"l" > 10': [1],
    "L > 10": [0],
    "site = 'Cr\u00e9teil'": [0, 1],
    "site = 'Cre\u0301teil'": [0, 1],
    "site LIKE 'Cr\u00e9%'": [0, 1],
    "r\u00e9gion = 'a' OR re\u0301gion = 'b'": [0, 1],
}
REJECTIONS = {
    f"mixed_numeric = {2**60}": "too large",
    "large = 1.8446744073709552e19": "not exact",
    "taken > '2021-06-05 10:00:00+02'": "without UTC offsets",
    "logged > '2021-06-05 10:00:00'": "with UTC offsets",
    "taken > '2021-06-05 10:00:00' AND taken LIKE '2021%'": "is text here",
    "seen > '2021-01-01'": "is text here",
    "'male' IN sex": "substrings",
    "'male' IN either": "substrings",
    "contains(either, 'male')": "both lists and other values",
    "code = 7": "contains text.*'007'",
    "7 IN (code, 8)": "contains text",
    "code = n": "contains text",
    "n = '1.5'": "rounded",
    "L > l": "differ only in case",
}


@pytest.fixture
def collection(db):
    collection = db.create_collection("c", length=8)
    collection.add_series(SERIES, names=range(3), metadata=COLUMNS)
    return collection


def select_rows(collection, where):
    return [int(shape.name) for shape in collection.shapes(where)]


def test_a_filter_compares_by_type_or_is_rejected(collection):
    assert {where: select_rows(collection, where) for where in SELECTIONS} == SELECTIONS
    for where, cause in REJECTIONS.items():
        with pytest.raises(shapedex.InvalidInput, match=cause):
            collection.shapes(where)
    assert [pair.b.name for pair in collection.pairs(across="site")] == ["2", "2"]


def test_the_type_of_a_key_is_updated_by_deletes(db):
    collection = db.create_collection("c", length=8)
    ids = collection.add_series(SERIES, range(3), [{"mm": 9, "Sex": "f"}, {"mm": 100, "sex": "f"}, {"mm": "?"}]).ids
    assert select_rows(collection, "sex = 'f'") == [0, 1]
    with pytest.raises(shapedex.InvalidInput, match="contains text"):
        collection.shapes("mm > 20")
    collection.delete(ids[2])
    assert select_rows(collection, "mm > 20") == [1]


def test_tables_and_exports_preserve_types_and_values(collection, tmp_path):
    shapes = collection.shapes()
    for suffix in (".parquet", ".json"):
        shapes.export(tmp_path / f"table{suffix}")
    table, records = pq.read_table(tmp_path / "table.parquet"), json.loads((tmp_path / "table.json").read_text())
    for key in ("barcode", "large", "bignum", "density", "tags", "counts", "code"):
        assert table[key].to_pylist() == [record[key] for record in records] == COLUMNS[key]
    for key in ("day", "taken", "logged"):
        assert table[key].to_pylist() == COLUMNS[key]
    assert [record["taken"] for record in records] == [value.isoformat() for value in COLUMNS["taken"]]
    assert (table["dose"].to_pylist(), table["mixed_numeric"][1].as_py()) == ([0.1, 0.2, 0.3], str(2**60 + 1))
    frame = shapes.to_pandas()
    assert (frame["barcode"].tolist(), frame["taken"].dt.hour.tolist()) == (COLUMNS["barcode"], [8, 12, 18])


def test_sql_returns_integers_of_any_size(db, tmp_path):
    expected = (2**128 - 1, 2**127 - 1, -(10**50), [2**127])
    rows = db.sql(
        "SELECT $1::UHUGEINT AS n, $2::HUGEINT AS h, $3::BIGNUM AS b, [$4::UHUGEINT] AS l",
        [*map(str, expected[:3]), str(2**127)],
    )
    assert rows[0] == expected
    shapedex.export.write_table(tmp_path / "t.csv", rows)
    assert (tmp_path / "t.csv").read_text().splitlines()[1].startswith(",".join(map(str, expected[:2])))


def test_array_libraries_do_not_change_values(db):
    collection, doses = db.create_collection("c", length=8), COLUMNS["dose"]
    for metadata in (
        pd.DataFrame({"v": doses}),
        pl.DataFrame({"v": doses}),
        {"v": pd.Series(doses)},
        {"v": pa.array(doses)},
    ):
        collection.add_series(SERIES, metadata=metadata)
    assert [shape.metadata["v"] for shape in collection.shapes()] == [0.1, 0.2, 0.3] * 4
    record = {"times": np.array(["2020-01-02T03:04:05"], "M8[ns]"), "id": Decimal(10**30 + 1), "v": np.ma.masked}
    collection.add_series(SERIES[:1], np.array(["é".encode()]), [record])
    shape = collection.shapes()[-1]
    assert (shape.name, shape.metadata) == ("é", {"times": ["2020-01-02T03:04:05"], "id": 10**30 + 1})


def test_columns_are_never_broadcast(db):
    collection = db.create_collection("c", length=8)
    collection.add_series(SERIES[:1], metadata={"species": ["io"]})
    collection.add_series(SERIES[:2], metadata={"mass": np.ma.masked_equal([1, -99], -99), "site": "north"})
    expected = [{"species": "io"}, {"mass": 1, "site": "north"}, {"site": "north"}]
    assert [shape.metadata for shape in collection.shapes()] == expected
    for metadata in ({"a": [1, 2, 3], "b": np.ones(2)}, {"a": [1, 2]}):
        with pytest.raises(shapedex.InvalidInput, match="one value for each of the 3 shapes, got 2"):
            collection.add_series(SERIES, metadata=metadata)


def test_values_that_cannot_be_stored_exactly_are_rejected(db):
    collection, masked = db.create_collection("c", length=8), np.ma.masked_greater(SERIES, 1.5)
    for arguments, cause in [
        ((masked,), "masked"),
        ((list(masked),), "masked"),
        ((SERIES * 1e-170,), "magnitude"),
        ((SERIES * 1e170,), "magnitude"),
        ((SERIES, [b"\xff"] * 3), "UTF-8"),
        ((SERIES, None, {"v": b"\xff"}), "utf-8"),
        ((SERIES, None, {"v": np.timedelta64(5, "ns")}), "timedelta64"),
        ((SERIES, None, {"v": Decimal("0.12345678901234567890123")}), "more digits"),
    ]:
        with pytest.raises(shapedex.InvalidInput, match=cause):
            collection.add_series(*arguments)
    with pytest.raises(shapedex.InvalidInput, match="no area"):
        collection.add_outlines([np.array([[0, 0], [4, 0], [1, 3]]) * 1e-158])
    assert len(collection) == 0
