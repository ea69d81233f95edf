"""TPS, NTS, JSON, NumPy and UCR files."""

import base64
import io
import itertools
import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_proto.common.formats import OUTLINE_SUFFIXES
from shapedex_server.readers import content as content_module
from shapedex_server.readers.content import UnrelatedFileError
from shapedex_server.readers.read import RECORD_READERS, read_content
from support.data import DATA_DIRECTORY, needs_data

L_DOWN = [[0, 0], [1.5, 0], [1.5, -4], [3, -4], [3, -5], [0, -5]]
L_UP = [[x, -y] for x, y in L_DOWN]
L_TEXT = "".join(f"{x} {y}\n" for x, y in L_UP)
ANGLES = np.linspace(0, 2 * np.pi, 30, endpoint=False)
ELLIPSE = np.column_stack([3 * np.cos(ANGLES), np.sin(ANGLES)]).round(4)


def read_records(content, name, y_axis=None):
    if isinstance(content, dict | list):
        content = json.dumps(content)
    return read_content(content.encode() if isinstance(content, str) else content, name, y_axis)


def get_outlines(result):
    return {record.name: record.outline.tolist() for record in result.records}


def test_every_listed_suffix_has_a_reader():
    assert set(RECORD_READERS) == OUTLINE_SUFFIXES


@pytest.mark.parametrize("keyword", ["OUTLINES", "CURVES", "curves "])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r", "\n\n"])
def test_tps_yields_every_block_with_y_down(keyword, line_ending):
    text = f"\ufeffLM=0\n{keyword}=2\nPOINTS=6\n{L_TEXT}POINTS=6\n{L_TEXT}IMAGE=C:\\wings\\a.jpg\nSCALE=0.5\n"
    text += f"LM=1\n9 9\n{keyword}=1\nPOINTS=6\n{L_TEXT.replace('.', ',')}"
    result = read_records(text.replace("\n", line_ending), "wings.TPS")
    assert get_outlines(result) == {"a#1": L_DOWN, "a#2": L_DOWN, "wings#2": L_DOWN}
    assert result.records[0].metadata == {"source_image": "C:\\wings\\a.jpg", "scale": 0.5}


def test_y_up_outline_is_not_mirrored_relative_to_its_image():
    corners = [(2, 2), (6, 2), (6, 14), (14, 14), (14, 17), (2, 17)]  # The letter L in image coordinates.
    image = Image.new("L", (20, 20))
    ImageDraw.Draw(image).polygon(corners, 255)
    image.save(stream := io.BytesIO(), "PNG")
    pixels = read_content(stream.getvalue(), "l.png")[0].pixels
    digitised = "LM=0\nPOINTS=6\n" + "".join(f"{x} {19 - y}\n" for x, y in corners)
    x, y = read_records(digitised, "l.tps").records[0].outline.astype(int).T
    assert pixels[y + 19, x].all()
    assert not pixels[-y, x].all()


@pytest.mark.parametrize("name", ["LM=3", "my SCALE=2 POINTS", "ELM_IMAGE"])
def test_tps_id_may_contain_a_keyword_and_scale_may_be_empty(name):
    result = read_records(f"LM=0\nOUTLINES=1\nPOINTS=6\n{L_TEXT}SCALE=\nID={name}\n", "a.tps")
    assert get_outlines(result) == {name: L_DOWN}
    assert result.records[0].metadata == {}


