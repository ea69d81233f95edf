from contextlib import closing

import numpy as np
import pytest
from PIL import Image, ImageDraw

import shapedex
from shapedex_server.ingest import examples as examples_module
from shapedex_server.segmentation.model_page import ModelPage
from support.cluttered_images import BOXES, draw_scene
from support.loopback_cluster import LoopbackCluster, restrict_route_lookups
from support.prompt_suite import compute_iou, draw_mask

pytestmark = pytest.mark.usefixtures("segmentation_models")


def add_reference(db, path, mask):
    reference = db.create_collection("reference")
    reference.add(path, masks=mask)
    return reference


def draw_sheet(path, seed):
    """Save a plant with thin stems beside a label and a colour chart, and return the plant's boolean mask."""
    rng, mask, sheet = np.random.default_rng(seed), Image.new("1", (420, 600)), Image.new("RGB", (420, 600), "linen")
    plant, draw = ImageDraw.Draw(mask), ImageDraw.Draw(sheet)
    plant.line((203, 60, 203, 480), 1, 5)
    for row in range(6):
        x, y = 205 + (-1) ** row * rng.integers(90, 130), 70 + 58 * row
        plant.line((203, y + 60, x, y), 1, 4)
        plant.ellipse((x - 45, y - 22, x + 45, y + 22), 1)
    draw.rectangle((240, 490, 400, 580), "white", "black", 2)
    draw.multiline_text((250, 500), f"Herbarium {seed}\nSalix alba L.\nJune 1906", "black", font_size=18)
    for column in range(5):
        draw.rectangle((20 + 28 * column, 530, 48 + 28 * column, 570), tuple(rng.integers(0, 200, 3).tolist()))
    Image.composite(Image.new("RGB", sheet.size, (95, 85, 40)), sheet, mask).save(path)
    return np.array(mask)


def test_examples_trace_a_cluttered_scene_and_are_stored(open_database, tmp_path, monkeypatch):
    example, scene, query = (draw_scene(tmp_path, index) for index in range(3))
    with open_database() as db:
        reference, field = add_reference(db, example, draw_mask(BOXES[0])), db.create_collection("field")
        field.add(scene, "none")
        field.add(scene, "one", examples=reference.shapes())
        [shape] = field.shapes()
        assert compute_iou(shape, BOXES[1]) > 0.9 and shape.confidence > 0.5 and shape.segmentation_method == "examples"
        reference.add_outlines([shape.outline])
        for examples, message in ((reference.shapes(), "came from images"), ([999], "does not exist"), ([], "empty")):
            with pytest.raises(shapedex.Error, match=message):
                field.add(query, examples=examples)
        monkeypatch.delattr(examples_module, "read_pages_of_shapes")  # The same examples are not read again.
        assert field.add(scene, "one", examples=reference.shapes()[:1]).skipped == 1
        db.delete_collection("reference")
    with open_database() as db:
        monkeypatch.setenv("SHAPEDEX_MODEL_FALLBACK", "off")
        assert compute_iou(db.collection("field").trace(query), BOXES[2]) > 0.9


def test_later_batches_accept_examples_that_the_first_replaced(store_path, tmp_path):
    example, scene = (draw_scene(tmp_path, index) for index in range(2))
    with shapedex.connect(store_path) as db:
        field = add_reference(db, example, draw_mask(BOXES[0]))
        example_ids = [shape.id for shape in field.shapes()]
        for path in example, scene:  # Each call sends one batch, with the same ids.
            field.add(path, "one", examples=example_ids)
        first, second = field.shapes()
        assert first.id not in example_ids and compute_iou(second, BOXES[1]) > 0.9


def test_branched_examples_retain_stems_and_exclude_labels(store_path, tmp_path):
    example_mask, expected = (draw_sheet(tmp_path / f"{seed}.png", seed) for seed in range(2))
    with shapedex.connect(store_path) as db:
        reference, sheets = add_reference(db, tmp_path / "0.png", example_mask), db.create_collection("sheets")
        sheets.add(tmp_path / "1.png", examples=reference.shapes())
        [shape] = sheets.shapes()
        rows, columns = np.nonzero(expected)
        assert shape.box == pytest.approx((columns.min(), rows.min(), np.ptp(columns), np.ptp(rows)), abs=3)
        assert shape.area == pytest.approx(expected.sum(), rel=0.12) and shape.confidence > 0.5


def test_dask_workers_apply_the_fallback_and_examples(store_path, tmp_path, monkeypatch):
    monkeypatch.delattr(ModelPage, "refine_masks")  # Only a worker can run SAM now.
    example, scene = (draw_scene(tmp_path, index) for index in range(2))
    with (
        restrict_route_lookups(),
        closing(LoopbackCluster(1, {"SHAPEDEX_MODEL_FALLBACK": "off"})) as nodes,  # The server's setting applies.
        shapedex.connect(store_path, cluster=nodes.address) as db,
    ):
        reference, field = add_reference(db, example, draw_mask(BOXES[0])), db.create_collection("field")
        for method, examples in ("model", None), ("examples", reference.shapes()):
            field.add(scene, "one", examples=examples)
            [shape] = field.shapes()
            assert shape.segmentation_method == method and compute_iou(shape, BOXES[1]) > 0.9
