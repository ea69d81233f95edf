"""Every variant of a metadata table yields the reference table's rows, or an error that names the cause."""

from datetime import datetime
from pathlib import Path

import openpyxl
import pytest

from shapedex.ingest.metadata import label_from_directories, read_table
from shapedex_proto.common.errors import InvalidInput, LimitExceeded, NotFound
from support.csv_variants import CSV_VARIANTS


@pytest.fixture
def load_table(tmp_path):
    def write_and_read(text):
        (tmp_path / "m.csv").write_bytes(text.encode())
        return read_table(tmp_path / "m.csv")

    return write_and_read


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_every_variant_yields_equal_rows(load_table, variant):
    text = "site,File name,code,length,age,adult\nNA,a.jpg,007,-1.5,3,TRUE\nRío Azul,b.jpg,12,2,n/a,\n"
    rows = load_table(CSV_VARIANTS[variant](text)).get_rows_by_key()
    assert rows == {
        "a.jpg": {"site": "NA", "code": "007", "length": -1.5, "age": 3, "adult": True},
        "b.jpg": {"site": "Río Azul", "code": "12", "length": 2.0},
    }
    assert (type(rows["a.jpg"]["age"]), type(rows["b.jpg"]["length"])) == (int, float)


@pytest.mark.parametrize(
    "key", ["é.jpg", "É.JPG", "e\u0301", "oak/é.jpg", ".\\Oak\\é", "D:\\old\\é.jpg", "/home/x/é.jpg", "é.tif"]
)
def test_key_matches_file_path(load_table, key):
    table = load_table(f"file,n\n{key},1\n")
    assert table.find_file_row(Path("/data/oak/é.jpg")) == {"n": 1}
    assert table.find_file_row(Path("/data/oak/e.jpg")) is None


@pytest.mark.parametrize(
    "text",
    [
        "path,n\noak/1.jpg,1\nelm/1.jpg,2\n",
        "path,n\nC:\\trees\\oak\\1.jpg,1\nC:\\trees\\elm\\1.jpg,2\n",
        "folder,picname,n\noak,1,1\nelm,1,2\n",
    ],
)
def test_directory_disambiguates_equal_file_names(load_table, text):
    assert [load_table(text).find_file_row(Path(f"/data/{directory}/1.jpg"))["n"] for directory in ("oak", "elm")] == [
        1,
        2,
    ]


def test_row_for_another_directory_does_not_match(load_table):
    assert load_table("path,n\noak/1.jpg,1\n").find_file_row(Path("/data/ash/1.jpg")) is None


def test_ambiguous_match_is_an_error(load_table):
    table = load_table("file,n\na.jpg,1\nb.jpg,2\na.jpg,3\nb.jpg,2\nC.jpg,4\nc.jpg,5\n")
    assert [table.find_file_row(Path(name))["n"] for name in ("b.jpg", "C.jpg", "c.jpg")] == [2, 4, 5]
    with pytest.raises(InvalidInput, match="lines 2 and 4 both match"):
        table.find_file_row(Path("a.jpg"))


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("id,name,Datei\n1,oak,a.jpg\n2,elm,b.jpg\n", "Datei"),
        ("id,name\n1,oak\n2,oak\n", "id"),
        ("Blatt,Art\na1,oak\na2,oak\n", "Blatt"),
        ("Details,Values,\nn,name,size\n,,mm\n1,a,2\n2,b,3\n", "name"),
    ],
)
def test_key_column_is_detected(load_table, text, key):
    assert load_table(text).key_column == key


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("genus,length\noak,1\noak,2\n", "call that column 'file'"),
        ("a.jpg,oak\nb.jpg,elm\n", "line 1 contains data"),
        ("file,n,N\na,1,2\n", "two columns are named"),
        ("file,n\na,1\nb,2\nc,1,5\n", "line 4 has 3 cells"),
        ('file,n\na,"1,234"\nb,950\n', "decimals or thousands"),
        ("file,n\n", "at least one row"),
    ],
)
def test_malformed_table_error_names_the_file_and_the_cause(load_table, text, cause):
    with pytest.raises(InvalidInput, match=rf"m\.csv: .*{cause}"):
        load_table(text)


def test_text_in_a_numeric_column_warns(load_table):
    with pytest.warns(UserWarning, match="'about 3' on line 4"):
        assert load_table("file,n\na,1\nb,2\nc,about 3\n").get_rows_by_key()["a"] == {"n": "1"}


def read_column(load_table, header, cells, other="1"):
    text = "\n".join([f"file;{header};other", *(f"{index}.jpg;{cell};{other}" for index, cell in enumerate(cells))])
    return [row[header] for row in load_table(text).get_rows_by_key().values()]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("header", "cells", "values"),
    [
        ("Accession No.", ["2019.3", "2019.10"], ["2019.3", "2019.10"]),
        ("length", ["1.50", "2.25", "2.0", "2"], [1.5, 2.25, 2, 2]),
        ("found", ["28/02/2019", "1/3/2019"], ["2019-02-28", "2019-03-01"]),
        ("found", ["02/28/2019", "1/3/2019"], ["2019-02-28", "2019-01-03"]),
        ("found", ["1 Feb 2019", "28 Feb 2019"], ["2019-02-01", "2019-02-28"]),
        ("length", ["2.5", "2.50"], [2.5, 2.5]),
        ("found", ["01.02.2019", "1.3.2019"], ["2019-02-01", "2019-03-01"]),
    ],
)
def test_identifiers_remain_text_and_dates_become_iso(load_table, header, cells, values):
    assert read_column(load_table, header, cells) == values