def test_tps_landmarks_are_read_only_if_they_form_an_outline():
    def format_specimen(points, name):
        return f"LM={len(points)}\n" + "".join(f"{x} {y}\n" for x, y in points) + f"ID={name}\n"

    shuffled = np.random.default_rng(0).permutation(ELLIPSE)
    result = read_records(
        format_specimen(ELLIPSE, "a") + format_specimen(shuffled, "b") + format_specimen(L_UP, "c") + "LM3=1\n1 2 3",
        "x.tps",
    )
    assert get_outlines(result) == {"a": (ELLIPSE * (1, -1)).tolist()}
    assert [reason[:12] for reason in result.dropped] == ["b: landmarks", "c: landmarks", "x#4: its poi"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("LM=0\nPOINTS=7\n" + L_TEXT, "line 2: POINTS=7 requires 14 numbers, got 12"),
        ("LM=two\n", "line 1: LM= must be followed by a count"),
        ("LM=1\n3 x\n", "'x' is not a number"),
        ("hello", "no LM= line"),
    ],
)
def test_malformed_tps_error_names_the_line(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_records(text, "a.tps")


def test_vertex_and_record_limits_are_enforced(monkeypatch):
    with pytest.raises(LimitExceeded, match="1,000,000"):
        read_records("LM=0\nPOINTS=1000001\n", "a.tps")
    monkeypatch.setattr(content_module, "MAX_RECORDS", 2)
    with pytest.raises(LimitExceeded, match="shapes"):
        read_records(f"LM=0\nPOINTS=6\n{L_TEXT}" * 3, "a.tps")


ROW = "".join(f"{value:7.4f}" if value < 0 else f" {value:.4f}" for value in ELLIPSE.ravel() + 0.0)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (f'" a comment\n1 2 60 0\n{ROW}\n{ROW}', ["w#1", "w#2"]),
        (f"1 2L 60 0 DIM=2\na b\n{ROW}\n{ROW}", ["a", "b"]),
        (f"1 2b 60 1 -999\na {ROW}\nb {ROW}", ["a", "b"]),
        (f"1 2E 60 0\n{ROW} a\n{ROW} b", ["a", "b"]),
        (f"1 30 2 0\n{ROW}", ["w"]),
    ],
)
def test_nts_label_positions_are_parsed(text, names):
    assert get_outlines(read_records(text, "w.nts")) == dict.fromkeys(names, (ELLIPSE * (1, -1)).tolist())


def test_nts_reports_missing_values_and_rows():
    result = read_records(f"1 3 60 1 9.5\n{ROW}\n{ROW.replace('3.0000', '9.5', 1)}\n1 2", "w.nts")
    assert len(result.records) == 1
    assert "2 of 3 declared rows" in result.dropped[0] and "missing" in result.dropped[1]
    with pytest.raises(InvalidInput, match="declares 120"):
        read_records(f"1 2 60 0\n{ROW}\n1", "w.nts")


def test_geojson_polygons_and_closed_lines_are_read():
    ring = [*L_UP, L_UP[0]]
    geometries = {
        "lake": {"type": "Polygon", "coordinates": [ring, ring, ring]},
        "isles": {"type": "MultiPolygon", "coordinates": [[ring], [[[*point, 9] for point in ring]]]},
        "shore": {"type": "GeometryCollection", "geometries": [{"type": "LineString", "coordinates": ring}]},
        "road": {"type": "LineString", "coordinates": L_UP},
        "town": {"type": "Point", "coordinates": [1, 2]},
        "unlocated": None,
    }
    features = [
        {"type": "Feature", "properties": {"Name": name, "note": None, "depth": float("nan")}, "geometry": geometry}
        for name, geometry in geometries.items()
    ]
    result = read_records({"type": "FeatureCollection", "features": features}, "map.geojson", "up")
    assert get_outlines(result) == dict.fromkeys(["lake", "isles#1", "isles#2", "shore"], L_DOWN)
    assert [record.holes for record in result.records] == [2, 0, 0, 0]
    assert result.records[0].metadata == {"Name": "lake"}
    assert [reason.split(":")[0] for reason in result.dropped] == ["road", "town", "unlocated"]
    assert "read as planar" in result.notes[0]
    assert get_outlines(read_records(geometries["lake"], "bare.json", "up")) == {"bare": L_DOWN}


def test_coco_polygons_retain_y_down():
    flat = np.ravel(L_DOWN).tolist()
    shared_fields = {"image_id": 4, "category_id": 2}
    annotations = [
        {"id": 7, "segmentation": [flat], **shared_fields},
        {"segmentation": [flat, flat], **shared_fields},
        {"segmentation": {"counts": [1], "size": [1, 1]}, "iscrowd": 1, **shared_fields},
        {"bbox": [0, 0, 1, 1], **shared_fields},
    ]
    images, categories = [{"id": 4, "file_name": "in/p.jpg"}], [{"id": 2, "name": "leaf"}]
    result = read_records({"images": images, "categories": categories, "annotations": annotations}, "a.json")
    assert get_outlines(result) == dict.fromkeys(["p#1", "p#2#1", "p#2#2"], L_DOWN)
    assert result.records[0].metadata == {"source_image": "in/p.jpg", "category": "leaf", "annotation_id": 7}
    assert result.dropped == ["p#3: a crowd, not one object", "p#4: no segmentation"]


def compress_run_lengths(runs):
    text = ""
    for index, run in enumerate(runs):
        value = run - runs[index - 2] if index > 2 else run
        while not -16 <= value < 16:
            text += chr(48 + 32 + value % 32)
            value //= 32
        text += chr(48 + value % 32)
    return text


