"""Exports round-trip unchanged, and other tools can read them."""

import csv
import io
import json
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapedex import export
from shapedex.export import write_table
from shapedex.export.text_formats import write_csv
from shapedex.ingest.metadata import read_table
from shapedex_proto.common.errors import InvalidInput, NotFound, Timeout
from shapedex_server.readers.content import UnrelatedFileError
from shapedex_server.readers.read import read_content
from support.exports import ExportedShape, make_batches
from support.fuzzing import fuzz

SUFFIXES = [".parquet", ".csv", ".tps", ".geojson"]
NAMES = ["leaf", "leaf", "", " two\nLM=3\r\n", "=1+2", "'=x", "'", "-5", "007", 'a;b,"c"\t', "# é 葉 ", "\u2028\x85"]
METADATA = {"name": "other", "scale": 0.25, "n": 7, "code": "007", "none": None, "ID=": ["=1", {"a": True}], "": "\n"}


def make_shape(shape_id, name, **overrides):
    rng = np.random.default_rng(shape_id)
    series = rng.normal(0, 0.1, 16).astype(np.float32)
    outline = rng.normal(0, 10.0 ** (shape_id % 9 - 4), (3 + shape_id % 5, 2))
    fields = (
        shape_id,
        name,
        f"/data/LM={shape_id}.jpg",
        1,
        shape_id % 3,
        METADATA if shape_id % 2 else {},
        outline,
        series - series.mean(),
    )
    return replace(ExportedShape(*fields, 12.5, "mean", "abca", 3), **overrides)


SHAPES = [make_shape(shape_id, name) for shape_id, name in enumerate(NAMES)]


def write_shapes(path, shapes, **options):
    export.write_shapes(path, make_batches(shapes), **options)


def assert_round_trip(path, shapes, **options):
    write_shapes(path, iter(shapes), **options)
    content = read_content(path.read_bytes(), path.name)
    assert not content.dropped
    assert [(record.name, record.holes, record.metadata) for record in content.records] == [
        (shape.name, shape.holes, shape.metadata) for shape in shapes
    ]
    return content.records


