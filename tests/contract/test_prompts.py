"""Point and box prompts without the vision extra."""

import pytest
from PIL import Image

import shapedex
from shapedex_server.segmentation import prompts
from shapedex_server.service import prompts as service_prompts
from support.prompt_suite import OTHER, SIZE, add_plate, check_prompts, compute_iou

pytestmark = pytest.mark.shared_store


@pytest.fixture(autouse=True)
def disable_models(monkeypatch):
    monkeypatch.setattr(prompts, "is_vision_installed", lambda: False)


def test_prompts_correct_and_add_figures(db, tmp_path):
    check_prompts(db, tmp_path / "plate.png")


def test_the_thumbnail_is_used_only_if_the_file_has_changed(db, tmp_path, monkeypatch):
    collection, _ = add_plate(db, path := tmp_path / "plate.png")
    widths = []

    def record_width(image, prompt):
        widths.append(image.pixels.shape[1])
        return prompts.segment_prompt(image, prompt)

    monkeypatch.setattr(service_prompts, "segment_prompt", record_width)
    collection.add_shape(path, box=(405, 205, 150, 170))
    Image.new("RGB", SIZE, "white").save(path)
    assert compute_iou(collection.add_shape(path, box=(405, 205, 150, 170)), OTHER) > 0.9
    assert widths == [600, 200]


def test_invalid_prompts_change_nothing(db, tmp_path):
    collection, shape = add_plate(db, path := tmp_path / "plate.png")
    for options, message in [
        ({"positive_points": [(700, 10)]}, "600 × 400 pixels"),
        ({"positive_points": (10, 10)}, "list of .x, y. points"),
        ({"positive_points": []}, "needs `positive_points` or a `box`"),
        ({"negative_points": [(1, 1)] * 257}, "at most 256 points"),
        ({"box": (1, 2, 3)}, "`box` must be"),
        ({"box": (700, 0, 10, 10)}, "overlap its image"),
        ({"box": (0, 0, 9, 9), "outline": shape.outline}, "exactly one of"),
    ]:
        with pytest.raises(shapedex.Error, match=message):
            collection.update_outline(shape, **options)
    with pytest.raises(shapedex.InvalidInput, match="needs `positive_points`"):
        collection.add_shape(path, negative_points=[(1, 1)])
    assert (collection.shapes()[0].outline == shape.outline).all()
    collection.add_outlines([shape.outline])
    with pytest.raises(shapedex.InvalidInput, match="came from an image"):
        collection.update_outline(collection.shapes()[1], box=(0, 0, 9, 9))