@pytest.mark.parametrize("encode", [list, compress_run_lengths])
def test_coco_run_lengths_are_traced(encode):
    mask = np.zeros((50, 90), bool)
    mask[10:30, 20:80] = mask[45, 2] = True
    mask[15:20, 30:40] = False
    runs = [len(list(run)) for _, run in itertools.groupby(mask.T.ravel())]
    result = read_records([{"image_id": 1, "segmentation": {"counts": encode(runs), "size": [50, 90]}}], "results.json")
    [record] = result.records
    assert [*record.outline.min(axis=0), *record.outline.max(axis=0)] == [20, 10, 80, 30]
    assert record.holes == 1 and "smaller components" in result.dropped[0]


def test_labelme_polygons_are_read():
    shapes = [
        {"label": "leaf", "points": L_DOWN, "shape_type": "polygon", "flags": {"torn": True}},
        {"label": "ruler", "points": L_DOWN[:2], "shape_type": "line"},
    ]
    result = read_records({"shapes": shapes, "imagePath": "p.jpg"}, "p.json")
    assert get_outlines(result) == {"p#1": L_DOWN}
    assert result.records[0].metadata == {"torn": True, "source_image": "p.jpg", "label": "leaf"}
    assert result.dropped == ["p#2: a line has no outline"]


def encode_npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize("array", [ELLIPSE, np.asfortranarray(ELLIPSE), ELLIPSE[:, None], ELLIPSE.astype(">f8")])
def test_npy_outline_is_read_in_any_layout(array):
    assert get_outlines(read_records(encode_npy(array), "e.npy")) == {"e": ELLIPSE.tolist()}


def test_npy_stacks_yield_a_record_per_row():
    assert list(get_outlines(read_records(encode_npy([ELLIPSE, ELLIPSE]), "e.npy"))) == ["e#1", "e#2"]
    result = read_records(encode_npy([ANGLES, ANGLES * np.nan, -ANGLES]), "s.npy")
    assert [record.series.tolist() for record in result.records] == [ANGLES.tolist(), (-ANGLES).tolist()]
    assert result.dropped == ["s#2: a value is missing or not finite"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode_npy(np.array([{}], object)), "pickled"),
        (encode_npy(np.zeros((4, 5, 3))), r"shape \(4, 5, 3\)"),
        (encode_npy(ELLIPSE)[:-8], "cannot be decoded"),
    ],
    ids=["objects", "image", "truncated"],
)
def test_invalid_npy_is_rejected(content, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_records(content, "a.npy")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("u.tsv", "2\t" + "\t".join(["-1.5", ".5"] * 4) + "\tNaN\tNaN\n"),
        ("u.txt", "  2.0000000e+00  " + "  ".join(["-1.5", "5e-1"] * 4)),
        ("u.ts", "# about\n@classLabel true 1 2\n@data\n" + ",".join(["-1.5", "0.5"] * 4) + ":2"),
        ("u.arff", "@attribute a numeric\n" * 9 + "@attribute target {1,2}\n@DATA\n" + "-1.5,0.5," * 4 + "?,2"),
    ],
)
def test_ucr_series_are_read_with_labels(name, text):
    [record] = read_records(text, name).records
    assert (record.series.tolist(), record.outline, record.metadata) == ([-1.5, 0.5] * 4, None, {"label": 2})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("README.txt", 'Photographs of 12 "leaves\n\n1. Oak, 3\n2024\nTaken in May; see below.\n'),
        ("labels.csv", "file,species,length\na.jpg,oak,3\nb.jpg,elm,4\n"),
        ("sizes.csv", "specimen,length\n1,3.5\n2,4.5\n3,2\n"),
        ("sizes.csv", "file,length,width\na.jpg,3.5,1\nb.jpg,4.5,2\nc.jpg,2,3\n"),
        ("sites.csv", "file,x,y\na.jpg,1,2\nb.jpg,3,4\nc.jpg,5,1\n"),
        ("boxes.txt", "0 0.5 0.5 0.2 0.1\n1 0.3 0.3 0.1 0.1\n"),
        ("settings.json", '{"type": ["a"], "shapes": 3}'),
        ("app.ts", "export const a = 1;"),
    ],
)
def test_unrelated_files_raise_unrelated_file_error(name, text):
    with pytest.raises(UnrelatedFileError):
        read_records(text, name)


def test_malformed_json_is_not_classified_as_unrelated():
    for text in ['{"type": "Polygon", "coordinates": [[[0, 0], [1', '{"type": "Polygon"}']:
        with pytest.raises(InvalidInput) as exception_info:
            read_records(text, "a.json")
        assert not isinstance(exception_info.value, UnrelatedFileError)


