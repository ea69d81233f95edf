"""Checks of point and box prompts that both GrabCut and SAM must pass."""

import numpy as np
from PIL import Image, ImageDraw

SIZE = 600, 400
BODY, WING, OTHER = (100, 140, 260, 260), (220, 100, 340, 220), (420, 220, 540, 360)


def draw_ellipses(mode, background, colours_by_box):
    image = Image.new(mode, SIZE, background)
    for box, colour in colours_by_box.items():
        ImageDraw.Draw(image).ellipse(box, colour)
    return image


def draw_mask(*boxes):
    return np.array(draw_ellipses("1", 0, dict.fromkeys(boxes, 1)))


def compute_iou(shape, *boxes):
    image = Image.new("1", SIZE)
    ImageDraw.Draw(image).polygon(shape.outline.ravel().tolist(), 1)
    actual, expected = np.array(image), draw_mask(*boxes)
    return (actual & expected).sum() / (actual | expected).sum()


def add_plate(db, path):
    """Store a plate with a figure whose outline lacks its wing, and another figure that was not traced."""
    draw_ellipses("RGB", (240, 236, 225), {WING: (200, 150, 70), BODY: (120, 70, 30), OTHER: (40, 90, 60)}).save(path)
    collection = db.create_collection("plates")
    collection.add(path, "one")
    return collection, collection.update_outline(collection.shapes()[0], mask=draw_mask(BODY))


def check_prompts(db, path):
    collection, shape = add_plate(db, path)
    corrected = collection.update_outline(shape, positive_points=[(160, 200), (300, 150)])
    assert corrected.id == shape.id and compute_iou(corrected, BODY, WING) > 0.93
    corrected = collection.update_outline(shape.id, positive_points=[(160, 200)], negative_points=[(300, 150)])
    assert compute_iou(corrected, BODY) > 0.93
    assert compute_iou(collection.add_shape(path, box=(405, 205, 150, 170)), OTHER) > 0.95
    added = collection.add_shape(collection.images()[0], positive_points=[(480, 290)])
    assert compute_iou(added, OTHER) > 0.95 and added.confidence == 1
    return collection
