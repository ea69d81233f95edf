"""For any bytes, a reader returns valid content or raises a shapedex error."""

import base64
import io
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shapedex.export import write_shapes
from shapedex.ingest.metadata import read_table
from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_server.readers.content import Pages
from shapedex_server.readers.read import read_content, read_mask
from support.exports import ExportedShape, make_batches
from support.fuzzing import fuzz

RING = [[0, 0], [4, 0.5], [3, 3], [0, 0]]
DOCUMENTS = {
    "geojson": {
        "type": "FeatureCollection",
        "features": [{"id": 1, "properties": {"a": 1}, "geometry": {"type": "MultiPolygon", "coordinates": [[RING]]}}],
    },
    "coco": {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "b"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "segmentation": [[0, 0, 4, 0, 3, 3]]},
            {"image_id": 1, "segmentation": {"counts": "1:1", "size": [3, 4]}},
            {"image_id": 1, "segmentation": {"counts": [1, 10, 1], "size": [3, 4]}},
        ],
    },
    "labelme": {
        "shapes": [
            {"label": "a", "points": RING, "shape_type": "polygon", "flags": {"b": True}},
            {"points": RING[:2], "shape_type": "circle"},
            {"points": RING[:2], "shape_type": "mask", "mask": base64.b64encode(b"P1 2 2 0 0 0 1").decode()},
        ]
    },
}
TEXTS = {
    "a.tps": "LM=1\n1 2\nCURVES=1\nPOINTS=3\n0 0\n4 0,5\n3 3\nIMAGE=a.jpg\nID=a\nSCALE=0.5\n",
    "a.nts": "1 1B 48 1 -9\na " + " ".join(f"{i} {i * i}" for i in range(24)),
    "bare.txt": "0 0\n4 0.5\n3 3\n",
    "three.txt": "a 0 0\na 4 0.5\na 3 3\n",
    "long.csv": "name;point;x;y\na;1;0;0\na;2;4;0,5\na;3;3;3\n",
    "wide.csv": "name,n,x1,y1,x2,y2,x3,y3,x4,y4\na,1,0,0,4,0.5,3,3,0,2\n",
    "ucr.tsv": "1\t.1\t.2\t.3\t.4\t.5\t.6\t.7\t.8\n" * 2,
    "a.ts": "@classLabel true 1\n@data\n1,2,3:1\n",
    "a.arff": "@attribute a real\n" * 3 + "@attribute c {1,'b c'}\n@data\n1,2,3,1\n{0 1, 1 2, 3 'b c'}, {2}\n",
    **{f"{name}.json": json.dumps(document) for name, document in DOCUMENTS.items()},
}
IMAGE_FORMATS = {f"a.{format}": format for format in ("png", "jpeg", "tiff", "gif", "bmp", "webp", "ppm", "pdf")}
EXPORTS = ["out.csv", "out.tps", "out.geojson", "out.parquet"]
TOKENS = [
    *"\n\r\t,;|\"'=#:-.01e\x00\x1fxy/\\²٣ \ufeff",
    *("id", "name", "value", "LM=", "POINTS=", "NaN", "inf", "1e999", "1,234"),
    *("9" * 30, "9" * 5000, "\\ud800", "[" * 2000),
]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    files = {name: text.encode() for name, text in TEXTS.items()}
    for name, format in IMAGE_FORMATS.items():
        Image.linear_gradient("L").resize((9, 7)).save(stream := io.BytesIO(), format)
        files[name] = stream.getvalue()
    np.save(stream := io.BytesIO(), RING)
    files["a.npy"] = stream.getvalue()
    tifffile.imwrite(stream := io.BytesIO(), np.eye(3))
    files["doubles.tif"] = stream.getvalue()
    files["a.svg"] = b'<svg viewBox="0 0 900 9"><path d="M0 0h9v9z"/></svg>'
    directory = tmp_path_factory.mktemp("samples")
    shape = ExportedShape(1, "a", None, None, 1, {"b": 2}, np.array(RING), np.zeros(8, "f4"), 1.0, "mean", "ab", 0)
    for name in EXPORTS:
        write_shapes(directory / name, make_batches([shape]))
        files[name] = (directory / name).read_bytes()
    return files


@st.composite
def mutate_bytes(draw, content):
    """Random bytes rarely form a valid header, so most examples are a valid file with a few mutations."""
    if draw(st.integers(0, 9)) == 9:
        return draw(st.binary(max_size=200))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(content)))
        token = draw(st.sampled_from(TOKENS).map(str.encode) | st.binary(max_size=2))
        content = content[:start] + token + content[start + draw(st.sampled_from([0, len(token), 1, 5, 10_000])) :]
    return content


def assert_valid_or_rejected(content, name):
    with suppress(InvalidInput, LimitExceeded):
        result = read_content(content, name)
        if isinstance(result, Pages):
            assert all(raster.pixels.dtype == np.uint8 and raster.pixels.size for raster in result)
            assert read_mask(content).ndim == 2
            return
        for record in result.records:
            values = record.series if record.outline is None else record.outline
            assert (record.outline is None) != (record.series is None)
            assert values.shape[1:] == (() if record.outline is None else (2,))
            assert len(values) >= 3 and np.isfinite(values).all()
            json.dumps(
                [record.name, record.metadata, result.dropped, result.notes], allow_nan=False, ensure_ascii=False
            ).encode()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*TEXTS, *IMAGE_FORMATS, *EXPORTS, "a.npy", "a.svg", "doubles.tif"])
@fuzz
@given(data=st.data())
def test_mutated_files_are_read_or_rejected(samples, name, data):
    assert read_content(samples[name], name)
    assert_valid_or_rejected(data.draw(mutate_bytes(samples[name])), name)


JSON_VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 2.5, 10**30, float("nan"), "", "a", "\ud800", "Polygon"]),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.sampled_from(["type", "name"]), values),
    max_leaves=4,
)


def replace_one_value(value, data):
    if not isinstance(value, dict | list) or data.draw(st.integers(0, 5)) == 5:
        return data.draw(JSON_VALUES)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    mutated = value.copy()
    mutated[key] = replace_one_value(value[key], data)
    return mutated


@pytest.mark.parametrize("name", DOCUMENTS)
@fuzz
@given(data=st.data())
def test_json_values_of_the_wrong_type_are_read_or_rejected(name, data):
    assert_valid_or_rejected(json.dumps(replace_one_value(DOCUMENTS[name], data)).encode(), "a.json")


@pytest.mark.filterwarnings("ignore::UserWarning")
@fuzz
@given(content=mutate_bytes(b"Title\nfile,folder,n,code\na.jpg,x,1.5,007\nC:\\b.jpg,y,2,\n"))
def test_mutated_metadata_tables_are_read_or_rejected(tmp_path, content):
    (tmp_path / "m.csv").write_bytes(content)
    with suppress(InvalidInput):
        table = read_table(tmp_path / "m.csv")
        json.dumps([table.find_file_row(Path("x/a.jpg")), table.get_rows_by_key()], allow_nan=False)