@needs_data
def test_public_files_agree_across_formats():
    def load_records(name):
        return read_content((DATA_DIRECTORY / name).read_bytes(), name).records

    table = load_records("outline_files/csv/data_outline_mosquito_wings.csv")
    matrix = load_records("outline_files/nts/RohlfArchieWingOutlines.nts")
    assert len(table) == 126
    assert np.array_equal([record.outline for record in table], [record.outline * (1, -1) for record in matrix])
    tsv_series = [
        (record.series.tolist(), record.metadata) for record in load_records("ucr/ArrowHead/ArrowHead_TRAIN.tsv")
    ]
    for suffix in ("ts", "arff"):
        assert [
            (record.series.tolist(), record.metadata)
            for record in load_records(f"ucr/other_formats/ArrowHead_TRAIN.{suffix}")
        ] == tsv_series
    assert len(load_records("outline_files/tps/ktch/data_landmark_trilobite_cephala.tps")) == 1200
    assert len(load_records("outline_files/coco/panoptic_rle/panoptic_coco_detection_format.json")) == 47


def format_tps(points, keyword="LM"):
    return f"{keyword}={len(points)}\n" + "".join(f"{x} {y}\n" for x, y in points)


@pytest.mark.parametrize("placeholder", [-1, -999])
def test_tps_missing_landmarks_are_omitted_with_a_note(placeholder):
    points = 100 * ELLIPSE + 500
    result = read_records(format_tps(np.insert(points, [3, 17], placeholder, axis=0)), "a.tps")
    assert np.array_equal(result.records[0].outline, points * (1, -1))
    assert "missing landmarks" in result.notes[0]


def test_tps_centred_outline_retains_a_vertex_at_minus_one():
    points = [[-1, -1], [0, -2], [1, -1], [1, 1], [-1, 1]]
    result = read_records("LM=0\n" + format_tps(points, "POINTS"), "a.tps")
    assert len(result.records[0].outline) == 5 and not result.notes


def test_tps_in_windows_1252_with_a_scale_and_an_open_curve():
    text = "LM=0\nCURVES=1\n" + format_tps(ELLIPSE[:15], "POINTS") + "ID=Müller\nSCALE=0,025\n\x1a"
    result = read_records(text.encode("cp1252"), "a.tps")
    assert (result.records[0].name, result.records[0].pixel_size) == ("Müller", 0.025)
    assert "open curves" in result.notes[0] and "windows-1252, as in 'Müller'" in result.notes[1]


def create_feature(points, **properties):
    geometry = {"type": "Polygon", "coordinates": [np.vstack([points, points[:1]]).tolist()]}
    return {"type": "Feature", "properties": properties, "geometry": geometry}


@pytest.mark.parametrize("properties", [{"objectType": "cell"}, {"object_type": "annotation"}])
def test_qupath_features_have_y_down(properties):
    features = [create_feature(L_DOWN, **properties)] * 2
    for document in (features, {"type": "FeatureCollection", "features": features}):
        result = read_records(document, "q.geojson")
        assert get_outlines(result) == {"q#1": L_DOWN, "q#2": L_DOWN} and not result.notes


@pytest.mark.parametrize(("longitude", "latitude"), [(20, 60), (-70, -45), (180, 10), (0, 89)])
def test_geographic_circle_is_projected_to_a_circle(longitude, latitude):
    radius, phi = np.radians(2), np.radians(latitude)
    bearings = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    latitudes = np.arcsin(np.sin(phi) * np.cos(radius) + np.cos(phi) * np.sin(radius) * np.cos(bearings))
    offsets = np.arctan2(
        np.sin(bearings) * np.sin(radius) * np.cos(phi), np.cos(radius) - np.sin(phi) * np.sin(latitudes)
    )
    points = np.column_stack([(longitude + np.degrees(offsets) + 180) % 360 - 180, np.degrees(latitudes)])
    result = read_records(create_feature(points), "lake.geojson")
    outline = result.records[0].outline
    centre = (outline.min(axis=0) + outline.max(axis=0)) / 2
    assert np.hypot(*(outline - centre).T) == pytest.approx(2, rel=1e-3)
    assert outline[0, 1] == outline[:, 1].min()  # North is up.
    assert "longitude and latitude" in result.notes[0]


def test_projection_retains_handedness():
    outline = read_records(create_feature(np.array(L_UP) / 100), "l.geojson").records[0].outline
    assert outline == pytest.approx(np.array(L_DOWN) / 100, abs=1e-6)


