"""Renders the demo's plates: rotated, scaled and mirrored specimens on a tinted background, with captions and dust.

A point is the complex number `x + iy`, with y down. A specimen's points have a modulus of up to about 1.
"""

import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

PLATE_NAMES = ("plate-1.jpg", "plate-2.jpg", "plate-3.jpg")

_BACKGROUND_COLOURS = ((243, 234, 212), (238, 232, 218), (245, 232, 216))
_LINE_COLOUR = (62, 50, 42)
_PLATE_SIZE, _COLUMN_COUNT = (1176, 1280), 3
_CELL_SIZE, _GRID_ORIGIN = 360 + 356j, 48 + 130j
_RADIUS_RANGE = (122, 156)  # pixels
_DEFORMATION_STD = 0.012  # The standard deviation of the random deformation, as a fraction of the radius.
_SUPERSAMPLING = 2
_SEED = 1


type Colour = tuple[int, int, int]


class Pattern(NamedTuple):
    """A polyline, or a filled polygon if `width` is 0. It is clipped to the outline of its specimen."""

    points: np.ndarray
    colour: Colour
    width: float = 0


class Specimen(NamedTuple):
    """An outline filled with a radial gradient from `centre_colour` to `edge_colour`, under its `patterns`."""

    outline: np.ndarray
    centre_colour: Colour
    edge_colour: Colour
    patterns: list[Pattern]


def render_plates() -> Iterator[tuple[str, bytes]]:
    """Yield the file name and the JPEG bytes of each plate. The output is deterministic."""
    rng = np.random.default_rng(_SEED)
    plates = zip(PLATE_NAMES, _BACKGROUND_COLOURS, _assign_specimens(rng), strict=True)
    for number, (name, background_colour, specimens) in enumerate(plates, 1):
        plate = _render_background(background_colour, rng)
        _draw_text(plate, _PLATE_SIZE[0] / 2 + 70j, f"SPECIMENS FROM NOWHERE, PLATE {number}", 30)
        for cell, (_, specimen) in enumerate(specimens):
            row, column = divmod(cell, _COLUMN_COUNT)
            centre = _GRID_ORIGIN + complex(_CELL_SIZE.real * (column + 0.5), _CELL_SIZE.imag * (row + 0.5))
            _draw_specimen(plate, _transform_randomly(specimen, rng), centre, rng.uniform(*_RADIUS_RANGE))
            _draw_text(plate, centre + 1j * (_RADIUS_RANGE[1] + 20), f"Fig. {cell + 1}", 18)
        buffer = io.BytesIO()
        plate.save(buffer, "JPEG", quality=90)
        yield name, buffer.getvalue()


def format_label_table() -> str:
    """Return a metadata table, as CSV, with the kind of each figure of `render_plates`."""
    plates = zip(PLATE_NAMES, _assign_specimens(np.random.default_rng(_SEED)), strict=True)
    return "name,kind\n" + "".join(
        f"{name} #{number},{kind}\n" for name, specimens in plates for number, (kind, _) in enumerate(specimens, 1)
    )


def _assign_specimens(rng: np.random.Generator) -> list[list[tuple[str, Specimen]]]:
    """Return each plate's `(kind, specimen)` pairs in reading order. The kind of an outlier is empty."""
    factories = {
        "moth": _make_moth,
        "maple": _make_maple,
        "oak": _make_oak,
        "arrowhead": _make_arrowhead,
        "fish": _make_fish,
    }
    specimens = [(kind, factory(variant)) for kind, factory in factories.items() for variant in range(5)]
    specimens += [("", _make_starfish()), ("", _make_scallop())]
    plate_indices = rng.permutation(len(specimens)).reshape(len(PLATE_NAMES), -1)
    return [[specimens[index] for index in indices] for indices in plate_indices]


def _render_background(tint: Colour, rng: np.random.Generator) -> Image.Image:
    shading = Image.fromarray(rng.normal(0, 2, (5, 6)).astype(np.float32)).resize(_PLATE_SIZE, Image.Resampling.BICUBIC)
    noise = np.asarray(shading) + rng.normal(0, 1.5, _PLATE_SIZE[::-1])
    background = Image.fromarray(np.clip(noise[..., None] + tint, 0, 255).astype(np.uint8))
    for x, y, radius in rng.uniform((0, 0, 0.6), (*_PLATE_SIZE, 2), (40, 3)).tolist():
        ImageDraw.Draw(background).circle((x, y), radius, fill=(128, 108, 86))
    return background


