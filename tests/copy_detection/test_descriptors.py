import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

from shapedex_server.copy_detection.descriptors import DESCRIPTOR_BYTES, DESCRIPTOR_DTYPE, compute_raster_descriptor
from shapedex_server.copy_detection.grayscale import blur_image, convert_to_grayscale, resize_image
from shapedex_server.copy_detection.keypoints import compute_keys, detect_keypoints
from shapedex_server.readers.raster import Raster
from support.synthetic_images import compute_image_descriptor, draw_scene


@pytest.mark.parametrize("shape", [(48, 64), (7, 301), (400, 90)])
def test_resizing_agrees_with_pillow(shape):
    image = draw_scene(1).convert("L")
    expected = np.asarray(image.resize(shape[::-1], Image.Resampling.BILINEAR)).astype(int)
    assert np.abs(resize_image(np.asarray(image), *shape) - expected).max() <= 1


@pytest.mark.parametrize("sigma", [0.6, 1.7, 9.0])
def test_blur_agrees_with_scipy(sigma):
    image = np.random.default_rng(0).random((17, 40), "f4")
    expected = ndimage.gaussian_filter(image, sigma, mode="nearest", radius=int(np.ceil(2.5 * sigma)))
    np.testing.assert_allclose(blur_image(image, sigma), expected, atol=1e-5)


def test_luma_agrees_with_pillow():
    expected = np.asarray(draw_scene(2).convert("L")).astype(int)
    assert np.abs(convert_to_grayscale(Raster(np.asarray(draw_scene(2)))) - expected).max() <= 1


@pytest.mark.parametrize(("foreground", "background"), [(0, 255), (255, 0)])
def test_transparency_contrasts_with_the_foreground(foreground, background):
    alpha = np.zeros((40, 40), "u1")
    alpha[10:30, 5:20] = 255
    image = convert_to_grayscale(Raster(np.full((40, 40), foreground, "u1"), alpha))
    assert (image == np.where(alpha, foreground, background)).all()


def test_a_keypoint_has_the_position_and_scale_of_its_blob():
    y, x = np.mgrid[:48, :64]
    keypoints, _ = detect_keypoints((200 * np.exp(-((x - 40.3) ** 2 + (y - 20.6) ** 2) / (2 * 3.0**2))).astype("u1"))
    np.testing.assert_allclose(keypoints[1], [40.3, 20.6, 3.0], atol=0.2)


@pytest.mark.parametrize("transform", [np.fliplr, np.rot90])
def test_keys_are_invariant_to_rotation_and_reflection(transform):
    image = np.asarray(draw_scene(3, 64, 48).convert("L"))
    before, after = (compute_keys(detect_keypoints(pixels)[1][:10]) for pixels in (image, transform(image).copy()))
    np.testing.assert_allclose(before, after, atol=0.03)
    assert np.linalg.norm(before - before[::-1], axis=1).min() > 0.2


@pytest.mark.parametrize("shape", [(1, 1), (1, 9000), (9000, 2, 3), (3, 3, 3), (1500, 1100, 3)])
def test_descriptor_size_is_independent_of_image_size(shape):
    rng = np.random.default_rng(0)
    for alpha in (None, rng.integers(256, size=shape[:2], dtype="u1")):
        descriptor = compute_raster_descriptor(Raster(rng.integers(256, size=shape, dtype="u1"), alpha))
        assert (descriptor.signature.shape, len(descriptor.view)) == ((50,), DESCRIPTOR_BYTES)


def test_small_content_on_a_large_background_retains_its_resolution():
    thumbnails = []
    for side in (300, 3000):
        page = Image.new("L", (side, side))
        page.paste(draw_scene(4, 60, 60), (120, 150))
        thumbnails.append(np.frombuffer(compute_image_descriptor(page).view, DESCRIPTOR_DTYPE)["thumbnail"].astype(int))
    assert np.abs(thumbnails[0] - thumbnails[1]).max() <= 1


def test_blank_pages_are_flagged_and_low_contrast_images_are_not():
    noise = np.random.default_rng(0).normal(0, 3, (600, 450))
    page_with_dot = Image.new("L", (450, 600), 250)
    ImageDraw.Draw(page_with_dot).rectangle((200, 200, 201, 201), fill=60)
    gradient = (np.linspace(215, 240, 450) + noise).astype("u1")
    assert all(compute_image_descriptor(page).blank for page in (Image.new("L", (90, 90)), page_with_dot, gradient))
    assert not compute_image_descriptor(draw_scene(5).point(lambda value: value // 4)).blank
