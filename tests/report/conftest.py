import numpy as np
import pytest
from PIL import Image, ImageDraw

# An outline with no rotational or mirror symmetry.
FLAG = np.array([(-60, -80), (70, -55), (-15, -10), (35, 25), (-25, 30), (-30, 85), (-62, 80)], float)
POSES = {"a": (0, False, 1), "b": (40, False, 1.3), "c": (-115, True, 0.8), "d": (160, True, 1.1)}


def draw_flag(path, degrees=0, mirrored=False, scale=1):
    """Rotate and mirror with Pillow, as a reference that is independent of the report's geometry."""
    image = Image.new("RGB", (600, 600), "white")
    draw = ImageDraw.Draw(image)
    draw.polygon([tuple(point) for point in 300 + 2 * FLAG], "black")
    draw.circle((240, 200), 24, "lime")
    if mirrored:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    image = image.rotate(degrees, Image.Resampling.BICUBIC, fillcolor="white")
    image.resize((round(301 * scale),) * 2, Image.Resampling.LANCZOS).save(path, "PNG")
    return path


@pytest.fixture
def flag():
    return FLAG


@pytest.fixture
def save_flag():
    return draw_flag


@pytest.fixture
def image_directory(tmp_path):
    """A directory with one figure in four poses."""
    (directory := tmp_path / "images").mkdir()
    for name, pose in POSES.items():
        draw_flag(directory / f"{name}.png", *pose)
    return directory


@pytest.fixture
def flags(db, image_directory):
    collection = db.create_collection("flags")
    assert collection.add(image_directory).added == len(POSES)
    return collection