def _draw_text(plate: Image.Image, centre: complex, text: str, size: int) -> None:
    ImageDraw.Draw(plate).text(
        (centre.real, centre.imag), text, _LINE_COLOUR, ImageFont.load_default(size), anchor="mm"
    )


def _transform_randomly(specimen: Specimen, rng: np.random.Generator) -> Specimen:
    """Apply a random deformation, reflection and rotation, and scale `specimen` into the unit circle."""
    stretch, bend = rng.normal(0, _DEFORMATION_STD, (2, 2)) @ (1, 1j)
    is_mirrored, rotation = rng.random() < 0.5, np.exp(1j * rng.normal(0, 0.9))

    def transform_points(points: np.ndarray) -> np.ndarray:
        deformed = points + stretch * points.conj() + bend * points**2
        return rotation * (-deformed.conj() if is_mirrored else deformed)

    max_radius = np.abs(transform_points(specimen.outline)).max()
    patterns = [pattern._replace(points=transform_points(pattern.points) / max_radius) for pattern in specimen.patterns]
    return specimen._replace(outline=transform_points(specimen.outline) / max_radius, patterns=patterns)


def _draw_specimen(plate: Image.Image, specimen: Specimen, centre: complex, radius: float) -> None:
    half_size, scale = (round(radius) + 4) * _SUPERSAMPLING, radius * _SUPERSAMPLING

    def convert_to_pixels(points: np.ndarray) -> list[tuple[float, float]]:
        return [(half_size + scale * point.real, half_size + scale * point.imag) for point in points.tolist()]

    distances = np.hypot(*np.ogrid[-half_size:half_size, -half_size:half_size])
    radial_weight = np.minimum(distances / (0.9 * scale), 1)[..., None]
    layer = Image.fromarray(
        (radial_weight * specimen.edge_colour + (1 - radial_weight) * specimen.centre_colour).astype(np.uint8)
    )
    draw, mask = ImageDraw.Draw(layer), Image.new("L", layer.size)
    for points, colour, width in specimen.patterns:
        if width:
            draw.line(convert_to_pixels(points), colour, round(width * scale), joint="curve")
        else:
            draw.polygon(convert_to_pixels(points), colour)
    contour = convert_to_pixels(np.append(specimen.outline, specimen.outline[0]))
    draw.line(contour, _LINE_COLOUR, 4 * _SUPERSAMPLING, joint="curve")
    ImageDraw.Draw(mask).polygon(contour, 255)
    corner = centre - (1 + 1j) * half_size / _SUPERSAMPLING
    plate.paste(layer.reduce(_SUPERSAMPLING), (round(corner.real), round(corner.imag)), mask.reduce(_SUPERSAMPLING))


def _make_moth(variant: int) -> Specimen:
    palettes = [
        ((236, 190, 96), (168, 78, 34), (92, 44, 28)),
        ((150, 198, 214), (40, 84, 140), (24, 38, 76)),
        ((226, 176, 150), (140, 58, 72), (70, 30, 46)),
    ]
    centre_colour, edge_colour, band_colour = palettes[variant % len(palettes)]
    head = [-0.42j, 0.07 - 0.4j, 0.09 - 0.27j, 0.09 - 0.27j]
    forewing = [0.45 - 0.6j, 1 - 0.66j, 1 - 0.66j, 0.92 - 0.25j, 0.78 + 0.02j, 0.56 + 0.06j, 0.56 + 0.06j]
    hindwing = [0.74 + 0.24j, 0.62 + 0.56j, 0.32 + 0.66j, 0.12 + 0.36j, 0.12 + 0.36j, 0.07 + 0.52j, 0.56j]
    patterns = [
        Pattern(np.array([0.05 - 0.1j, _make_phasor(1.3, angle)]), edge_colour, 0.008) for angle in range(-36, 80, 11)
    ]
    patterns += [
        Pattern(_smooth_polygon([0.8 - 0.75j, 0.8 - 0.3j, 0.62 + 0.03j], is_closed=False), (250, 236, 200), 0.05)
    ]
    patterns += [
        Pattern(
            _smooth_polygon([0.5 + 0.08j, 0.62 + 0.3j, 0.48 + 0.5j, 0.2 + 0.52j], is_closed=False), band_colour, 0.05
        )
    ]
    patterns += [Pattern(np.array([0.05j, 0.6 + 0.06j]), band_colour, 0.016)]
    for centre, size in ((0.52 - 0.28j, 0.115), (0.35 + 0.27j, 0.085)):
        patterns += [
            Pattern(_make_ellipse(centre, size * fraction), colour)
            for fraction, colour in ((1, band_colour), (0.6, (250, 240, 214)))
        ]
        patterns += [Pattern(_make_ellipse(centre, size * 0.3), band_colour)]
    return Specimen(
        _make_symmetric_outline(head + forewing + hindwing),
        centre_colour,
        edge_colour,
        [*_add_reflections(patterns), Pattern(_make_ellipse(0.06j, 0.09, 6), band_colour)],
    )


