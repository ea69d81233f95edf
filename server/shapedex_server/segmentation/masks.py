"""Masks and label images that the user provides, as annotation tools write them."""

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_server.contours.components import Components, find_components
from shapedex_server.contours.tracing import ContourTree, trace_contours
from shapedex_server.readers.pixels import apply_orientation
from shapedex_server.readers.raster import Raster
from shapedex_server.segmentation.figures import check_figure_count
from shapedex_server.segmentation.filters import compute_local_range

# Soft edges need a range of this many values. In a label image, this fraction of pixels equal their neighbors.
_MIN_SOFT_RANGE, _MIN_FLAT_FRACTION = 128, 0.3
# The number of rows processed at once, which bounds the size of temporary arrays.
_STRIP_HEIGHT = 256
_MAX_BORDER_WIDTH = 4
# A void label is thinner than this fraction of the objects that it surrounds, or has PASCAL VOC's index.
_MAX_VOID_WIDTH_RATIO, _VOID_INDEX = 0.25, 255
# A value other than 0 is the background if it covers this fraction of the border.
_MIN_BACKGROUND_FRACTION = 0.75


def align_mask(mask: np.ndarray, raster: Raster) -> np.ndarray:
    """Return a `(height, width)` integer `mask` in the orientation of `raster`, without any border drawn around it.

    Some tools ignore the EXIF orientation, and draw on the stored pixels. If the mask's size fits both orientations,
    the one whose edges coincide with stronger edges of the image is selected.
    """
    if mask.dtype.kind not in "biu":
        raise InvalidInput(f"`mask` must have an integer or boolean dtype, got {mask.dtype}")
    candidates = [mask] if raster.orientation == 1 else [mask, apply_orientation(mask, raster.orientation)]
    if not (candidates := [candidate for candidate in candidates if candidate.shape == raster.pixels.shape[:2]]):
        height, width = raster.pixels.shape[:2]
        raise InvalidInput(f"the mask is {' × '.join(map(str, mask.shape[::-1]))} but its image is {width} × {height}")
    if len(candidates) > 1:
        gradient = np.atleast_3d(compute_local_range(raster.pixels, 2))[:, 1:]
        candidates.sort(key=lambda candidate: -int(gradient[candidate[:, 1:] != candidate[:, :-1]].sum()))
    return _remove_border(candidates[0])


def is_label_image(mask: np.ndarray) -> bool:
    """Return whether a `(height, width)` integer `mask` has a distinct value for each figure.

    Anti-aliasing also produces values between those of a binary mask, but they are scattered, while labels are flat.
    """
    low, high = int(mask.min()), int(mask.max())
    intermediate_count = flat_count = 0
    for top in range(0, len(mask), _STRIP_HEIGHT):
        strip = mask[top : top + _STRIP_HEIGHT + 1]
        is_intermediate, values = (strip > low) & (strip < high), strip[:-1, :-1]
        intermediate_count += int(np.count_nonzero(is_intermediate[:_STRIP_HEIGHT]))
        is_flat = (values == strip[1:, :-1]) & (values == strip[:-1, 1:])
        flat_count += int(np.count_nonzero(is_intermediate[:-1, :-1] & is_flat))
    return intermediate_count > 0 and (
        high - low < _MIN_SOFT_RANGE or flat_count > _MIN_FLAT_FRACTION * intermediate_count
    )


def convert_mask_to_uint8(mask: np.ndarray) -> np.ndarray:
    """Scale a binary `mask` of any integer dtype to 0 and 255, preserving its soft edges."""
    low, high = int(mask.min()), int(mask.max())
    if mask.dtype == np.uint8 and high - low >= _MIN_SOFT_RANGE:
        return mask
    strips = np.split(mask, range(_STRIP_HEIGHT, len(mask), _STRIP_HEIGHT))
    return np.concatenate([((strip - float(low)) * (255 / max(high - low, 1))).astype(np.uint8) for strip in strips])


def trace_labels(mask: np.ndarray) -> Components:
    """Return the largest component of each label of a `(height, width)` label image, other than background and void.

    If only one label remains, the image is a binary mask, and all of its components are returned.
    """
    from scipy import ndimage

    values = np.union1d(mask[:, 0], mask[:, 1:][mask[:, 1:] != mask[:, :-1]])
    check_figure_count(int(np.count_nonzero(values)))
    labels, areas = np.empty(mask.shape, np.uint16), np.zeros(len(values))
    for row in range(len(mask)):
        labels[row] = np.searchsorted(values, mask[row])
        areas += np.bincount(labels[row], minlength=len(values))
    border = np.bincount(np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]]))
    is_object = values != (values[border.argmax()] if border.max() > _MIN_BACKGROUND_FRACTION * border.sum() else 0)
    is_object &= ~_find_void_label(labels, values, areas, is_object)
    if is_object.sum() == 1:
        return find_components(trace_contours(is_object[labels].view(np.uint8), 0, 1))
    outlines, measurements, boxes = [], [], ndimage.find_objects(labels + 1)
    for label in np.flatnonzero(is_object):
        rows, columns = boxes[label]
        parts = find_components(trace_contours((labels[rows, columns] == label).view(np.uint8), 0, 1))
        index = parts.area.argmax()
        outlines.append(parts.get_outline(index) + np.array([columns.start, rows.start]))
        measures = parts.area, parts.perimeter, parts.foreground_area, parts.stroke_width, parts.hole_count
        measurements.append([measure[index] for measure in measures])
    (area, perimeter, *others), offsets = np.transpose(measurements), np.cumsum([0, *map(len, outlines)])
    bounds = np.array([(*outline.min(axis=0), *outline.max(axis=0)) for outline in outlines])
    contours = ContourTree(np.concatenate(outlines), offsets, np.full(len(outlines), -1), area, perimeter, bounds)
    return Components(contours, np.arange(len(outlines)), *others)


def _find_void_label(labels: np.ndarray, values: np.ndarray, areas: np.ndarray, is_object: np.ndarray) -> np.ndarray:
    """Return, for each of `values`, whether it is a thin band that forms most of the other objects' boundary."""
    pairs = np.hstack([(a[a != b], b[a != b]) for a, b in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1]))])
    perimeters = np.bincount(pairs.ravel(), minlength=len(values))
    is_candidate = np.arange(len(values)) == np.argmax(perimeters * is_object)
    is_other = is_object & ~is_candidate
    contact_length = np.count_nonzero(is_candidate[pairs] & is_other[pairs[::-1]])
    other_perimeter = perimeters @ is_other
    is_thin = areas * other_perimeter < _MAX_VOID_WIDTH_RATIO * (areas @ is_other) * perimeters
    is_voc_index = (values == _VOID_INDEX) & (values[is_other].max(initial=0) < _VOID_INDEX // 2 - 1)
    return is_candidate & (is_thin | is_voc_index) & (2 * contact_length > other_perimeter)


def _remove_border(mask: np.ndarray) -> np.ndarray:
    """Return `mask` with a line drawn along its four sides replaced by the pixels inside that line."""
    value = mask[0, 0]
    for width in range(min(_MAX_BORDER_WIDTH + 1, min(mask.shape) // 4)):
        inner = mask[width : mask.shape[0] - width, width : mask.shape[1] - width]
        fraction = np.mean(np.concatenate([inner[0], inner[-1], inner[:, 0], inner[:, -1]]) == value)
        if fraction < 1:
            # A background of one or two pixels around a figure that fills the mask is not such a line.
            is_line = width > 0 and fraction < 0.1 and inner.min() < inner.max() and value != inner.min()
            return np.pad(inner, width, "edge") if is_line and value != 0 else mask
    return mask
