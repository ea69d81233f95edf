"""The matplotlib figure of each morphometric result, sized for a journal page."""

import io
import os
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from shapedex.atomic_write import write_atomically
from shapedex.formatting import escape_control_characters, truncate_text
from shapedex.report import geometry
from shapedex.report.page import get_metric_name
from shapedex.results.groups import Classification, Classifications, GroupComparison
from shapedex.results.morphometrics import (
    Clusters,
    DistanceMatrix,
    FourierDescriptors,
    MeanShapes,
    Measurements,
    Morphospace,
)
from shapedex.shape import read_shape_data
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.formats import FIGURE_SUFFIXES

_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # Journals reject Type 3 fonts.
    "svg.hashsalt": "shapedex",  # Makes the ids in an SVG file reproducible.
}
_WIDTH = 6.7  # Inches: 170 mm, the width of two columns.
# Okabe and Ito's palette for colour-blind readers without its yellow, then four of Tol's colours. A group also has a
# marker. The two counts are coprime, so the combinations repeat only after 88 groups.
_COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#882255",
    "#999933",
    "#332288",
    "#44AA99",
)
_MARKERS = "os^DvPX*"
_LINE_STYLES = ("-", "--", ":", "-.")
_GREY = "#999999"
_MAX_LEGEND_ENTRIES, _LEGEND_ROW_COUNT = 56, 28
_MAX_VECTOR_POINTS = 5000  # More points are rasterised, to bound the file size.
_MAX_LEAVES, _MAX_MEAN_PANELS, _MAX_ANNOTATED_CELLS, _MAX_TICK_LABELS, _MAX_BARS = 60, 36, 25, 100, 20
_MAX_GROUPS_WITH_ZEROS = 6  # A larger confusion matrix leaves its empty cells blank.
_MAX_LABEL_LENGTH = 36


def plot_result(result: Any, path: str | os.PathLike[str] | None = None) -> Figure:
    """Return the figure of a morphometric `result`, and save it to `path` in the format of its suffix."""
    if path is not None and Path(path).suffix.lower() not in FIGURE_SUFFIXES:
        raise InvalidInput(f"`path` must end in one of {', '.join(FIGURE_SUFFIXES)}, got {path}")
    with matplotlib.rc_context(_STYLE):
        figure = _PLOTTERS[type(result)](result)
    if path is not None:
        write_atomically(Path(path), encode_figure(figure, Path(path).suffix.lower()[1:]))
    return figure


