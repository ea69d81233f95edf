import numpy as np
import pytest
from PIL import Image, ImageDraw

import shapedex
from shapedex_server.segmentation.completion import complete_figures
from shapedex_server.segmentation.figures import Figure
from shapedex_server.segmentation.model_page import ModelPage
from support.cluttered_images import BOXES, draw_scene
from support.prompt_suite import BODY, compute_iou, draw_ellipses

pytestmark = pytest.mark.usefixtures("segmentation_models")

PAPER = 236, 231, 214


def draw_moth(image, x, y, wing_colour):
    """Draw a moth centred at `x, y` on `image`, and return the area of its silhouette."""
    mask, texture = Image.new("1", image.size), Image.new("RGB", image.size, wing_colour)
    silhouette, markings = ImageDraw.Draw(mask), ImageDraw.Draw(texture)
    for side in -1, 1:
        wing = np.array([(0, -18), (105, -62), (100, -15), (70, 8), (80, 35), (45, 62), (0, 25)]) * (side, 1) + (x, y)
        silhouette.polygon(wing.ravel().tolist(), 1)
        for tip in wing[1:-1].tolist():
            markings.line((x, y, *tip), tuple(level - 14 for level in wing_colour))
        markings.circle((x + side * 80, y - 35), 7, (50, 40, 35))
    for draw, colour in (silhouette, 1), (markings, (50, 40, 35)):
        draw.ellipse((x - 12, y - 35, x + 12, y + 45), colour)
    image.paste(texture, mask=mask)
    return np.count_nonzero(mask)


def test_subject_of_a_cluttered_photograph_is_traced_in_adds_and_queries(db, tmp_path):
    field = db.create_collection("field")
    field.add(path := draw_scene(tmp_path, 1), "one")
    [shape] = field.shapes()
    assert compute_iou(shape, BOXES[1]) > 0.9 and shape.confidence > 0.5 and shape.segmentation_method == "model"
    assert field.search(path)[0].distance < 1e-3


def test_subject_of_a_scene_is_low_confidence_by_default(store_path, tmp_path):
    with shapedex.connect(store_path) as db:
        (field := db.create_collection("field")).add(draw_scene(tmp_path, 2))
        [shape] = field.shapes("segmentation_method = 'model'")
        assert compute_iou(shape, BOXES[2]) > 0.9 and shape.review_reason == "part of a scene"
        assert not field.shapes("confidence >= 0.5")


def test_low_contrast_wings_are_completed_and_confident_figures_are_unchanged(store_path, tmp_path, monkeypatch):
    plate = Image.new("RGB", (560, 400), PAPER)
    colours = {(140, 100): (150, 90, 40), (420, 100): (230, 228, 216), (140, 300): (90, 110, 150)}
    [area] = {draw_moth(plate, *centre, colour) for centre, colour in colours.items()}
    noise = np.random.default_rng(0).normal(0, 3, (400, 560, 1))
    Image.fromarray((plate + noise).clip(0, 255).astype(np.uint8)).save(path := tmp_path / "plate.png")
    with shapedex.connect(store_path) as db:
        with monkeypatch.context() as patch:
            patch.setenv("SHAPEDEX_MODEL_FALLBACK", "off")
            (plates := db.create_collection("plates")).add(path)
            assert plates.add(path).skipped == 1
        first_outline = plates.shapes()[0].outline
        assert sum(shape.area for shape in plates.shapes()) < 2.7 * area
        assert [plates.add(path).skipped for _ in range(2)] == [0, 1]  # With the models, it is traced again once.
        after = plates.shapes()
        assert [shape.segmentation_method for shape in after] == ["threshold", "model", "threshold"]
        assert after[1].area == pytest.approx(area, rel=0.15)
        assert np.array_equal(after[0].outline, first_outline)


def test_touching_specimens_are_not_merged():
    circle = 40 * np.exp(1j * np.linspace(0, 2 * np.pi, 100, endpoint=False)).view(float).reshape(-1, 2)
    image, figures = Image.new("RGB", (560, 400), PAPER), []
    for centre, confidence in ((200, 150), 0.9), ((281, 150), 0.3), ((420, 300), 0.9):
        ImageDraw.Draw(image).circle(centre, 41, (170, 120, 50))
        figures.append(Figure(circle + centre, 0, False, confidence, "faint edge" if confidence < 0.5 else None))
    completed = complete_figures(ModelPage(np.asarray(image), None, 576), figures)
    assert [np.ptp(figure.outline[:, 0]) for figure in completed] == pytest.approx([80] * 3, abs=6)


def test_missing_model_is_reported_for_uncertain_pages_only_and_loses_nothing(db, tmp_path, monkeypatch):
    field, scene, easy_path = db.create_collection("field"), draw_scene(tmp_path, 0), tmp_path / "easy.jpg"
    draw_ellipses("RGB", PAPER, {BODY: (120, 70, 30), (150, 170, 200, 220): "black"}).save(easy_path)
    with monkeypatch.context() as patch:
        patch.setenv("SHAPEDEX_DINOV2_MODEL", str(tmp_path))
        [failure] = field.add([easy_path, scene], "one").failed
        assert "facebook/dinov2-small" in failure.reason and "SHAPEDEX_DINOV2_MODEL" in failure.reason
        assert "thresholded outlines were stored" in failure.reason
        assert len(field.images()) == 2 and field.search(easy_path)
        with pytest.raises(shapedex.Unavailable, match="SHAPEDEX_MODEL_FALLBACK=off"):
            field.search(scene)
    assert field.add([easy_path, scene], "one").skipped == 1
    assert compute_iou(field.shapes()[-1], BOXES[0]) > 0.9