def _make_maple(variant: int) -> Specimen:
    palettes = [((244, 176, 60), (190, 52, 30)), ((226, 200, 84), (196, 104, 26)), ((214, 92, 52), (128, 28, 38))]
    centre_colour, edge_colour = palettes[variant % len(palettes)]
    base, lobes = 0.3j, ((-90, 1.3), (-42, 1.12), (8, 0.86))
    edge: list[complex] = []
    for angle, radius in lobes:
        steps = ((-15, 0.76), (-9, 0.75), (0, 1), (0, 1), (9, 0.75), (15, 0.76), (15, 0.76), (25, 0.4))
        edge += [
            base + _make_phasor(radius * fraction, angle + angle_offset)
            for angle_offset, fraction in steps
            if angle + angle_offset >= -90
        ]
    veins = [
        vein for angle, radius in lobes for vein in _make_vein(base, base + _make_phasor(radius, angle), (110, 40, 24))
    ]
    return Specimen(
        _make_symmetric_outline([*edge, 0.3 + 0.62j, 0.05 + 0.46j, 0.46j]),
        centre_colour,
        edge_colour,
        _add_reflections(veins),
    )


def _make_oak(variant: int) -> Specimen:
    palettes = [((150, 180, 78), (52, 104, 50)), ((204, 176, 84), (124, 92, 40)), ((120, 168, 104), (34, 88, 66))]
    centre_colour, edge_colour = palettes[variant % len(palettes)]
    sides, veins = [], [Pattern(np.array([1j, -0.92j]), (226, 224, 160), 0.022)]
    for side, y_offset in ((1, 0.0), (-1, 0.13)):  # Alternating lobes make the outline asymmetric.
        edge = []
        for height, radius in ((-0.62, 0.42), (-0.26, 0.62), (0.14, 0.56), (0.52, 0.36)):
            tip = side * radius + 1j * (height + y_offset)
            edge += [0.42 * tip.real + 1j * (tip.imag - 0.04), tip - 0.16j, tip + 0.08j - side * 0.02]
            veins.append(Pattern(np.array([1j * (tip.imag + 0.3), 0.88 * tip - 0.04j]), (214, 216, 150), 0.011))
        sides.append([side * 0.16 - 0.96j, *edge, side * 0.08 + 0.86j])
    return Specimen(_smooth_polygon([-1.02j, *sides[0], 1j, 1j, *sides[1][::-1]]), centre_colour, edge_colour, veins)


def _make_arrowhead(variant: int) -> Specimen:
    palettes = [((176, 164, 150), (88, 80, 78)), ((206, 150, 108), (122, 68, 48)), ((128, 138, 150), (44, 50, 62))]
    centre_colour, edge_colour = palettes[variant % len(palettes)]
    corners = [0.56 + 0.6j, 0.2 + 0.42j, 0.26 + 0.9j]
    outline = _make_symmetric_outline([-1j, -1j, 0.36 - 0.35j, *np.repeat(corners, 3), 0.86j])
    rng, scars = np.random.default_rng(variant), []
    for height in np.linspace(-0.9, 0.9, 11):
        for side in (1, -1):
            blend = edge_colour + rng.uniform(0.1, 1.1) * np.subtract(centre_colour, edge_colour)
            colour = blend.clip(0, 255).astype(int).tolist()
            scar = _make_ellipse(side * rng.uniform(0.36, 0.44) + 1j * (height + rng.uniform(-0.04, 0.04)), 0.4, 0.34)
            scars += [Pattern(scar, tuple(colour)), Pattern(scar, edge_colour, 0.01)]
    return Specimen(outline, centre_colour, edge_colour, scars)