@pytest.mark.parametrize("what", [None, "outlines"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_outlines_round_trip_exactly(tmp_path, suffix, what):
    shapes = [*SHAPES, make_shape(99, "closed", outline=np.array([[0, 0], [1, 0], [0, 2], [0, 0.0]]))]
    records = assert_round_trip(tmp_path / f"out{suffix.upper()}", shapes, what=what)
    assert [record.outline.tolist() for record in records] == [shape.outline.tolist() for shape in shapes]


@pytest.mark.parametrize("suffix", SUFFIXES)
@fuzz
@given(
    names=st.lists(
        st.text(st.characters(codec="utf-8", min_codepoint=1)) | st.text("'\" =,;\t\n\r#x1"), min_size=1, max_size=3
    )
)
def test_any_text_round_trips(tmp_path, suffix, names):
    shapes = [make_shape(shape_id, name, image=name, metadata={name: name}) for shape_id, name in enumerate(names)]
    assert_round_trip(tmp_path / f"out{suffix}", shapes)


@pytest.mark.parametrize("what", [None, "series"])
@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize(("normalize", "radius"), [("mean", 12.5), ("mean", np.nan), ("zscore", np.nan)])
def test_series_normalise_to_the_same_values(tmp_path, suffix, what, normalize, radius):
    shapes = [replace(shape, outline=None, normalize=normalize, radius=radius) for shape in SHAPES]
    for record, original in zip(assert_round_trip(tmp_path / f"out{suffix}", shapes, what=what), shapes, strict=True):
        if normalize == "zscore":
            assert np.array_equal(record.series, original.series)
        else:
            assert record.series / record.series.mean() - 1 == pytest.approx(original.series, abs=1e-7)
            assert record.series.mean() == pytest.approx(1 if np.isnan(radius) else radius)


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_outlines_and_series_share_a_file(tmp_path, suffix):
    shapes = [
        make_shape(shape_id, "a", outline=None) if shape_id % 3 else make_shape(shape_id, "b")
        for shape_id in range(1500)
    ]
    for record, original in zip(assert_round_trip(tmp_path / f"out{suffix}", shapes), shapes, strict=True):
        assert np.array_equal(record.outline, original.outline)
        assert (record.series is None) != (original.outline is None)


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_words_are_exported_and_not_readable_as_shapes(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write_shapes(path, SHAPES[:1], what="words")
    rows = pq.read_table(path).to_pylist() if suffix == ".parquet" else csv.DictReader(io.StringIO(path.read_text()))
    assert [(row["name"], row["sax_word"], int(row["sax_shift"])) for row in rows] == [("leaf", "abca", 3)]
    with pytest.raises(UnrelatedFileError):
        read_content(path.read_bytes(), path.name)


def test_parquet_has_every_column_even_when_empty(tmp_path):
    write_shapes(tmp_path / "a.parquet", SHAPES[1:2])
    write_shapes(tmp_path / "b.parquet", [])
    [row] = pq.read_table(tmp_path / "a.parquet").to_pylist()
    assert (row["image"], row["page"], row["radius"], row["sax_word"]) == ("/data/LM=1.jpg", 1, 12.5, "abca")
    assert row["series"] == SHAPES[1].series.tolist()
    assert pq.read_table(tmp_path / "b.parquet").column_names == list(row)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_pixel_size_round_trips_and_no_extra_column_becomes_metadata(tmp_path, suffix):
    extras = {"confidence": 0.25, "review_reason": "touches another figure", "external_id": "A-1", "pixel_size": 0.042}
    shapes = [make_shape(2, "a", extras=extras), make_shape(4, "b")]
    assert [record.pixel_size for record in assert_round_trip(tmp_path / f"out{suffix}", shapes)] == [0.042, None]
    if suffix != ".parquet":
        assert "touches another figure" in (tmp_path / f"out{suffix}").read_text()


def test_an_empty_selection_is_a_valid_document_or_an_error(tmp_path):
    write_shapes(tmp_path / "a.geojson", [])
    assert json.loads((tmp_path / "a.geojson").read_text())["features"] == []
    with pytest.raises(NotFound, match="nothing was written"):
        write_shapes(tmp_path / "a.tps", [])
    assert not (tmp_path / "a.tps").exists()


def test_tps_has_y_up_and_one_keyword_a_line(tmp_path):
    write_shapes(tmp_path / "a.tps", SHAPES)
    lines = (tmp_path / "a.tps").read_text().splitlines()
    assert sum("LM=" in line for line in lines) == len(SHAPES)
    assert max(line.count("=") for line in lines) == 1
    assert list(map(float, lines[3].split())) == (SHAPES[0].outline[0] * (1, -1)).tolist()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_export_leaves_the_old_file_and_preserves_its_error(tmp_path, suffix):
    def generate_shapes():
        yield from SHAPES
        raise Timeout("the server did not respond")

    path = tmp_path / f"out{suffix}"
    path.write_text("old")
    with pytest.raises(Timeout):
        write_shapes(path, generate_shapes())
    with pytest.raises(InvalidInput, match="has no outline"):
        write_shapes(path, [make_shape(1, "a", outline=None)], what="outlines")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.parametrize(
    ("name", "what", "cause"),
    [("a.xlsx", None, "must end in"), ("a.tps", "words", "outlines only"), ("no/a.csv", None, "cannot be written")],
)
def test_invalid_arguments_are_rejected(tmp_path, name, what, cause):
    with pytest.raises(InvalidInput, match=cause):
        write_shapes(tmp_path / name, SHAPES, what=what)


def test_formulas_are_escaped_and_round_trip(tmp_path):
    texts = ["=SUM(A1)", "+1+1", "-2+3", "@x", "\t=1", "a;=1", "'=1", "'tis"]
    with (tmp_path / "a.csv").open("w", newline="") as stream:
        write_csv(stream, ["file", "=note", "n"], [[f"={index}.jpg", text, -1.5] for index, text in enumerate(texts)])
    text = (tmp_path / "a.csv").read_text()
    cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
    assert {cell for cell in cells if cell[0] in "=+-@\t"} == {"-1.5"}
    assert '"a;=1"' in text
    expected = {f"={index}.jpg": {"=note": text, "n": -1.5} for index, text in enumerate(texts)}
    assert read_table(tmp_path / "a.csv").get_rows_by_key() == expected


def test_results_in_each_format(tmp_path):
    table = pa.table({"name": ["=a", None], "angle": [-1.5, np.nan], "box": [[1, 2], []]})
    for suffix in (".parquet", ".csv", ".json"):
        write_table(tmp_path / f"t{suffix}", table)
    assert pq.read_table(tmp_path / "t.parquet").drop_columns("angle") == table.drop_columns("angle")
    assert (tmp_path / "t.csv").read_text() == 'name,angle,box\n\'=a,-1.5,"[1, 2]"\n,nan,[]\n'
    assert json.loads((tmp_path / "t.json").read_text()) == [
        {"name": "=a", "angle": -1.5, "box": [1, 2]},
        {"name": None, "angle": None, "box": []},
    ]


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".json"])
def test_an_interval_is_written_as_text(tmp_path, suffix):
    path = tmp_path / f"t{suffix}"
    write_table(path, pa.table({"age": [pa.MonthDayNano([0, 3, 0])]}))
    assert "3 days" in (pq.read_table(path)["age"][0].as_py() if suffix == ".parquet" else path.read_text())


def test_decimals_are_numbers_in_json(tmp_path):
    write_table(tmp_path / "t.json", pa.table({"sum": [Decimal(5), Decimal("1.5")]}))
    assert json.loads((tmp_path / "t.json").read_text()) == [{"sum": 5}, {"sum": 1.5}]


def test_importing_loads_no_heavy_library():
    code = "import sys, shapedex.export, shapedex.ingest.metadata; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"arro3.io", "numba", "duckdb", "shapedex_server"} & set(loaded)
