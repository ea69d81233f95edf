"""Result output: a terminal table, CSV, JSON, an exported file or an HTML report."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path, PurePath
from typing import Any

import click

from shapedex.cli.options import Decorator, combine_options, db_option, make_choice
from shapedex.cli.terminal import print_stderr, print_stdout, progress_display
from shapedex.export.text_formats import write_csv, write_json
from shapedex.files import count_common_parts
from shapedex.formatting import format_count, format_list, format_table
from shapedex.results.analysis import Analysis, to_list, to_rows
from shapedex.results.annotations import Annotations
from shapedex.results.base import Column, Result
from shapedex.results.hints import get_hints
from shapedex.results.images import NotDuplicatePairs
from shapedex.results.shapes import Matches, Motifs, Shapes
from shapedex.shape import Shape
from shapedex_proto.common.formats import FIGURE_SUFFIXES

_INPUT_PARAMETERS = ("collection", "other", "query", "image", "mask", "metadata", "address")
# CSV and JSON include every column. In a table, `review_reason` flags a low confidence.
_OMITTED_COLUMN_SUFFIXES = ("image", "folder", "shift", "sax_word", "confidence", "segmentation_method")
_OMITTED_SEGMENT_COLUMNS = ("query_start", "segment_start", "segment_length", "offset_x", "offset_y")
_MAX_MATCH_METADATA_COLUMNS = 2
_LISTINGS = Shapes | Annotations | NotDuplicatePairs
_ROW_NOUNS = {
    "Annotations": "annotation",
    "Discords": "discord",
    "Duplicates": "group",
    "ImageMatches": "image",
    "Matches": "match",
    "Motifs": "motif",
    "NotDuplicatePairs": "pair",
    "Pairs": "pair",
    "Shapes": "shape",
}

format_option = click.option(
    "--format", "output_format", type=make_choice("table", "csv", "json"), default="table", help="[default: table]"
)
output_option = click.option(
    "-o", "--output", type=click.Path(dir_okay=False), help="Write the rows to a .parquet, .csv or .json file."
)
plot_option = click.option(
    "--plot", type=click.Path(dir_okay=False), help="Also save the figure to a .svg, .pdf or .png file."
)
report_option = click.option(
    "--report", type=click.Path(dir_okay=False), metavar="FILE.html", help="Also write an HTML report with the images."
)


@dataclass(frozen=True)
class OutputOptions:
    """The format and the destinations of a command's result."""

    format: str = "table"
    export_path: str | None = None
    report_path: str | None = None
    plot_path: str | None = None

    def __post_init__(self) -> None:
        if self.report_path and Path(self.report_path).suffix.lower() not in (".html", ".htm"):
            raise click.UsageError(f"--report must end in .html, got {self.report_path}")
        if self.plot_path and Path(self.plot_path).suffix.lower() not in FIGURE_SUFFIXES:
            raise click.UsageError(f"--plot must end in one of {', '.join(FIGURE_SUFFIXES)}, got {self.plot_path}")
        for path in filter(None, (self.export_path, self.report_path, self.plot_path)):
            validate_output_path(Path(path).expanduser())

    def write_result(self, result: Result) -> None:
        """Print or export `result`, then print its summary and notes, and write its figure and its report."""
        if self.export_path:
            result.export(self.export_path)
        else:
            self.print_rows(*_get_table_rows(result) if self.format == "table" else to_rows(result.columns()))
        print_summary = print_stdout if self.format == "table" else print_stderr
        destination = f"written to {self.export_path}" if self.export_path else None
        if isinstance(result, Analysis):
            print_summary("; ".join(filter(None, [result.summary, destination])))
            for note in result.notes if self.export_path or self.format != "table" else result.display_notes:
                print_stderr(note)
            if self.plot_path:
                result.plot(self.plot_path)
                print_stderr(f"Figure: {self.plot_path}")
        else:
            print_summary(", ".join(filter(None, [*_list_summary_parts(result), destination])))
            if hint := get_hints(result):
                print_stderr(hint)
        self.write_report(result)

    def write_report(self, result: Any) -> None:
        if self.report_path:
            print_stderr(f"Report: {result.report(self.report_path)}")

    def print_rows(self, column_names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        progress_display.clear()
        if self.format == "table":
            click.echo(table := format_table(column_names, rows), nl=bool(table))
        else:
            (write_csv if self.format == "csv" else write_json)(sys.stdout, column_names, rows)
        sys.stdout.flush()


def _bind_output_options(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run_command(output_format: str, **options: Any) -> None:
        paths = [options.pop(name, None) for name in ("output", "report", "plot")]
        command(output=OutputOptions(output_format, *paths), **options)

    return run_command


def make_output_options(*destination_options: Decorator) -> Decorator:
    """Add `--format`, `destination_options` and `--db` to a command, which receives `output` and `address`."""
    return combine_options(format_option, *destination_options, db_option, _bind_output_options)


result_options = make_output_options(output_option, report_option)


def validate_output_path(path: Path) -> None:
    """Reject `path`, before any work is done, if its directory is missing or it is an input of the command."""
    if not path.absolute().parent.is_dir():
        raise click.UsageError(f"{path} cannot be written: the directory {path.parent} does not exist")
    parameters = click.get_current_context().params
    inputs = [*map(parameters.get, _INPUT_PARAMETERS), *parameters.get("queries", ())]
    for input_path in (Path(value).expanduser() for value in inputs if value):
        if os.path.exists(input_path) and path.exists() and input_path.samefile(path):  # noqa: PTH110
            raise click.UsageError(f"{path} is an input of this command and would be overwritten")


def _list_summary_parts(result: Result) -> list[str | None]:
    return [
        format_count(len(result), _ROW_NOUNS[type(result).__name__]),
        None if isinstance(result, _LISTINGS) else "approximate search" if result.approximate else "exact search",
        None if result.threshold is None else f"threshold {result.threshold:g}",
        "increase -k for more" if result.is_truncated else None,
        "interrupted: partial result" if getattr(result, "interrupted", False) else None,
    ]


def _get_table_rows(result: Result) -> tuple[list[str], Iterable[Sequence[Any]]]:
    """Return the column names and the rows of the terminal table of `result`."""
    if isinstance(result, Motifs):
        return ["motif", "shapes", "within", "id", "centre", "members"], _iter_motif_rows(result)
    return to_rows(result.get_display_columns() if isinstance(result, Analysis) else _select_table_columns(result))


def _select_table_columns(result: Result) -> dict[str, Column]:
    """Return the informative columns of `result`, with the common prefix of the image paths removed."""
    base_columns = result.columns(keys=())
    paths = {path for name in base_columns if name.endswith("image") for path in base_columns[name] if path}
    directories = {PurePath(path).parent.parts for path in paths}
    prefix_length = depth if (depth := count_common_parts(directories)) > 1 else 0  # A root-only prefix is retained.
    short_paths = {path: PurePath(*PurePath(path).parts[prefix_length:]) for path in paths}
    selected: dict[str, Column] = {}
    for name, column in base_columns.items():
        prefix = name.removesuffix("image")
        if name != prefix and f"{prefix}name" not in base_columns:
            selected[name] = [path and str(short_paths[path]) for path in column]
        elif name != prefix and len(directories) > 1:
            selected[f"{prefix}folder"] = [path and str(short_paths[path].parent) for path in column]
        elif not name.endswith(_OMITTED_COLUMN_SUFFIXES + _OMITTED_SEGMENT_COLUMNS) and not (
            name.endswith("page") and set(column) <= {0, 1}
        ):
            selected[name] = column
    # A row with two shapes shows only the `across` key, to limit the table width.
    keys = None if isinstance(result, Shapes | Matches) else {result.origin.across.lower()}
    metadata = list(result.columns(keys).items())[len(base_columns) :]
    selected |= metadata[:_MAX_MATCH_METADATA_COLUMNS] if isinstance(result, Matches) else metadata
    return {name: column for name, column in selected.items() if any(value is not None for value in to_list(column))}


def _iter_motif_rows(motifs: Motifs) -> Iterator[list[Any]]:
    for number, (centre, members) in enumerate(motifs, 1):
        member_names = format_list([_format_flagged_name(member.shape) for member in members])
        radius = f"{members.distances[-1]:.4f}"
        yield [number, len(members) + 1, radius, centre.id, _format_flagged_name(centre), member_names]


def _format_flagged_name(shape: Shape) -> str:
    return f"{shape.name} (low confidence)" if shape.review_reason else shape.name