def _make_fish(variant: int) -> Specimen:
    palettes = [((176, 216, 200), (30, 104, 116)), ((244, 204, 128), (186, 92, 44))]
    centre_colour, edge_colour = palettes[variant % len(palettes)]
    back = [-1, -0.7 - 0.3j, *[-0.3 - 0.38j] * 2, *[0.05 - 0.66j] * 2, *[0.18 - 0.3j] * 2, 0.56 - 0.08j]
    tail = [*[0.98 - 0.44j] * 2, 0.78, *[0.94 + 0.36j] * 2]
    belly = [0.56 + 0.08j, *[0.3 + 0.22j] * 2, *[0.3 + 0.44j] * 2, 0.02 + 0.33j, -0.55 + 0.38j, -1]
    patterns = [
        Pattern(np.array([0.5, 0.5 + _make_phasor(0.8, angle)]), centre_colour, 0.01) for angle in range(-42, 43, 12)
    ]
    for x in np.arange(-0.42, 0.4, 0.11):
        rows = np.arange(-0.24, 0.25, 0.12) * (1 - max(x, 0) * 1.3)
        patterns += [
            Pattern(x + 1j * row + _make_phasor(0.065, np.arange(-70, 71, 20)), edge_colour, 0.009) for row in rows
        ]
    patterns += [Pattern(-0.88 + _make_phasor(0.36, np.arange(-50, 51, 10)), edge_colour, 0.02)]
    patterns += [
        Pattern(_make_ellipse(-0.72 - 0.07j, 0.065), (250, 246, 230)),
        Pattern(_make_ellipse(-0.72 - 0.07j, 0.038), (20, 24, 30)),
    ]
    return Specimen(_smooth_polygon(back + tail + belly), centre_colour, edge_colour, patterns)


def _make_starfish() -> Specimen:
    arms = range(0, 360, 72)
    edge = [
        _make_phasor(radius, arm + angle_offset)
        for arm in arms
        for angle_offset, radius in ((-3, 1), (3, 1), (36, 0.25))
    ]
    spots = [
        _make_ellipse(_make_phasor(radius, arm), 0.055 - 0.035 * radius)
        for arm in arms
        for radius in np.arange(0.15, 0.9, 0.12)
    ]
    return Specimen(
        _smooth_polygon(edge), (240, 150, 96), (176, 58, 50), [Pattern(spot, (252, 228, 190)) for spot in spots]
    )


def _make_scallop() -> Specimen:
    hinge, edge_colour = 0.75j, (150, 84, 104)
    fan = [hinge + _make_phasor(1.55 + 0.09 * (step % 2 == 0), -90 + 4.5 * step) for step in range(10)]
    ear = np.repeat([0.34 + 0.42j, 0.46 + 0.78j], 2)
    patterns = [Pattern(np.array([hinge, tip]), edge_colour, 0.016) for tip in fan[1::2]]
    patterns += [
        Pattern(hinge + _make_phasor(radius, np.arange(-90, 10, 5)), (252, 240, 226), 0.012)
        for radius in (0.5, 0.9, 1.25)
    ]
    return Specimen(
        _make_symmetric_outline([*fan, 1.02 - 0.2j, *ear, 0.78j]),
        (248, 216, 192),
        edge_colour,
        _add_reflections(patterns),
    )


def _make_phasor(radius: float, degrees: Any) -> Any:
    """Return the point or points with these polar coordinates."""
    return radius * np.exp(1j * np.radians(degrees))


def _make_ellipse(centre: complex, radius: float, aspect_ratio: float = 1) -> np.ndarray:
    circle = _make_phasor(radius, np.linspace(0, 360, 41))
    return centre + circle.real + 1j * aspect_ratio * circle.imag


def _make_vein(start: complex, end: complex, colour: Colour) -> list[Pattern]:
    branch_points = [
        (start + fraction * (end - start), (end - start) * 0.36 * (1 - fraction)) for fraction in (0.3, 0.48, 0.66)
    ]
    branches = [
        np.array([origin, origin + _make_phasor(1, angle_offset) * direction])
        for origin, direction in branch_points
        for angle_offset in (-36, 36)
    ]
    return [Pattern(np.array([start, end]), colour, 0.016), *(Pattern(branch, colour, 0.008) for branch in branches)]


def _add_reflections(patterns: list[Pattern]) -> list[Pattern]:
    return patterns + [pattern._replace(points=-pattern.points.conj()) for pattern in patterns]


def _make_symmetric_outline(right_half: Sequence[complex]) -> np.ndarray:
    return _smooth_polygon([*right_half, *-np.conj(right_half[::-1])])


def _smooth_polygon(corners: Sequence[complex], is_closed: bool = True) -> np.ndarray:
    """Smooth a polygon by Chaikin's corner cutting. A repeated vertex remains a sharp corner."""
    points = np.array(corners, complex)
    for _ in range(3):
        next_points = np.roll(points, -1)
        points = (
            np.column_stack([3 * points + next_points, points + 3 * next_points]).ravel()[: None if is_closed else -2]
            / 4
        )
    return points
