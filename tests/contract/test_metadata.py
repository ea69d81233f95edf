"""Metadata and masks are assigned to the correct files, across changes and corrections."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import shapedex
from shapedex_server.service import filters
from support.synthetic_shapes import FIGURES, LETTER_F, draw_silhouette, save_silhouette

pytestmark = pytest.mark.shared_store


@pytest.fixture
def directory(tmp_path):
    for index, name in enumerate(["x/0.png", "x/1.png", "y/0.png", "y/2.png"]):
        save_silhouette(tmp_path / "f" / name, index)
    return tmp_path / "f"


def write_table(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    return tmp_path / "table.csv"


def list_metadata(collection):
    return [shape.metadata for shape in sorted(collection.shapes(), key=lambda shape: (shape.image or "", shape.name))]


def test_a_retraced_image_preserves_its_metadata(db, directory):
    collection = db.create_collection("c")
    collection.add(directory, folders="species", metadata={"site": "north"})
    assert collection.add(directory, metadata={"site": None}, min_size=5).replaced == 4
    assert list_metadata(collection) == [{"species": name} for name in "xxyy"]


def test_named_outlines_preserve_their_rows(db, tmp_path):
    def write_outlines(scale):
        rows = [f"{name},{x * scale},{y}" for name in ("Wing", "leaf") for x, y in LETTER_F]
        (tmp_path / "outlines.csv").write_text("\n".join(["name,x,y", *rows]))
        return tmp_path / "outlines.csv"

    collection = db.create_collection("c")
    collection.add(write_outlines(1), metadata=write_table(tmp_path, "name,genus\nwing,Aedes\nleaf,Acer\n"))
    assert collection.add(write_outlines(1)).skipped == 1
    assert (
        collection.add(
            write_outlines(1), metadata=write_table(tmp_path, "name,genus\nwing,Culex\nother,Bellis\n")
        ).skipped
        == 1
    )
    assert list_metadata(collection) == [{"genus": "Culex"}, {"genus": "Acer"}]
    assert collection.add(write_outlines(2)).replaced == 1
    assert list_metadata(collection) == [{"genus": "Culex"}, {"genus": "Acer"}]


def test_a_corrected_table_corrects_values_and_types(db, directory, tmp_path):
    collection = db.create_collection("c")
    report = collection.add(
        directory, metadata=write_table(tmp_path, "file,w,note\n1.png,light,torn\n2.png,heavy,torn\n")
    )
    assert report.without_metadata == [str(directory / "x/0.png"), str(directory / "y/0.png")]
    collection.add(directory, metadata=write_table(tmp_path, "file,w,note\n1.png,10,\n2.png,9,torn\n"))
    assert [shape.metadata for shape in collection.shapes("w > 9")] == [{"w": 10}]


def test_rows_and_masks_do_not_match_a_file_with_the_same_name(db, directory, tmp_path):
    (tmp_path / "masks").mkdir()
    collection, masks = db.create_collection("c"), tmp_path / "masks"
    with pytest.raises(shapedex.InvalidInput, match="`masks`: no file"):
        collection.add(directory, masks=masks)
    with pytest.raises(shapedex.InvalidInput, match="names neither"):
        collection.add(directory, metadata=write_table(tmp_path, "file,species\nother.png,A\n"))
    for index in (0, 1):
        draw_silhouette(FIGURES[index]).save(masks / f"{index}.png")
    report = collection.add(directory, masks=masks, metadata=write_table(tmp_path, "file,folder,species\n0.png,x,A\n"))
    assert report.without_mask == [str(directory / name) for name in ("x/0.png", "y/0.png", "y/2.png")]
    assert [record.get("species") for record in list_metadata(collection)] == ["A", None, None, None]


def test_any_key_can_be_filtered_and_no_key_shadows_a_column(db):
    collection = db.create_collection("c")
    collection.add_outlines(FIGURES[:3], metadata={"Ålder": [1, 1, 2], "width": [1, 2, 3], "name": list("aab")})
    assert len(collection.shapes("Ålder > 1")) == len(collection.shapes("metadata_width < 2")) == 1
    assert len(collection.pairs(across="Ålder")) == len(collection.pairs(across="metadata_name")) == 2
    assert len(collection.shapes("builtin_width > 3")) == 3
    with pytest.raises(shapedex.InvalidInput, match=r"builtin_width.*metadata_width"):
        collection.shapes("width < 2")


def test_values_from_pandas_and_numpy(db):
    collection = db.create_collection("c")
    frame = pd.DataFrame({"when": pd.to_datetime(["2020-01-02", None]), "count": pd.array([None, 3], "Int64")})
    collection.add_outlines(FIGURES[:2], metadata=frame)
    collection.add_outlines(FIGURES[:2], metadata=frame["count"])
    collection.add_outlines(FIGURES[:1], metadata={"day": np.datetime64("2020-01-02", "ns"), "none": pd.NA})
    assert list_metadata(collection) == [
        {"when": "2020-01-02T00:00:00"},
        {"count": 3},
        {},
        {"count": 3},
        {"day": "2020-01-02"},
    ]


def test_an_empty_path_is_not_the_working_directory(db, directory, monkeypatch):
    monkeypatch.chdir(directory.rename(directory.with_name("scans [2]")))
    collection = db.create_collection("c", length=4)
    assert collection.add("x/*.png").added == 2
    for call in (lambda: collection.delete(images=""), lambda: collection.add("")):
        with pytest.raises(shapedex.InvalidInput, match="expected a path"):
            call()
    assert collection.delete(images=collection.images()[0]) == 1


def test_filter_evaluation_does_not_block_a_write(db, directory, monkeypatch):
    collection = db.create_collection("c")
    collection.add(directory, folders="species")
    before, original_select_ids = collection.shapes("species = 'x' "), filters.select_matching_ids

    def replace_file_and_evaluate(*arguments, **limits):
        draw_silhouette(FIGURES[4]).save(directory / "x/0.png")
        with ThreadPoolExecutor() as pool:
            assert pool.submit(collection.add, directory, folders="species").result(60).replaced == 1
        return original_select_ids(*arguments, **limits)

    monkeypatch.setattr(filters, "select_matching_ids", replace_file_and_evaluate)
    assert collection.shapes("species = 'x'") == before
    monkeypatch.undo()
    assert len(set(collection.shapes("species = 'x'")) - set(before)) == 1


def test_a_data_frame_is_a_table(db, directory):
    collection = db.create_collection("c")
    collection.add(
        directory, metadata=pd.DataFrame({"file": ["1.png", "2.png"], "w": ["1.10", None]}).set_index("file")
    )
    assert list_metadata(collection) == [{}, {"w": "1.10"}, {}, {}]


def test_across_ignores_case_and_surrounding_whitespace(db):
    collection = db.create_collection("c")
    collection.add_outlines(FIGURES[:3], metadata={"species": ["Acer rubrum", "acer rubrum ", "Ficus"]})
    assert [pair.b.metadata["species"] for pair in collection.pairs(across="species")] == ["Ficus"] * 2


def test_tables_have_a_column_for_each_key(db):
    collection = db.create_collection("c")
    rows = [{"Name": "x", "n": 1, "tags": ["a"], "ok": True}, {"n": 2, "w": 0.5, "ok": False}]
    collection.add_outlines(FIGURES[:2], names=["a", "b"], metadata=rows)
    frame = collection.shapes().to_pandas()
    assert frame[["name", "n", "ok"]].to_dict("list") == {"name": ["a", "b"], "n": [1, 2], "ok": [True, False]}
    assert (frame["metadata_Name"][0], frame["tags"][0], frame["w"].isna().tolist()) == ("x", ["a"], [True, False])
    [pair] = pd.DataFrame.from_arrow(collection.pairs()).to_dict("records")
    assert (pair["a_n"], pair["b_n"], pair["b_w"]) == (1, 2, 0.5)


def test_metadata_from_a_table_and_from_directory_names(db, tmp_path):
    directory, labels = tmp_path / "leaves", tmp_path / "leaves" / "labels.csv"
    for index, species in enumerate(["oak", "oak", "ash"]):
        save_silhouette(directory / species / f"{index}.png", index)
    labels.write_text("Field survey\n\nfile;length;site\n0.png;4,5;north\n2.png;12,5;\n")
    collection = db.create_collection("c")
    collection.add(directory, folders="species", metadata=labels)
    expected = [
        {"species": "ash", "length": 12.5},
        {"species": "oak", "length": 4.5, "site": "north"},
        {"species": "oak"},
    ]
    assert [shape.metadata for shape in collection.shapes()] == expected
    assert [shape.name for shape in collection.shapes("length > 5 AND folder = 'ash'")] == ["2.png"]
    assert len(collection.pairs(across="species")) == len(collection.pairs(across="folder")) == 2
    assert len(collection.similar_images(directory / "oak" / "0.png", where="species = 'ash'")) == 1

    assert collection.add(directory, metadata={'it\'s "odd"/~': True, "site": "south"}).skipped == 3
    assert collection.shapes()[1].metadata == expected[1] | {'it\'s "odd"/~': True, "site": "south"}
    assert collection.delete(where='"it\'s ""odd""/~" AND species = \'oak\'') == 2


def test_a_null_does_not_change_integer_and_boolean_columns(db, tmp_path):
    collection = db.create_collection("c")
    collection.add_outlines(
        FIGURES[:2], metadata=[{"year": 1990, "adult": True, "name": "x", "metadata_name": "y"}, {}]
    )
    collection.shapes().export(tmp_path / "t.csv")
    lines = (tmp_path / "t.csv").read_text().splitlines()
    assert lines[0].endswith(",year,adult,metadata_name,metadata_metadata_name")
    assert lines[1].endswith(",1990,True,x,y")
