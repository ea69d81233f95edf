"""Stage 3 for photographs: convert the foreground to one solid region per specimen.

Gaps in drawn outlines are closed, cast shadows and thin appendages are removed, and touching specimens are separated.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from shapedex_server.segmentation.background import compute_quantile
from shapedex_server.segmentation.filters import (
    compute_depth,
    dilate_by_disc,
    dilate_image,
    erode_image,
    fill_holes,
    label_by_nearest,
    label_components,
    pad_mask,
    rasterize_polygon,
    select_components,
)
from shapedex_server.segmentation.foreground import EDGE_RADIUS, ContrastMaps

# A drawn outline may have gaps of twice this fraction of the image, or of 4 pixels.
_MAX_GAP_RADIUS = 0.003
# Gaps are breaks in one outline, not the space between figures, if closing them adds this fraction of the area.
_MIN_ENCLOSED_FRACTION = 0.2
# Antennae, stalks and leader lines are thinner than this fraction of their figure; slits, than the second fraction.
_THIN_FRACTION, _SLIT_FRACTION = 0.06, 0.1
# A part under this multiple of the thin radius, such as the club of an antenna, is removed with its thin structure,
# unless that is shorter than the second multiple, as the neck of an abdomen is.
_MAX_CLUB_RADIUS, _MAX_NECK_LENGTH = 2.5, 4
# A figure with more than this fraction of its area in thin structures consists of them, and retains them.
_MAX_THIN_AREA = 0.25
# Specimens touch over less than this fraction of their thickness; elliptical ones, over less than the second fraction.
_CONTACT_WIDTHS = (0.25, 0.65)
# Closing by a disc of half the specimens' thickness widens a contact by at least this factor.
_MIN_CUSP_WIDENING = 1.25
# A part is elliptical if its area is at least this fraction of that of the ellipse with its second moments.
_MIN_ELLIPTICITY = 0.975
# A part matches a specimen if the logarithms of their two axes and ellipticities differ by at most these values.
_SHAPE_TOLERANCES = (0.25, 0.25, 0.05)
# A region narrower than this many pixels has no part that is much thinner than itself.
_MIN_REGION_SIZE, _MIN_BOX_FILL = 10, 0.03
# The gradient at the edge of a stain is below this fraction of the page's highest contrast.
_MAX_STAIN_GRADIENT = 0.125
# The gradient between a specimen and its shadow exceeds this fraction of that at the shadow's outer edge.
_MIN_SHADOW_CONTACT_GRADIENT = 0.25

type Bounds = tuple[float, float, float, float]


@dataclass
class Region:
    """One connected region without holes."""

    box: tuple[slice, slice]
    mask: np.ndarray
    """Boolean mask of the image within `box`."""


def extract_specimens(foreground: np.ndarray, maps: ContrastMaps) -> tuple[np.ndarray, np.ndarray, list[Bounds]]:
    """Return the boolean masks of all specimens and of unseparated clusters, and the bounds of the stains.

    Args:
        foreground: The boolean mask of the pixels of figures.
        maps: The comparison of the image with its background.
    """
    specimens, clusters = close_gaps(foreground), np.zeros_like(foreground)
    regions, stains, thick_regions = find_regions(specimens, _MIN_REGION_SIZE), [], []
    max_size, max_contrast = max((region.mask.size for region in regions), default=0), int(maps.contrast.max())
    for region in regions:
        specimens[region.box] &= ~region.mask
        if _is_stain(region, maps, max_size, max_contrast):
            stains.append((region.box[1].start, region.box[0].start, region.box[1].stop, region.box[0].stop))
        elif (
            min(region.mask.shape) > _MIN_REGION_SIZE
            and np.count_nonzero(region.mask) > _MIN_BOX_FILL * region.mask.size
        ):
            remove_cast_shadow(region, maps)
            thick_regions.append(region)
        else:
            specimens[region.box] |= region.mask
    for region, is_cut, is_cluster in split_touching_specimens(thick_regions):
        clusters[region.box] |= region.mask & is_cluster
        for part in find_regions(region.mask) if is_cut else [Region(np.s_[:, :], region.mask)]:
            smooth_region(part)
            target = specimens[region.box][part.box]
            target |= part.mask & ~dilate_image(target)
    is_hole = dilate_image(erode_image(maps.is_background & erode_image(specimens, 2)))
    return specimens & ~is_hole, clusters, stains


def _is_stain(region: Region, maps: ContrastMaps, max_size: int, max_contrast: int) -> bool:
    """Return whether `region` is faint, and either small or grey with a weak edge, as print that shows through is."""
    contrast = maps.contrast[region.box] * region.mask
    high_count = np.count_nonzero(contrast > int(max(maps.high_threshold, max_contrast / 4)))
    if high_count > 0.05 * np.count_nonzero(contrast > int(maps.threshold)):
        return False
    edge_gradient = compute_quantile(maps.gradient[region.box][region.mask & ~erode_image(region.mask, 1, 0)], 0.5)
    is_grey = 2 * np.count_nonzero(maps.is_shaded[region.box] & region.mask) > np.count_nonzero(region.mask)
    return bool(is_grey or region.mask.size < 0.15 * max_size) and edge_gradient < _MAX_STAIN_GRADIENT * max_contrast


def close_gaps(foreground: np.ndarray) -> np.ndarray:
    """Fill the holes of a boolean mask, and the gaps that break an outline."""
    radius, solid = max(2, round(_MAX_GAP_RADIUS * max(foreground.shape))), fill_holes(foreground)
    dilated = fill_holes(dilate_image(solid, radius))
    closed = erode_image(dilated, radius, 0)
    for region in find_regions(dilated, _MIN_REGION_SIZE + 4 * radius):
        inside = closed[region.box] & region.mask
        if np.count_nonzero(inside & ~solid[region.box]) > _MIN_ENCLOSED_FRACTION * np.count_nonzero(inside):
            solid[region.box] |= inside
    return solid


def find_regions(mask: np.ndarray, min_length: float = 0) -> list[Region]:
    """Return the outermost connected components of a boolean mask, with their holes filled."""
    regions = []
    for contour in cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(contour)
        if max(width, height) > min_length:
            box = np.s_[y : y + height, x : x + width]
            regions.append(Region(box, rasterize_polygon(contour - (x, y), (height, width))))
    return regions


def remove_cast_shadow(region: Region, maps: ContrastMaps) -> None:
    """Remove a hard shadow from `region`: a wide, untextured area of shaded background beside a colored specimen."""
    mask, contrast, is_shaded = region.mask, maps.contrast[region.box], region.mask & maps.is_shaded[region.box]
    is_untextured = erode_image(is_shaded & (contrast == 0), max(2, min(mask.shape) // 64), 0)
    if not maps.has_color or np.count_nonzero(is_untextured) < 0.02 * np.count_nonzero(mask):
        return
    is_boundary = mask & ~erode_image(mask, EDGE_RADIUS, 0)
    shadow = select_components(erode_image(is_shaded), is_untextured & dilate_image(is_boundary, 2 * EDGE_RADIUS))
    outer_edge = is_boundary & dilate_image(shadow, EDGE_RADIUS + 1)
    specimen = mask & ~dilate_image(shadow) & ~outer_edge
    inner_edge, shadow_area, specimen_area = (
        specimen & ~erode_image(specimen) & ~is_boundary,
        shadow.sum(),
        specimen.sum(),
    )
    if not (specimen_area / 10 < shadow_area < specimen_area and inner_edge.any() and outer_edge.any()):
        return
    is_deep = contrast[outer_edge].mean() > maps.high_threshold / 2 and 7 * is_untextured.sum() > shadow_area
    # The specimen's own edge borders a shadow throughout, whereas a dark part of the specimen blends into the rest.
    gradient = dilate_image(maps.gradient[region.box], 2)
    min_gradient = max(maps.threshold, _MIN_SHADOW_CONTACT_GRADIENT * np.median(gradient[outer_edge]))
    is_distinct = np.quantile(gradient[inner_edge], 0.25) > min_gradient
    directions = np.sign((np.argwhere(shadow) - np.argwhere(specimen).mean(axis=0)) @ np.array([1, 1j]))
    # A specimen with a grey pattern has it on both sides, or has other grey parts.
    is_one_sided = abs(directions.mean()) > 0.42 and 5 * (specimen & is_shaded).sum() < specimen_area
    if is_deep and is_distinct and is_one_sided:
        region.mask = specimen


def smooth_region(region: Region) -> None:
    """Open, then close, `region` by discs in proportion to its thickness.

    Specimens that only a long thin structure joined are separated.
    """
    margin = int(_SLIT_FRACTION * min(region.mask.shape) / 2) + 3
    mask = pad_mask(region.mask, margin)
    depth = compute_depth(mask)
    max_depth = float(depth.max())
    radius = _THIN_FRACTION * max_depth + 0.5
    cores = depth > radius
    if has_lobes := label_components(cores)[1] > 2:
        thick_cores = select_components(cores, depth >= min(_MAX_CLUB_RADIUS * radius, max_depth))
        cores = select_components(cores, dilate_by_disc(thick_cores, _MAX_NECK_LENGTH * radius))
        has_lobes = label_components(thick_cores)[1] > 2
    opened = mask & dilate_by_disc(cores, np.sqrt(2) * radius)  # The factor restores right-angled corners.
    if has_lobes:  # A lobe or leaflet on a short neck remains attached.
        thin = mask & ~opened
        opened |= thin & ~select_components(thin, ~dilate_by_disc(opened, 1.5 * _MAX_NECK_LENGTH * radius))
    if np.count_nonzero(opened) >= (1 - _MAX_THIN_AREA) * np.count_nonzero(mask):
        slit_radius = _SLIT_FRACTION * max_depth + 0.5
        closed = ~dilate_by_disc(~dilate_by_disc(opened, slit_radius), slit_radius)
        region.mask = closed[margin:-margin, margin:-margin]


def split_touching_specimens(regions: list[Region]) -> Iterator[tuple[Region, bool, bool]]:
    """Cut each region whose parts all match isolated specimens. Yield `(region, is_cut, is_cluster)`.

    Shape alone cannot distinguish two touching seeds from one specimen with a waist, so a region without that evidence
    is not cut. It is a cluster if its parts are ellipses, two of similar area, or roughly match isolated specimens.
    """
    partitions = [_partition_region(region.mask) for region in regions]
    singles = [region.mask for region, partition in zip(regions, partitions, strict=True) if partition is None]
    single_shapes = np.reshape([_describe_shape(mask) for mask in singles if len(singles) < len(regions)], (-1, 3))
    for region, partition in zip(regions, partitions, strict=True):
        if partition is None:
            yield region, False, False
            continue
        seeds, shapes = partition
        differences = (np.abs(shapes[:, None] - single_shapes) / _SHAPE_TOLERANCES).max(axis=2, initial=0)
        if (max_difference := differences.min(axis=1, initial=np.inf).max()) <= 1:
            yield Region(region.box, _cut_between(region.mask, seeds)), True, False
        else:
            is_pair = len(shapes) == 2 and np.ptp(shapes.sum(axis=1)) < 1  # The sum is the logarithm of the area.
            yield region, False, is_pair or max_difference <= 3 or shapes[:, 2].min() > np.log(_MIN_ELLIPTICITY) / 2


def _partition_region(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the mask of the cores of the parts of `mask` and their `(n, 3)` shapes; or None if it has no contact."""
    step = max(min(mask.shape) // 48, 1)
    margin = min(mask.shape) // step // 4 + 2
    sample = pad_mask(mask[::step, ::step], margin)
    depth = compute_depth(sample)
    max_depth = float(depth.max())
    for contact_width in _CONTACT_WIDTHS[::-1]:
        cores = depth > contact_width * max_depth
        if max_depth < 3 or label_components(cores)[1] < 3:
            continue
        cores = select_components(cores, depth > (contact_width + 0.05) * max_depth)
        cut = _cut_between(np.ones_like(sample), cores)
        shapes = np.array([_describe_shape(part.mask, step) for part in find_regions(sample & cut, max_depth)])
        if len(shapes) < 2 or (contact_width > _CONTACT_WIDTHS[0] and shapes[:, 2].min() < np.log(_MIN_ELLIPTICITY)):
            continue
        # Two convex specimens meet at cusps, which a closing fills. A waist is rounded, and hardly widens.
        closed = compute_depth(compute_depth(~sample) <= max_depth / 2) > max_depth / 2
        if np.count_nonzero(closed & ~cut) > _MIN_CUSP_WIDENING * np.count_nonzero(sample & ~cut):
            seeds = cores[margin:-margin, margin:-margin].repeat(step, 0).repeat(step, 1)
            return seeds[: mask.shape[0], : mask.shape[1]], shapes
    return None


def _cut_between(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return `mask` without the lines that are equidistant from two components of `seeds`."""
    labels = (label_by_nearest(seeds) * mask).astype(np.uint16)
    return mask & (cv2.dilate(labels, np.ones((3, 3), np.uint8)) == labels)


def _describe_shape(mask: np.ndarray, scale: int = 1) -> np.ndarray:
    """Return the logarithms of the semi-axes of the ellipse with the moments of `mask`, and of their ratio of areas."""
    moments = cv2.moments(mask.view(np.uint8))
    covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / moments["m00"]
    axes = 2 * np.sqrt(np.linalg.eigvalsh(covariance) + 1 / 12)
    return np.log([*(scale * axes), moments["m00"] / (np.pi * axes.prod())])
