"""The `demo` command, which needs no input data."""

from pathlib import Path

import click

from shapedex.cli.options import open_database
from shapedex.cli.output import OutputOptions
from shapedex.cli.terminal import print_stdout, quote_arguments
from shapedex.demo.output_directory import STORE_NAME, OutputDirectory
from shapedex.formatting import format_count
from shapedex_proto.common.errors import InvalidInput

_COLLECTION_NAME, _LABEL_TABLE_NAME, _REPORT_NAME = "specimens", "labels.csv", "motifs.html"


@click.command("demo")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path), default="shapedex-demo")
def run_demo(directory: Path) -> None:
    """Draw synthetic plates, and find their motifs.

    The plates, a table of labels, a store and a report are written to DIRECTORY, by default ./shapedex-demo.
    """
    from shapedex.demo.plates import PLATE_NAMES, format_label_table, render_plates
    from shapedex.report import render_report

    output_directory = OutputDirectory(directory)
    try:
        output_directory.prepare([*PLATE_NAMES, _LABEL_TABLE_NAME, STORE_NAME, _REPORT_NAME])
        store_path = output_directory.register_file(STORE_NAME)
    except OSError as error:
        raise InvalidInput(f"{error.filename}: cannot be used as the output directory: {error.strerror}") from None
    plate_paths = [output_directory.save_file(name, content).absolute() for name, content in render_plates()]
    output_directory.save_file(_LABEL_TABLE_NAME, format_label_table().encode())
    print_stdout(f"Drew {len(plate_paths)} plates of synthetic specimens in {directory}.")
    with open_database(str(store_path.absolute()), create=True) as db:
        specimens = db.create_collection(_COLLECTION_NAME, exist_ok=True)
        if failures := specimens.add(plate_paths).failed:
            raise InvalidInput(": ".join(failures[0]))
        click.echo(f"Found {format_count(len(specimens), 'shape')}, and dropped captions and dust. These recur:\n")
        motifs = specimens.motifs()
        OutputOptions().write_result(motifs)
        report_path = output_directory.save_file(_REPORT_NAME, render_report(motifs).encode())
    click.echo(f"\nOpen the report in a browser: {report_path.absolute().as_uri()}")
    print_stdout(f"Or browse, correct and search the specimens: {quote_arguments('shapedex', 'ui', str(store_path))}")
    click.echo("\nNext, find the two specimens that are least similar to any other:")
    path_options = quote_arguments("--db", str(store_path), "--report", str(directory / "discords.html"))
    print_stdout(f"  shapedex discords {_COLLECTION_NAME} -k 2 {path_options}")
    click.echo("Or try your own images:\n  shapedex motifs DIRECTORY --report motifs.html")
