"""Draw the diagrams of `concepts.md` and `architecture.md` into `diagrams/`."""

from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyBboxPatch, Rectangle

BLUE, ORANGE = "#0072b2", "#d55e00"
ANGLES = np.linspace(0, 2 * np.pi, 240, endpoint=False)
RADII = 1 + 0.25 * np.cos(3 * ANGLES) + 0.15 * np.cos(ANGLES) + 0.08 * np.sin(2 * ANGLES)


def draw_series() -> Figure:
    figure = Figure((8, 3.6), layout="constrained")
    for (shape_axes, series_axes), shift in zip(figure.subplots(2, 2, width_ratios=(1, 3)), (0, 40), strict=True):
        radii = np.roll(RADII, shift)
        points = radii * np.exp(-1j * ANGLES)
        shape_axes.fill(points.real, points.imag, BLUE, alpha=0.3)
        shape_axes.plot([0, points[shift].real], [0, points[shift].imag], ORANGE)
        shape_axes.set_aspect("equal")
        shape_axes.set_axis_off()
        series_axes.plot(radii, BLUE)
        series_axes.vlines(shift, radii.min(), radii[shift], ORANGE)
        title = "Rotating the shape shifts its series" if shift else "The distance from the centre, along the outline"
        series_axes.set(title=title, xticks=[], yticks=[])
    return figure


def draw_word() -> Figure:
    figure, breakpoints = Figure((8, 2.2), layout="constrained"), (-0.67, 0, 0.67)
    axes, series = figure.subplots(), (RADII - RADII.mean()) / RADII.std()
    means = series.reshape(20, -1).mean(axis=1)
    axes.plot(np.linspace(0, 20, len(series)), series, BLUE)
    axes.stairs(means, baseline=None, color=ORANGE)
    axes.hlines(breakpoints, 0, 20, "grey", linewidths=0.5)
    axes.set_yticks((-1.1, -0.33, 0.33, 1.1), list("abcd"))
    axes.set_xticks(np.arange(20) + 0.5, ["abcd"[level] for level in np.digitize(means, breakpoints)])
    axes.set_title("The mean of each segment becomes a letter")
    return figure


def draw_box(axes: Axes, points: np.ndarray, colour: str) -> None:
    axes.add_patch(Rectangle(points.min(axis=0) - 0.08, *np.ptp(points, axis=0) + 0.16, fill=False, color=colour))
    axes.scatter(*points.T, s=8, color=colour)


def draw_forest() -> Figure:
    figure, rng = Figure((8, 2.6), layout="constrained"), np.random.default_rng(0)
    axes, query, radius = figure.subplots(), np.array([1.75, 0.45]), 0.6
    for centre in [(0, 0.8), (1, 0), (2.2, 0.9), (3.8, 0), (5, 0.9), (6.2, 0.1)]:
        points = centre + rng.uniform(-0.35, 0.35, (12, 2))
        lower_bound = np.linalg.norm(query - query.clip(points.min(axis=0), points.max(axis=0)))
        draw_box(axes, points, BLUE if lower_bound <= radius else "silver")
    axes.add_patch(Circle(query, radius, fill=False, color=ORANGE))
    axes.plot(*query, "x", color=ORANGE)
    axes.set(aspect="equal", title="A search visits only the boxes that intersect the search radius")
    axes.set_axis_off()
    return figure


def draw_flowchart(nodes: dict[str, tuple[float, float, str]], edges: list[tuple[str, str, str]]) -> Figure:
    """Draw `nodes`, which map a name to `(column, row, description)`, and `(source, target, label)` arrows."""
    column_count, row_count = np.max([node[:2] for node in nodes.values()], axis=0) + 1
    figure, boxes = Figure((2.3 * column_count, 1.05 * row_count)), {}
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.5, column_count - 0.5), ylim=(row_count - 0.5, -0.5))
    axes.set_axis_off()
    for name, (x, y, description) in nodes.items():
        box = FancyBboxPatch((x - 0.35, y - 0.28), 0.7, 0.56, "round,pad=0.02", facecolor="#e6f1f7", edgecolor=BLUE)
        boxes[name] = axes.add_patch(box)
        axes.text(x, y - 0.11, name, ha="center", va="center", size=10, weight="bold")
        axes.text(x, y + 0.13, description, ha="center", va="center", size=8.5)
    for source, target, label in edges:
        start, end = np.array(nodes[source][:2]), np.array(nodes[target][:2])
        style = {"arrowstyle": "-|>", "color": ORANGE, "patchA": boxes[source], "patchB": boxes[target]}
        axes.annotate("", end, start, arrowprops=style)
        x, y = (start + end) / 2
        if start[1] == end[1]:
            axes.text(x, y - 0.06, label, ha="center", size=8)
        else:
            axes.text(x - 0.08, y, label, ha="right", va="center", size=8)
    return figure


def draw_review() -> Figure:
    nodes = {
        "Image": (0, 0, "a page of a file"),
        "Traced outline": (1, 0, "with a confidence"),
        "Shape": (2, 0, "outline and metadata"),
        "Index": (3, 0, "searched by queries"),
        "Review": (1, 1, "confirm, correct, delete"),
        "Annotation": (2, 1, "stored separately"),
        "Orphan": (3, 1, "kept until attached"),
    }
    edges = [
        ("Image", "Traced outline", "add"),
        ("Traced outline", "Shape", ""),
        ("Shape", "Index", "series"),
        ("Traced outline", "Review", "confidence < 0.5"),
        ("Review", "Annotation", ""),
        ("Annotation", "Shape", "applied after each tracing"),
        ("Annotation", "Orphan", "no match"),
    ]
    return draw_flowchart(nodes, edges)


def draw_architecture() -> Figure:
    nodes = {
        "cli, ui": (0, 0, "client"),
        "collection": (1, 0, "client: the Python API"),
        "results": (2, 0, "client: tables and rows"),
        "export, report": (3, 0, "client: files and pages"),
        "transports": (1, 1, "client: local or remote"),
        "rpc": (2, 1, "tokens, queues, logs"),
        "service": (1.5, 2, "a handler for each RPC"),
        "ingest": (0.5, 3, "plans and writes an add"),
        "snapshots": (1.5, 3, "collections in memory"),
        "queries": (2.5, 3, "search, motifs, discords"),
        "segmentation": (0.5, 4, "pixels to outlines"),
        "store": (1.5, 4, "the DuckDB file"),
        "metrics": (2.5, 4, "distances and joins"),
        "forest": (2.5, 5, "the index"),
        "contours": (0.5, 5, "outlines and series"),
    }
    paths = [
        ("cli, ui", "collection", "results", "export, report"),
        ("collection", "transports"),
        ("rpc", "service", "ingest", "snapshots", "store"),
        ("ingest", "segmentation", "contours"),
        ("service", "snapshots"),
        ("service", "queries", "metrics", "forest"),
    ]
    edges = [(source, target, "") for path in paths for source, target in pairwise(path)]
    return draw_flowchart(nodes, [*edges, ("transports", "rpc", "gRPC"), ("transports", "service", "embedded")])


if __name__ == "__main__":
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "shapedex", "axes.titlesize": 11}):
        for draw in (draw_series, draw_word, draw_forest, draw_review, draw_architecture):
            path = Path(__file__).parent / "diagrams" / f"{draw.__name__.removeprefix('draw_')}.svg"
            draw().savefig(path, metadata={"Date": None})
