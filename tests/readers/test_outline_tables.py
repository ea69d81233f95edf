"""Every variant of an outline table yields the reference table's result, or an error that names the cause."""

import pytest

from shapedex_proto.common.errors import InvalidInput
from shapedex_server.readers.content import UnrelatedFileError
from shapedex_server.readers.read import read_content
from support.csv_variants import CSV_VARIANTS

POINTS = [[0.5, 0.0], [10.25, -1.0], [12.0, 7.5], [3.0, 9.0]]
VALUES = [1.5, 2.0, 2.5, 3.0, 2.25, 2.0, 1.0, 1.25]


def format_csv(*rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


FLAT_POINTS = [value for point in POINTS for value in point]
TWO_SHAPES = [("a", POINTS, {"genus": "Acer"}), ("b", POINTS, {"genus": "Ulmus"})]
LAYOUTS = {
    "headerless points": (format_csv(*POINTS), [("t", POINTS, {})]),
    "x and y": (format_csv(["Y (mm)", "X (mm)"], *(point[::-1] for point in POINTS)), [("t", POINTS, {})]),
    "y up": (format_csv(["x", "y_up"], *([x, -y] for x, y in POINTS)), [("t", POINTS, {})]),
    "long format": (
        format_csv(
            ["specimen_id", "genus", "coord_id", "x", "y"],
            *(
                [name, metadata["genus"], i, *point]
                for name, _, metadata in TWO_SHAPES
                for i, point in enumerate(POINTS)
            ),
        ),
        TWO_SHAPES,
    ),
    "wide outlines": (
        format_csv(
            ["name", "genus", *(f"{axis}{i}" for i in range(1, 5) for axis in "xy")],
            *([name, metadata["genus"], *FLAT_POINTS] for name, _, metadata in TWO_SHAPES),
        ),
        TWO_SHAPES,
    ),
    "wide series": (format_csv(["label", *range(8)], ["oak", *VALUES]), [("t", VALUES, {"label": "oak"})]),
    "headerless series": (format_csv(VALUES, VALUES), [("t#1", VALUES, {}), ("t#2", VALUES, {})]),
    "labelled series": (
        format_csv([3, *VALUES], [4, *VALUES]),
        [("t#1", VALUES, {"label": 3}), ("t#2", VALUES, {"label": 4})],
    ),
}


def read_shapes(text, name="t.csv"):
    result = read_content(text.encode(), name)
    assert not result.dropped
    return [
        (record.name, (record.series if record.outline is None else record.outline).tolist(), record.metadata)
        for record in result.records
    ]


@pytest.mark.parametrize("variant", CSV_VARIANTS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_variant_of_every_layout_yields_equal_shapes(layout, variant):
    text, expected = LAYOUTS[layout]
    assert read_shapes(CSV_VARIANTS[variant](text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "0.5 0\n  10.25   -1\n12\t7.5\n3 9\n",
        "Leaf outline\n4\n0,5 0\n10,25 -1\n12 7,5\n3 9",
        "# x y\n0.5 0\n10.25 -1\n# the tip\n12 7.5\n3 9\n",
        '"x" "y"\n"1" 0.5 0\n"2" 10.25 -1\n"3" 12 7.5\n"4" 3 9\n',
        "V1,V2\n" + format_csv(*POINTS),
        format_csv(["", 0, 1], *([i, *point] for i, point in enumerate(POINTS))),
        format_csv(["id", "x", "y"], *([i, *point] for i, point in enumerate(POINTS))),
        format_csv(*([*point, 0] for point in POINTS)),
    ],
)
def test_single_outline_is_read_in_each_tool_dialect(text):
    assert read_shapes(text, "t.txt") == [("t", POINTS, {})]


@pytest.mark.parametrize(
    "rows",
    [
        [["name", "point", "x", "y"], *([name, i, *POINTS[i]] for i in (3, 0, 2, 1) for name in "ab")],
        [["name", "x", "y"], *([name if i == 0 else "", *POINTS[i]] for name in "ab" for i in range(4))],
        [["name", "id", "x", "y"], *([name, i, *POINTS[i]] for name in "ab" for i in range(4))],
        [["Blatt", "x", "y"], *([name, *point] for name in "ab" for point in POINTS)],
        [[name, *point] for name in "ab" for point in POINTS],
    ],
    ids=["sorted by point", "name on the first row", "id numbers the points", "unknown header", "no header"],
)
def test_rows_are_grouped_into_outlines(rows):
    assert read_shapes(format_csv(*rows)) == [("a", POINTS, {}), ("b", POINTS, {})]


def test_one_column_is_a_series():
    assert read_shapes("radius\n" + "\n".join(map(str, VALUES))) == [("t", VALUES, {})]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n1,2\n3,abc\n5,6\n", "line 3: 'abc' is not a number"),
        ("x,y\n1,5,2,5\n3,5,4,5\n7,5,1,5\n", "line 2 has 4 cells where 2"),
        ('x,y\n950,2\n"1,020",4\n5,6\n', "line 3: .* decimals or thousands"),
        ("x;y\n9,5;2\n1.020;4\n5;6\n", "line 3: .* decimals or thousands"),
        ('name,x,y\n"a,1,2\na,3,4\n', "quotation mark"),
        ("1,5,2\n7,3,9\n4,4,1\n", "three columns and no header"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n".encode("utf-16-le").decode(), "UTF-16 without a byte order mark"),
        ("(1.5),(2)\n(3),4\n(5),(1)\n", r"line 1: '\(1.5\)' is not a number"),
        ("about 1,2\n3,4\n5,1\n7,7\n", "line 1: 'about 1' is not a number"),
    ],
)
def test_malformed_table_error_names_the_cause(text, cause):
    with pytest.raises(InvalidInput, match=cause) as exception_info:
        read_shapes(text)
    assert not isinstance(exception_info.value, UnrelatedFileError)


@pytest.mark.parametrize("cell", ["", "NA", "#N/A", "#DIV/0!"])
@pytest.mark.parametrize("row", [0, 2])
def test_missing_coordinate_drops_the_outline_with_a_reason(cell, row):
    result = read_content(format_csv(*POINTS[:row], [cell, 1.5], *POINTS[row:]).encode(), "t.csv")
    assert (result.records, result.dropped) == ([], ["t: a value is missing or not finite"])


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_decoded(encoding):
    text = format_csv(["name", "x", "y"], *(["Linné", *point] for point in POINTS))
    assert [record.name for record in read_content(text.encode(encoding), "t.csv").records] == ["Linné"]


def test_misspelled_name_on_one_row_loses_no_point():
    names = ["Oak.", *["oak"] * 7, "A", "A", "A", "a", "a", "a"]
    text = "name,x,y\n" + "".join(f"{name},{index},{index**2}\n" for index, name in enumerate(names))
    result = read_content(text.encode(), "t.csv")
    assert [(record.name, len(record.outline)) for record in result.records] == [("oak", 8), ("A", 3), ("a", 3)]


@pytest.mark.parametrize(
    "text",
    [
        'x,y\n"1,200.5",3\n"25,000",4\n950,"-1,000,000"\n',
        "x;y\n1.200,5;3\n25.000;4\n950;-1.000.000\n",
        "x;y\n1\u00a0200,5;3\n25\u202f000;4\n950;-1 000 000\n",
        "x;y\n1'200.5;3\n25'000;4\n950;-1'000'000\n",
    ],
)
def test_unambiguous_thousands_separators_are_removed(text):
    assert read_shapes(text) == [("t", [[1200.5, 3], [25000, 4], [950, -1e6]], {})]


def test_ambiguous_thousands_separator_is_an_error():
    with pytest.raises(InvalidInput, match=r"line 2: .* '2\.400' may mark decimals or thousands"):
        read_shapes("x;y\n2.400;7\n2.136;431\n950;2\n")


@pytest.mark.parametrize("layout", ["long format", "wide outlines"])
def test_units_row_and_totals_row_are_not_shapes(layout):
    text, expected = LAYOUTS[layout]
    header, body = text.split("\n", 1)
    assert read_shapes(f"{header}\n,,-,mm,(mm)\n{body}Total,,1,2,3\n") == expected


def test_shape_named_total_is_retained():
    assert read_shapes(format_csv(["name", "x", "y"], *(["total", *point] for point in POINTS))) == [
        ("total", POINTS, {})
    ]


def test_vertex_columns_and_their_unit_are_recognised():
    text = format_csv(["cell_id", "vertex_x (µm)", "vertex_y (µm)"], *(["a-1", *point] for point in POINTS))
    [record] = read_content(text.encode(), "t.csv").records
    assert (record.name, record.outline.tolist(), record.pixel_size) == ("a-1", POINTS, 0.001)


def test_equivalent_spellings_do_not_split_a_shape_or_lose_its_metadata():
    cells = [("Linné", "acer."), *[("Linne\u0301", "Acer")] * 3, *[("Linné", "Acer")] * 4]
    text = format_csv(["name", "genus", "x", "y"], *([*row, index, index**2] for index, row in enumerate(cells)))
    [(name, outline, metadata)] = read_shapes(text)
    assert (name, len(outline), metadata) == ("Linné", 8, {"genus": "Acer"})