def test_geojson_with_a_projected_crs_or_large_coordinates_is_planar():
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::27700"}}
    result = read_records(create_feature(L_UP) | {"crs": crs}, "a.json")
    assert get_outlines(result) == {"a": L_DOWN} and not result.notes
    feature = create_feature(np.array(L_UP) * 100)
    assert "y was read as up" in read_records(feature, "a.json").notes[0]
    assert get_outlines(read_records(feature, "a.json", "down")) == {"a": (np.array(L_UP) * 100).tolist()}


@pytest.mark.parametrize(("content", "name"), [(L_TEXT, "a.txt"), (encode_npy(L_UP), "a.npy")], ids=["text", "npy"])
def test_unstated_y_direction_has_a_note_unless_y_axis_is_given(content, name):
    for y_axis, expected in [(None, L_UP), ("down", L_UP), ("up", L_DOWN)]:
        result = read_records(content, name, y_axis)
        assert get_outlines(result) == {"a": expected}
        assert len(result.notes) == (y_axis is None)


def test_y_axis_does_not_override_a_stated_direction():
    assert get_outlines(read_records("x y_up\n" + L_TEXT, "a.txt", "down")) == {"a": L_DOWN}


def test_cvat_mask_with_iscrowd_is_one_object():
    segmentation = {"counts": [5, 2, 2, 2, 5], "size": [4, 4]}
    [record] = read_records([{"segmentation": segmentation, "iscrowd": 1, "attributes": {}}], "a.json").records
    assert [*record.outline.min(axis=0), *record.outline.max(axis=0)] == [1, 1, 3, 3]


def test_labelme_rectangles_circles_and_masks_are_read():
    Image.fromarray(np.array([[0, 0, 0, 0], [0, 1, 1, 1], [0, 1, 1, 1]], np.uint8)).save(stream := io.BytesIO(), "PNG")
    shapes = [
        {"shape_type": "rectangle", "points": [[9, 8], [1, 2]]},
        {"shape_type": "circle", "points": [[10, 20], [13, 24]]},
        {"shape_type": "mask", "points": [[10, 20], [13, 22]], "mask": base64.b64encode(stream.getvalue()).decode()},
    ]
    outlines = [record.outline for record in read_records({"shapes": shapes}, "a.json").records]
    boxes = [[*outline.min(axis=0), *outline.max(axis=0)] for outline in outlines]
    assert np.allclose(boxes, [[1, 2, 9, 8], [5, 15, 15, 25], [11, 21, 14, 23]])


ARFF_VALUES = "".join(f"@ATTRIBUTE 'r {index}' {name}\n" for index, name in enumerate(["integer", "REAL"] * 2))


@pytest.mark.parametrize(
    ("header", "row", "metadata"),
    [
        (ARFF_VALUES, "5,0,7,8", {}),
        ("@attribute kind {1,2}\n" + ARFF_VALUES, "2, 5, 0, 7, 8 % a comment", {"label": 2}),
        (ARFF_VALUES + "@attribute target numeric\n", "5\t0\t7\t8\t3", {"label": 3}),
        (ARFF_VALUES + "@attribute class {oak,elm}\n", "{0 5, 2 7, 3 8}", {"label": "oak"}),
        (ARFF_VALUES + "@attribute class {oak,'a, b'}\n", "{0 5, 2 7, 3 8, 4 'a, b'}, {2}", {"label": "a, b"}),
        (
            "@attribute id numeric\n@attribute site string\n" + ARFF_VALUES,
            "9,'L\\'Aquila',5,0,7,8",
            {"id": "9", "site": "L'Aquila"},
        ),
        (f"@attribute r relational\n{ARFF_VALUES}@end r\n@attribute c {{a}}\n", "'5,0,7,8',a", {"label": "a"}),
    ],
)
def test_arff_attributes_determine_series_and_metadata(header, row, metadata):
    [record] = read_records(f"@relation r\n{header}@data\n{row}\n", "a.arff").records
    assert (record.series.tolist(), record.metadata) == ([5, 0, 7, 8], metadata)


@pytest.mark.parametrize(
    ("row", "cause"), [("1,2,3", "declares 4 attributes, got 3"), ("{4 1}", "index below 4"), (", %", "got 0")]
)
def test_malformed_arff_row_names_the_line(row, cause):
    with pytest.raises(InvalidInput, match=f"line 6: .*{cause}"):
        read_records(f"{ARFF_VALUES}@data\n{row}", "a.arff")
