"""Measure the morphometric calls: their scaling, Fourier descriptors against pyefd, and classification errors.

`scaling` and `fourier` are timings, and need an idle machine. `classification` and `novelty` are not.
"""

import argparse
import csv
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import shapedex
from elastic import BATCH_SIZE, generate_warped_outlines
from harness import (
    format_duration,
    import_evaluation_module,
    make_parser,
    measure_interleaved,
    measure_seconds,
    open_temporary_store,
    parse_job_arguments,
    print_row,
)

LABEL_COUNT = 20
QUERY_INTERVAL = 200  # One shape in this many is classified, against all the others.
FOURIER_COUNT = 2000


def create_warped_collection(db: shapedex.Database, data_directory: Path, count: int) -> shapedex.Collection:
    """Add `count` outlines of 512 points, each a warped copy of one of `LABEL_COUNT` silhouettes."""
    outlines = import_evaluation_module(data_directory, "workloads").load_silhouette_outlines(data_directory / "mpeg7")
    collection, rng = db.create_collection(f"warped{len(db.collections())}"), np.random.default_rng(0)
    for label, base_outline in enumerate(outlines[:: len(outlines) // LABEL_COUNT]):
        for start in range(0, count // LABEL_COUNT, BATCH_SIZE):
            batch = generate_warped_outlines(base_outline[None], min(BATCH_SIZE, count // LABEL_COUNT - start), rng)
            collection.add_outlines(list(batch), metadata={"label": label})
    return collection


def time_scaling(db: shapedex.Database, arguments: argparse.Namespace) -> None:
    """The first row includes loading the kernels. The classification includes training."""
    print_row("shapes", "adding", "measure_shapes", "fit_morphospace", "compute_mean_shapes", "classify_shapes")
    for count in (QUERY_INTERVAL, arguments.count // 10, arguments.count):
        print_row(f"{count:,}", *map(format_duration, measure_linear_calls(db, arguments.data, count)))


def measure_linear_calls(db: shapedex.Database, data_directory: Path, count: int) -> list[float]:
    start_time = time.perf_counter()
    collection, condition = create_warped_collection(db, data_directory, count), f"id % {QUERY_INTERVAL} = 0"
    add_seconds, queries = time.perf_counter() - start_time, list(collection.shapes(condition))
    calls = (
        collection.measure_shapes,
        collection.fit_morphospace,
        partial(collection.compute_mean_shapes, "label"),
        partial(collection.classify_shapes, queries, "label", where=f"NOT ({condition})"),
    )
    return [add_seconds, *map(measure_seconds, calls)]


def time_fourier(db: shapedex.Database, arguments: argparse.Namespace) -> None:
    import pyefd

    collection = create_warped_collection(db, arguments.data, min(arguments.count, FOURIER_COUNT))
    outlines = [np.vstack([shape.outline, shape.outline[:1]]) for shape in collection.shapes()]
    collection.compute_fourier_descriptors()
    seconds, pyefd_seconds = measure_interleaved(
        lambda _: measure_seconds(collection.compute_fourier_descriptors),
        lambda _: measure_seconds(
            lambda: [pyefd.elliptic_fourier_descriptors(each, 20, normalize=True) for each in outlines]
        ),
    )
    print(
        f"{len(outlines):,} outlines: {format_duration(seconds)} from the store, pyefd {format_duration(pyefd_seconds)}"
    )
    print(f"{pyefd_seconds / seconds:.1f} times as fast")


def iter_labelled_collections(db: shapedex.Database, data_directory: Path) -> Iterator[shapedex.Collection]:
    """Yield the public sets, each with the metadata key `label`."""

    def read_labels(path: Path, key: str) -> dict[str, str]:
        with path.open() as table:
            return {row["name"]: row[key] for row in csv.DictReader(table)}

    outline_directory = data_directory / "outline_files/xy_momocs"
    authors = read_labels(outline_directory / "hearts_labels.csv", "aut")
    countries = read_labels(data_directory / "arrowheads/labels.csv", "country")
    for name, path, get_label in (
        ("leaves by species", data_directory / "leaf_photos", lambda shape: shape.folder),
        ("MPEG-7 by class", data_directory / "mpeg7", lambda shape: shape.name.rsplit("-", 1)[0]),
        ("hearts by author", outline_directory / "hearts", lambda shape: authors[Path(shape.image).stem]),
        ("arrowheads by country", data_directory / "arrowheads/outlines.csv", lambda shape: countries[shape.name]),
    ):
        collection = db.create_collection(name, objects="one", exist_ok=True)
        collection.add(path)
        shapes = list(collection.shapes())
        collection.set_metadata(shapes, [{"label": get_label(shape)} for shape in shapes])
        collection.confirm_shapes(shapes)
        yield collection


def evaluate_classification(db: shapedex.Database, arguments: argparse.Namespace) -> None:
    print_row("set", "shapes", "labels", "ten-fold error", "predicted error", "leave-one-out error of the elastic 1-NN")
    for collection in iter_labelled_collections(db, arguments.data):
        shapes = list(collection.shapes())
        labels = np.array([shape.metadata["label"] for shape in shapes])
        predictions = [result[0] for result in collection.classify_shapes(shapes, "label", k=1)]
        nearest = [result[0].shape.metadata["label"] for result in collection.search_many(shapes, 1, metric="elastic")]
        error = np.mean(labels != [prediction.label for prediction in predictions])
        predicted_error = 1 - np.mean([prediction.probability for prediction in predictions])
        print_row(collection.name, len(shapes), len(set(labels)), error, predicted_error, np.mean(labels != nearest))


def evaluate_novelty(db: shapedex.Database, arguments: argparse.Namespace) -> None:
    """Withhold each fifth of the labels in turn, and a tenth of the other shapes."""
    print_row("set", "flagged among the unknown groups", "flagged among the known groups")
    for collection in iter_labelled_collections(db, arguments.data):
        labels, flags = sorted({shape.metadata["label"] for shape in collection.shapes()}), {True: [], False: []}
        for fold in range(5 if len(labels) >= 10 else 0):
            condition = f"label IN ({', '.join(map(repr, labels[fold::5]))}) OR id % 10 = {fold}"
            queries = list(collection.shapes(condition))
            results = collection.classify_shapes(queries, "label", k=1, where=f"NOT ({condition})")
            for shape, result in zip(queries, results, strict=True):
                flags[shape.metadata["label"] in labels[fold::5]].append(result.is_novel)
        if flags[True]:
            print_row(collection.name, np.mean(flags[True]), np.mean(flags[False]))


JOBS = {
    "scaling": time_scaling,
    "fourier": time_fourier,
    "classification": evaluate_classification,
    "novelty": evaluate_novelty,
}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="the larger shape count of `scaling`")
    arguments = parse_job_arguments(parser, JOBS)
    with open_temporary_store() as db:
        for job in arguments.jobs:
            JOBS[job](db, arguments)


if __name__ == "__main__":
    main()