@pytest.mark.parametrize(
    ("cells", "warning"),
    [
        (["2019.1", "2019.10"], "would be the same number"),
        (["01/02/2019", "03/04/2019"], "day or the month first"),
        (["28/02/19", "27/02/19"], "write them as"),
        (["81.5 mm", "3 mm"], "is not a number"),
        (["(22.9)", "21.5-"], "is not a number"),
        (["1,5", "2.5"], "has a comma"),
    ],
)
def test_ambiguous_column_remains_text_with_a_warning(load_table, cells, warning):
    with pytest.warns(UserWarning, match=warning):
        assert read_column(load_table, "x", cells) == cells


def test_decimal_commas_are_parsed_beside_dotted_identifiers(load_table):
    assert read_column(load_table, "length", ["50,5", "7"], other="2019.1") == [50.5, 7]


def test_missing_table_raises_not_found(tmp_path):
    with pytest.raises(NotFound, match=r"none\.csv"):
        read_table(tmp_path / "none.csv")


def test_directory_names_become_metadata():
    file, root = Path("/data/trees/Acer/rubrum/1.jpg"), Path("/data/trees")
    assert label_from_directories(file, root, ["genus", "species"]) == {"genus": "Acer", "species": "rubrum"}
    assert label_from_directories(file, root, ["set", "genus", ""]) == {"set": "trees", "genus": "Acer"}
    with pytest.raises(InvalidInput, match="too few directories"):
        label_from_directories(file, file.parent, ["genus", "species"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cells", [["1,250.5", "25,000", "3"], ["1.250,5", "25.000", "3"], ["1 250,5", "25 000", "3"]])
def test_thousands_marks_are_parsed(load_table, cells):
    assert read_column(load_table, "mass", cells) == [1250.5, 25000, 3]


@pytest.mark.parametrize(
    ("header", "cells", "warning"),
    [("genus", ["Acer", "Acer", "acer"], "both 'Acer' and 'acer'"), ("Date", ["43524", "43538"], "serial date")],
)
def test_probable_data_entry_errors_warn(load_table, header, cells, warning):
    with pytest.warns(UserWarning, match=warning):
        assert list(map(str, read_column(load_table, header, cells))) == cells


def test_integer_keys_written_as_floats_match(load_table):
    assert list(load_table("id,n\n1.0,5\n2.0,6\n").get_rows_by_key()) == ["1", "2"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encodings_yield_equal_rows_and_a_code_page_is_named(tmp_path, encoding, recwarn):
    (tmp_path / "m.txt").write_bytes("file\tauthor\r\na.jpg\tKützing\r\n".encode(encoding))
    assert read_table(tmp_path / "m.txt").get_rows_by_key() == {"a.jpg": {"author": "Kützing"}}
    notes = [str(warning.message) for warning in recwarn if warning.category is UserWarning]
    assert ["windows-1252, as in 'Kützing'" in note for note in notes] == ([True] if encoding == "cp1252" else [])


def test_workbook_cells_retain_their_types(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet("Specimens")  # After an empty sheet.
    for row in [["Leaves"], [], ["file", "mass", "count", "code", "found", "adult"]]:
        sheet.append(row)
    sheet.append(["a.jpg", 1.234, 950, "007", datetime(2019, 2, 1), True])
    workbook.save(tmp_path / "m.xlsx")
    rows = read_table(tmp_path / "m.xlsx").get_rows_by_key()
    assert rows == {"a.jpg": {"mass": 1.234, "count": 950, "code": "007", "found": "2019-02-01", "adult": True}}
    assert type(rows["a.jpg"]["count"]) is int

    sheet["XFD1048576"] = 1
    workbook.save(tmp_path / "m.xlsx")
    with pytest.raises(LimitExceeded, match="cells"):
        read_table(tmp_path / "m.xlsx")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cells", "values"), [(["1.200,5", "2.000"], [1200.5, 2000]), (["1.200,5", 1.25], [1200.5, 1.25])]
)
def test_workbook_numbers_stored_as_text_may_have_decimal_commas(tmp_path, cells, values):
    workbook = openpyxl.Workbook()
    workbook.active.append(["file", "mass", "length"])
    workbook.active.append(["a.jpg", *cells])
    workbook.save(tmp_path / "m.xlsx")
    assert list(read_table(tmp_path / "m.xlsx").get_rows_by_key()["a.jpg"].values()) == values


def test_full_width_digits_are_converted_only_in_numbers(load_table):
    rows = load_table("file,mass,code\n\uff11.jpg,\uff0d\uff11\uff0e\uff15,\uff10\uff17\n").get_rows_by_key()
    assert list(rows.values()) == [{"mass": -1.5, "code": "07"}] and list(rows) == ["\uff11.jpg"]


def test_corrupt_workbook_error_names_the_file(tmp_path):
    (tmp_path / "m.xlsx").write_bytes(b"PK\3\4 truncated")
    with pytest.raises(InvalidInput, match=r"m\.xlsx: the workbook cannot be read"):
        read_table(tmp_path / "m.xlsx")