def encode_figure(figure: Figure, file_format: str) -> bytes:
    """Return `figure` as "svg", "pdf" or "png", without a timestamp."""
    buffer, metadata = io.BytesIO(), {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(file_format)
    with matplotlib.rc_context(_STYLE):
        figure.savefig(buffer, format=file_format, metadata=metadata, bbox_inches="tight", pad_inches=0.05)
    return buffer.getvalue()


def _plot_morphospace(result: Morphospace) -> Figure:
    from scipy.spatial import ConvexHull

    scores, is_planar = np.pad(result.scores, ((0, 0), (0, 1)))[:, :2], result.scores.shape[1] > 1
    # Equal scales make distances comparable in every direction.
    extent = np.maximum(np.ptp(scores, axis=0), np.array([1, 0.45]) * max(np.ptp(scores, axis=0).max(), 1e-3))
    centre, step = (scores.min(axis=0) + scores.max(axis=0)) / 2, extent.max() / 6
    counts = np.ceil(extent / step - 1e-6) + 1 if is_planar else np.array([7, 1])
    grid = centre + step * (np.array(list(product(*map(np.arange, counts)))) - (counts - 1) / 2)
    outlines = result.reconstruct_outline(grid[:, : result.scores.shape[1]]) * (1, -1)
    polygons = grid[:, None] + outlines * (0.43 * step / np.abs(outlines).max())

    figure = Figure((_WIDTH, 0.8 * _WIDTH * counts[1] / counts[0] + 0.6))
    axes = figure.subplots()
    axes.add_collection(PolyCollection(list(polygons), facecolors="#ececec", edgecolors="#bdbdbd", linewidths=0.5))
    size, handles, names = np.clip(3000 / len(scores), 2, 16), [], []
    for group in np.unique(result.groups):
        points, has_label = scores[result.groups == group], group >= 0
        colour = _get_colour(group) if has_label else _GREY if result.labels else _COLOURS[0]
        marker, is_rasterized = _MARKERS[max(group, 0) % len(_MARKERS)], len(scores) > _MAX_VECTOR_POINTS
        handles.append(
            axes.scatter(
                points[:, 0],
                points[:, 1],
                size,
                colour,
                marker=marker,
                linewidths=0,
                zorder=3,
                rasterized=is_rasterized,
            )
        )
        names.append(f"{_format_label(result.labels[group]) if has_label else 'no label'} (n = {len(points):,})")
        if (
            has_label
            and len(result.labels) <= _MAX_LEGEND_ENTRIES
            and np.linalg.matrix_rank(points - points[0], 1e-9) == 2
        ):
            axes.fill(*points[ConvexHull(points).vertices].T, facecolor=(colour, 0.08), edgecolor=colour, linewidth=0.6)
    if 0 < len(result.labels) <= _MAX_LEGEND_ENTRIES:
        _add_legend(axes, handles, names, result.origin.request.by, markerscale=(20 / size) ** 0.5)
    titles = [
        f"PC{number} ({ratio:.1%} of variance)" for number, ratio in enumerate(result.explained_variance_ratio, 1)
    ]
    x_limits, y_limits = np.transpose([centre - step * counts / 2, centre + step * counts / 2])
    axes.set(aspect="equal", xlim=x_limits, ylim=y_limits, xlabel=titles[0])
    if is_planar:
        axes.set_ylabel(titles[1])
    else:
        axes.set_yticks([])
    return figure


def _plot_mean_shapes(result: MeanShapes) -> Figure:
    means = result[:_MAX_MEAN_PANELS]
    outlines = [np.vstack([mean.outline, mean.outline[:1]]) * (1, -1) for mean in means]
    names = [
        f"{'all' if mean.label is None else _format_label(mean.label)} (n = {mean.shape_count:,})" for mean in means
    ]
    (left, bottom), (right, top) = 1.05 * np.vstack(outlines).min(axis=0), 1.05 * np.vstack(outlines).max(axis=0)
    aspect, column_count = (top - bottom) / (right - left), min(len(means), 6)
    row_count = -(-len(means) // column_count) if len(means) > 1 else 0
    heights = [0.6 * _WIDTH * aspect, *[_WIDTH / max(column_count, 4) * aspect] * row_count]
    figure = Figure((_WIDTH, sum(heights) + 0.25 * len(heights)))
    grid = figure.add_gridspec(1 + row_count, column_count, height_ratios=heights)
    overlay, handles = figure.add_subplot(grid[0, :]), []
    for index, (outline, name) in enumerate(zip(outlines, names, strict=True)):
        style: Any = {
            "color": _get_colour(index),
            "linestyle": _LINE_STYLES[index // len(_COLOURS) % len(_LINE_STYLES)],
        }
        handles += overlay.plot(*outline.T, linewidth=1.1, **style)
        if row_count:
            panel = figure.add_subplot(grid[1 + index // column_count, index % column_count])
            panel.fill(*outline.T, facecolor=(_get_colour(index), 0.12))
            panel.plot(*outline.T, linewidth=0.9, **style)
            panel.set_title(name.replace(" (n", "\n(n") if len(name) > 18 else name, fontsize=7)
    for axes in figure.axes:
        axes.set(aspect="equal", xlim=(left, right), ylim=(bottom, top))
        axes.set_axis_off()
    subject = f"Mean shapes by {_format_label(result.origin.request.by)}" if result.origin.request.by else names[0]
    overlay.set_title(
        subject if len(means) == len(result) else f"{subject}: the first {len(means)} of {len(result):,} groups"
    )
    return figure


def _plot_dendrogram(result: Clusters) -> Figure:
    """Draw the last merges of the tree. A leaf that represents several shapes shows the most central one."""
    shape_count, linkage = len(result.shapes), result.linkage
    first_merge = max(shape_count - _MAX_LEAVES, 0)
    poses = {centre.id: None for centre, _ in result} | {
        match.shape.id: match for _, members in result for match in members
    }
    distances = np.asarray(result.columns(keys=())["distance"])
    representatives, cluster_numbers, sizes = (
        list(range(shape_count)),
        result.cluster_numbers.tolist(),
        [1] * shape_count,
    )
    for left, right, _, size in linkage.astype(int).tolist():
        representatives.append(min(representatives[left], representatives[right], key=distances.__getitem__))
        cluster_numbers.append(cluster_numbers[left] if cluster_numbers[left] == cluster_numbers[right] else 0)
        sizes.append(size)
    leaves, segments, colours = list[int](), [], []

    def compute_node_position(node: int) -> tuple[float, float]:
        if node < shape_count + first_merge:
            leaves.append(node)
            return 0, len(leaves) - 1
        left, right, height, _ = linkage[node - shape_count]
        (left_x, left_y), (right_x, right_y) = compute_node_position(int(left)), compute_node_position(int(right))
        segments.append([(left_x, left_y), (height, left_y), (height, right_y), (right_x, right_y)])
        colours.append(_get_colour(cluster_numbers[node] - 1) if cluster_numbers[node] else _GREY)
        return height, (left_y + right_y) / 2

    compute_node_position(2 * shape_count - 2)
    row_height = np.clip(8.6 / len(leaves), 0.14, 0.35)
    figure = Figure((_WIDTH, row_height * len(leaves) + 0.55))
    tree_axes, leaf_axes = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    tree_axes.add_collection(LineCollection(segments, colors=colours, linewidths=0.9))
    tree_axes.set(xlim=(1.02 * linkage[-1, 2] + 1e-9, 0), ylim=(len(leaves) - 0.5, -0.5), yticks=[])
    tree_axes.set_xlabel(f"Linkage distance ({get_metric_name(result.origin.request)} metric)")
    tree_axes.spines["left"].set_visible(False)
    leaf_axes.set_xlim(0, 0.39 * _WIDTH / row_height)  # One unit is about one row height.
    leaf_axes.set_axis_off()
    shapes = [result.shapes[representatives[node]] for node in leaves]
    centres = [result[int(result.cluster_numbers[representatives[node]]) - 1].centre for node in leaves]
    shape_data = read_shape_data(result.origin.collection.transport, {shape.id for shape in shapes + centres})
    has_directories = len({shape.folder for shape in shapes}) > 1
    for y, (node, shape, centre) in enumerate(zip(leaves, shapes, centres, strict=True)):
        colour = _get_colour(cluster_numbers[node] - 1) if cluster_numbers[node] else _GREY
        outline, reference = (getattr(shape_data.get(item.id), "outline", None) for item in (shape, centre))
        if outline is not None and reference is not None:
            _draw_silhouette(leaf_axes, outline, reference, poses[shape.id], (2.3, y), row_height, colour)
        name = _format_label(f"{shape.folder}/{shape.name}" if has_directories and shape.folder else shape.name)
        leaf_axes.text(
            3.6, y, f"{name} and {sizes[node] - 1:,} more" if sizes[node] > 1 else name, va="center", fontsize=7
        )
    for number in {cluster_numbers[node] for node in leaves} - {0}:
        positions = [y for y, node in enumerate(leaves) if cluster_numbers[node] == number]
        leaf_axes.plot(
            [0.9, 0.9], [positions[0] - 0.35, positions[-1] + 0.35], color=_get_colour(number - 1), linewidth=1
        )
        leaf_axes.text(0.7, float(np.mean(positions)), str(number), ha="right", va="center", fontsize=7, weight="bold")
    return figure


def _draw_silhouette(
    axes: Axes,
    outline: np.ndarray,
    reference: np.ndarray,
    match: Any,
    position: tuple[float, float],
    inches: float,
    colour: str,
) -> None:
    """Draw `outline` aligned by `match` with `reference`, whose major axis is horizontal, `inches` high at most."""
    points, reference_points = geometry.to_complex(outline), geometry.to_complex(reference)
    reference_points = geometry.compute_alignment(reference_points, None)(reference_points)
    points = geometry.compute_alignment(points, match)(geometry.decimate_outline(points, 200))
    points *= np.exp(-0.5j * np.angle(np.mean(reference_points**2)))
    vertices = np.column_stack([points.real, -points.imag])
    vertices -= (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    vertices *= inches * min(np.array([2, 0.92]) / np.ptp(vertices, axis=0))
    silhouette = PolyCollection(
        [vertices], offsets=[position], offset_transform=axes.transData, facecolors=colour, linewidths=0
    )
    silhouette.set(transform=matplotlib.transforms.Affine2D(), sizes=[72**2], clip_on=False)
    axes.add_collection(silhouette, autolim=False)


def _plot_confusion_matrix(result: GroupComparison) -> Figure:
    counts, labels = result.confusion_matrix, list(map(_format_label, result.labels))
    fractions, size = counts / counts.sum(axis=1, keepdims=True), np.clip(1.9 + 0.3 * len(labels), 3.3, _WIDTH)
    figure = Figure((size + 0.7, size))
    axes, key = figure.subplots(), _format_label(result.origin.request.by)
    image = axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    figure.colorbar(image, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label="Fraction of the true group")
    _label_matrix_axes(axes, labels)
    min_count = 1 if len(labels) > _MAX_GROUPS_WITH_ZEROS else 0
    for row, column in np.argwhere(counts >= min_count) if len(labels) <= _MAX_ANNOTATED_CELLS else ():
        colour = "white" if fractions[row, column] > 0.55 else "black"
        axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=colour, fontsize=7)
    title = (
        f"Cross-validated accuracy {result.accuracy:.1%}\n(chance {result.chance_accuracy:.1%}, n = {counts.sum():,})"
    )
    axes.set(xlabel=f"Predicted {key}", ylabel=f"True {key}", title=title)
    return figure


def _plot_distance_matrix(result: DistanceMatrix) -> Figure:
    figure, stride = Figure((_WIDTH, 0.85 * _WIDTH)), -(-len(result) // 2000)
    axes = figure.subplots()
    image = axes.imshow(
        result.matrix[::stride, ::stride], extent=np.array([0, 1, 1, 0]) * len(result) - 0.5, interpolation="none"
    )
    figure.colorbar(
        image,
        cax=axes.inset_axes((1.03, 0, 0.04, 1)),
        label=f"Distance ({get_metric_name(result.origin.request)} metric)",
    )
    axes.set(xlabel="Shape, in order of id", ylabel="Shape, in order of id")
    _label_matrix_axes(axes, [_format_label(shape.name) for shape in result.shapes[: _MAX_TICK_LABELS + 1]])
    return figure


def _plot_measurements(result: Measurements) -> Figure:
    columns, figure = result.columns(keys=()), Figure((_WIDTH, 0.55 * _WIDTH))
    unit = "mm" if "mm" in columns["unit"] else "px"
    titles = {
        "length": f"Length ({unit})",
        "breadth": f"Breadth ({unit})",
        "area": f"Area ({unit}²)",
        "aspect_ratio": "Aspect ratio",
        "circularity": "Circularity",
        "solidity": "Solidity",
    }
    for axes, (name, title) in zip(figure.subplots(2, 3).flat, titles.items(), strict=True):
        values = np.asarray(columns[name])[np.isin(columns["unit"], [unit] if "(" in title else ["mm", "px"])]
        values = values[np.isfinite(values)].astype(np.float32)  # Values that differ only by rounding share a bin.
        axes.hist(values.astype(float), int(np.clip(len(values) ** 0.5 * 1.5, 5, 50)), color=_COLOURS[0], rwidth=0.92)
        axes.set(xlabel=title, ylabel="Shapes")
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def _plot_harmonic_power(result: FourierDescriptors) -> Figure:
    """Plot the cumulative power beyond the first harmonic, which is an ellipse and would hide the others."""
    power = (result.coefficients[:, 1:] ** 2).sum(axis=2).cumsum(axis=1)
    low, median, high = np.quantile(100 * power / np.maximum(power[:, -1:], 1e-300), [0.05, 0.5, 0.95], axis=0)
    figure, harmonics = Figure((0.6 * _WIDTH, 0.4 * _WIDTH)), np.arange(2, len(median) + 2)
    axes = figure.subplots()
    axes.fill_between(harmonics, low, high, color=_COLOURS[0], alpha=0.2, linewidth=0, label="5th to 95th percentile")
    axes.plot(harmonics, median, "o-", color=_COLOURS[0], markersize=3, linewidth=1, label="Median")
    axes.set(xlabel="Harmonic", ylabel="Cumulative power from harmonic 2 (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="lower right")
    return figure


def _plot_classification(result: Classification) -> Figure:
    return _plot_bars([(label, probability) for label, probability, _ in result[:10]], "Probability", "%.3f")


def _plot_classifications(result: Classifications) -> Figure:
    figure = _plot_bars(result.count_labels().most_common(_MAX_BARS), "Queries with this most probable label", "%d")
    figure.axes[0].xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _plot_bars(items: Sequence[tuple[Any, float]], title: str, value_format: str) -> Figure:
    figure = Figure((0.6 * _WIDTH, 0.6 + 0.2 * len(items)))
    axes = figure.subplots()
    axes.bar_label(
        axes.barh(range(len(items)), [value for _, value in items], color=_COLOURS[0]), fmt=value_format, padding=2
    )
    axes.set_yticks(range(len(items)), [_format_label(label) for label, _ in items])
    axes.set(xlabel=title, xmargin=0.12)
    axes.invert_yaxis()
    return figure


def _label_matrix_axes(axes: Axes, labels: list[str]) -> None:
    axes.spines[:].set_visible(True)
    if len(labels) <= _MAX_TICK_LABELS:
        size, is_rotated = (
            np.clip(330 / len(labels), 3, 8),
            max(map(len, labels)) > 3 or len(labels) > _MAX_ANNOTATED_CELLS,
        )
        axes.set_xticks(range(len(labels)), labels, fontsize=size, rotation=90 if is_rotated else 0)
        axes.set_yticks(range(len(labels)), labels, fontsize=size)
        axes.tick_params(length=0)


def _add_legend(axes: Axes, handles: list[Any], names: list[str], title: str, **options: Any) -> None:
    column_count = -(-len(names) // _LEGEND_ROW_COUNT)
    placement: Any = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "alignment": "left", "ncols": column_count}
    axes.legend(handles, names, title=_format_label(title), fontsize=7, handletextpad=0.2, **placement, **options)


def _get_colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _format_label(value: Any) -> str:
    """Return a user's `value` as literal text: matplotlib would parse a pair of dollar signs as a formula."""
    return truncate_text(escape_control_characters(str(value)), _MAX_LABEL_LENGTH).replace("$", r"\$")


_PLOTTERS: dict[type, Callable[[Any], Figure]] = {
    Morphospace: _plot_morphospace,
    MeanShapes: _plot_mean_shapes,
    Clusters: _plot_dendrogram,
    GroupComparison: _plot_confusion_matrix,
    DistanceMatrix: _plot_distance_matrix,
    Measurements: _plot_measurements,
    FourierDescriptors: _plot_harmonic_power,
    Classification: _plot_classification,
    Classifications: _plot_classifications,
}
