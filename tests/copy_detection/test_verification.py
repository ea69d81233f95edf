"""The comparison of colour thumbnails, and the transform between two stored images."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from shapedex_server.copy_detection.verification import estimate_image_transforms, verify_copy
from support.synthetic_images import draw_scene, draw_specimen_card, store_image

BICUBIC = Image.Resampling.BICUBIC


def recompress_image(image, quality=30):
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


def add_caption(image):
    ImageDraw.Draw(image := image.copy()).text((100, 300), "Copyright reserved", fill="red", font_size=50)
    return image


def add_specimen(image):
    ImageDraw.Draw(image := image.copy()).ellipse((560, 200, 640, 260), fill=(60, 60, 60))
    return image


def draw_grid(jitter):
    """Return a plate of 3 × 2 ellipses, whose axes vary by up to `jitter` pixels."""
    image, rng = Image.new("L", (600, 400), 255), np.random.default_rng(0)
    for centre in np.mgrid[99.5:600:200, 99.5:400:200].reshape(2, -1).T:
        radii = np.array([60.5, 40.5]) + rng.integers(-jitter, jitter + 1, 2)
        ImageDraw.Draw(image).ellipse((*(centre - radii), *(centre + radii)), fill=40)
    return image


EDITS = {
    "recompressed": lambda image: recompress_image(ImageOps.scale(image, 0.4)),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(3)),
    "grayscale": lambda image: image.convert("L"),
    "saturated": lambda image: ImageEnhance.Color(image).enhance(1.5),
    "white balance": lambda image: Image.fromarray((np.asarray(image) * (1, 0.92, 0.8)).astype("u1")),
    "tone-mapped": lambda image: image.point(lambda value: 1.3 * 255 * (value / 255) ** 1.5),
    "rotated": lambda image: ImageOps.mirror(image).rotate(20, BICUBIC, fillcolor="yellow"),
    "bordered": lambda image: ImageOps.expand(image.crop((60, 0, 800, 540)), 50, "black"),
    "captioned": add_caption,
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_is_verified_and_does_not_hide_another_number(edit):
    card = store_image(draw_specimen_card("123"))
    edited = store_image(edit(draw_specimen_card("123", seed=1)))
    assert verify_copy(card, edited)
    assert verify_copy(edited, card)
    assert not verify_copy(store_image(draw_specimen_card("476")), edited)


@pytest.mark.parametrize(
    "other",
    [
        pytest.param(lambda: draw_specimen_card("128"), id="one digit"),
        pytest.param(lambda: draw_specimen_card("1234"), id="one more digit"),
        pytest.param(lambda: draw_specimen_card(colour=(190, 60, 60)), id="colour of equal luma"),
        pytest.param(lambda: draw_specimen_card(colour=(130, 95, 50)), id="dull colour"),
        pytest.param(lambda: add_specimen(draw_specimen_card()), id="one more specimen"),
    ],
)
def test_a_difference_in_content_is_rejected(other):
    card, other_card = store_image(draw_specimen_card(seed=1)), store_image(other())
    assert not verify_copy(card, other_card)
    assert not verify_copy(other_card, card)
    assert not estimate_image_transforms(card, other_card)


@pytest.mark.parametrize("draw_image", [lambda: draw_scene(0, 600, 400), lambda: draw_grid(12)], ids=["scene", "grid"])
@pytest.mark.parametrize(
    ("size", "inverse"),
    [
        pytest.param((900, 600), [[2 / 3, 0, 0], [0, 2 / 3, 0]], id="enlarged"),
        pytest.param((600, 400), [[-1, 0, 600], [0, 1, 0]], id="mirrored"),
        pytest.param((400, 600), [[0, -1, 600], [1, 0, 0]], id="rotated"),
        pytest.param((620, 420), [[1, 0.03, -15], [-0.03, 1, 0]], id="skewed"),
        pytest.param((560, 360), [[1, 0, 25], [0, 1, 30]], id="cropped"),
    ],
)
def test_the_transform_is_accurate_to_half_a_pixel(draw_image, size, inverse):
    image = draw_image()
    copy = image.transform(size, Image.Transform.AFFINE, np.ravel(inverse), BICUBIC, fillcolor="white")
    expected = np.linalg.inv([*inverse, [0, 0, 1]])
    points = np.array([[100, 500, 100], [100, 100, 300], [1, 1, 1]])
    [actual] = estimate_image_transforms(store_image(image), store_image(copy))
    np.testing.assert_allclose(actual @ points, expected @ points, atol=0.5)


def test_unrelated_and_blank_images_have_no_transform():
    images = [draw_scene(0), draw_scene(1), Image.new("L", (90, 60)), Image.new("L", (1, 1)), Image.new("L", (900, 2))]
    stored = [store_image(image) for image in images]
    assert not any(estimate_image_transforms(a, b) for a in stored for b in stored if a is not b)


def test_a_symmetric_image_has_several_transforms_unless_its_frame_was_only_scaled():
    grid = draw_grid(0)
    assert len(estimate_image_transforms(store_image(grid), store_image(grid.rotate(90, expand=True)))) == 4
    [transform] = estimate_image_transforms(store_image(grid), store_image(ImageOps.scale(grid, 0.8)))
    np.testing.assert_allclose(transform[:2, :2], np.eye(2) * 0.8, atol=0.005)
