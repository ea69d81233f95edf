import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from shapedex_server.readers.raster import Raster
from shapedex_server.segmentation.scale_bar import find_scale_bars
from support.synthetic_shapes import FIGURES

LEFT, TOP, LENGTH = 300, 340, 160


def draw_solid_bar(draw, colour, thickness=8, left=LEFT, top=TOP):
    draw.rectangle((left, top, left + LENGTH - 1, top + thickness - 1), colour)


def draw_ticked_bar(draw, colour, tick_count=2):
    draw.rectangle((LEFT, TOP, LEFT + LENGTH, TOP + 2), colour)
    for x in np.linspace(LEFT, LEFT + LENGTH, tick_count):
        draw.rectangle((x - 1, TOP - 8, x + 1, TOP + 10), colour)


def draw_block_bar(draw, colour):
    draw_solid_bar(draw, colour, 14)
    for x in range(LEFT + 32, LEFT + LENGTH - 1, 64):
        draw.rectangle((x, TOP + 2, x + 31, TOP + 11), 255 - colour)


def draw_labelled_bar(draw, colour):
    draw.rectangle((LEFT - 15, TOP - 30, LEFT + LENGTH + 15, TOP + 18), 255 - colour)
    draw_solid_bar(draw, colour)


BAR_STYLES = {
    "solid": draw_solid_bar,
    "thin": lambda draw, colour: draw_solid_bar(draw, colour, 2),
    "thick": lambda draw, colour: draw_solid_bar(draw, colour, 24),
    "end ticks": draw_ticked_bar,
    "subdivided": lambda draw, colour: draw_ticked_bar(draw, colour, 6),
    "blocks": draw_block_bar,
    "on a label": draw_labelled_bar,
}


def measure_bars(draw_marks, colour=10, background=225, degrees=0, is_photograph=False):
    """Return the lengths of the bars in an image with a specimen, a caption and whatever `draw_marks` draws."""
    image = Image.new("L", (560, 440), background)
    draw = ImageDraw.Draw(image)
    draw.polygon((2 * FIGURES[0] + 170).ravel().tolist(), colour)
    draw_marks(draw, colour)
    draw.text((LEFT + 40, TOP - 30), "10 mm", colour, font_size=18)
    draw.text((40, 385), "Plate III — Illinois", colour, font_size=34)
    image = image.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor=background)
    if is_photograph:
        noise = np.random.default_rng(0).normal(0, 4, image.size[::-1]) + np.linspace(-12, 12, image.width)
        pixels = np.clip(np.asarray(image.filter(ImageFilter.GaussianBlur(0.7))) + noise, 0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=80)
        image = Image.open(buffer)
    return [bar.length for bar in find_scale_bars(Raster(np.asarray(image)))]


@pytest.mark.parametrize("style", BAR_STYLES)
@pytest.mark.parametrize(
    "conditions",
    [{}, {"colour": 250, "background": 40}, {"degrees": 1.5, "is_photograph": True}, {"degrees": 90}],
    ids=["uniform", "inverted", "photograph", "vertical"],
)
def test_bar_is_measured_within_half_a_percent(style, conditions):
    assert measure_bars(BAR_STYLES[style], **conditions) == [pytest.approx(LENGTH, rel=0.005)]


@pytest.mark.parametrize(
    "draw_marks",
    [
        lambda draw, colour: None,
        lambda draw, colour: draw.ellipse((LEFT, TOP, LEFT + LENGTH, TOP + 12), colour),
        lambda draw, colour: draw.polygon([(LEFT, TOP), (LEFT + LENGTH, TOP + 5), (LEFT, TOP + 12)], colour),
        lambda draw, colour: draw.line((20, 20, 540, 20), colour, 2),
        lambda draw, colour: draw.line((330, 60, 450, 150), colour, 1),
        lambda draw, colour: draw.rectangle((350, 60, 500, 140), outline=colour, width=2),
        lambda draw, colour: draw_solid_bar(draw, colour, left=480),
    ],
    ids=["text", "ellipse", "wedge", "rule", "leader line", "frame", "cropped bar"],
)
def test_other_marks_are_not_bars(draw_marks):
    assert measure_bars(draw_marks) == []


def test_two_bars_are_both_found():
    assert len(measure_bars(lambda draw, colour: [draw_solid_bar(draw, colour, top=top) for top in (40, TOP)])) == 2


def test_strokes_of_a_drawing_are_not_bars():
    pixels = np.full((200, 300), 255, np.uint8)
    pixels[60:120:6, 50:170] = 0
    assert [bar.box[1] for bar in find_scale_bars(Raster(pixels))] == [60, 114]  # The outermost are ambiguous.
    assert find_scale_bars(Raster(pixels), [np.array([(40, 50), (180, 50), (180, 130), (40, 130)])]) == []
