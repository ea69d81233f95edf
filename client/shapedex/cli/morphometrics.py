"""The commands that measure shapes and analyse their variation."""

from functools import partial
from typing import Any

import click

from shapedex.cli.collection_arguments import open_collections
from shapedex.cli.options import ingest_options, make_query_options, where_option
from shapedex.cli.output import OutputOptions, make_output_options, output_option, plot_option, report_option
from shapedex.cli.queries import make_command, resolve_query
from shapedex.collection import Collection
from shapedex.files import find_files

_analysis_options = make_output_options(output_option, plot_option, report_option)
_make_command = partial(make_command, output_options=_analysis_options)

measure_command = _make_command(
    "measure",
    Collection.measure_shapes,
    "Measure each shape, in millimetres if it has a scale.",
    query_options=where_option,
)
morphospace_command = _make_command(
    "morphospace", Collection.fit_morphospace, "Compute the principal components of the aligned outlines."
)
means_command = _make_command("means", Collection.compute_mean_shapes, "Compute the mean shape of each group.")
compare_command = _make_command("compare", Collection.compare_groups, "Test whether groups differ in shape.")
cluster_command = _make_command(
    "cluster",
    Collection.cluster_shapes,
    "Cluster the shapes hierarchically.\n\nWith --output FILE.nwk, write the tree.",
)
distances_command = _make_command(
    "distances", Collection.compute_distance_matrix, "Compute the distances between all pairs of shapes."
)
fourier_command = _make_command(
    "fourier", Collection.compute_fourier_descriptors, "Compute normalised elliptic Fourier descriptors."
)


@click.command("classify")
@click.argument("collection")
@click.argument("queries", nargs=-1)
@click.option("--id", "shape_ids", type=int, multiple=True, help="Classify a stored shape. May be repeated.")
@click.option(
    "--query-where", metavar="SQL", help='Classify the stored shapes that satisfy it, such as "species IS NULL".'
)
@make_query_options(Collection.classify_shapes)
@ingest_options
@_analysis_options
def classify_shapes(
    address: str,
    collection: str,
    queries: tuple[str, ...],
    shape_ids: tuple[int, ...],
    query_where: str | None,
    output: OutputOptions,
    **options: Any,
) -> None:
    """Predict the label of each query.

    The classifier is fitted to the labelled shapes in COLLECTION. A query is an image, a file with one outline, a
    directory of such files, or a stored shape's name.
    """
    if not (queries or shape_ids or query_where):
        raise click.UsageError("specify QUERIES, --id or --query-where")
    with open_collections(address, [collection], options) as [shapes]:
        inputs: list[Any] = []
        for query in (resolve_query(shapes, name, None) for name in queries):
            inputs += [file.path for file in find_files(query)] if isinstance(query, str) else [query]
        inputs += [resolve_query(shapes, None, shape_id) for shape_id in shape_ids]
        inputs += list(shapes.shapes(query_where)) if query_where else []
        result = shapes.classify_shapes(inputs, **options)
        output.write_result(result[0] if len(result) == 1 else result)
