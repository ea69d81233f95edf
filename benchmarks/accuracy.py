"""Measure the retrieval accuracy of the metrics on labelled shapes. The `baselines` job needs pyefd."""

import csv
import gzip
import tempfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.distance import cdist

import shapedex
from harness import make_parser, open_temporary_store, parse_job_arguments

METRICS = ("euclidean", "dtw", "elastic")
MPEG7_CLASS_SIZE = 20
BULLSEYE_RANK = 2 * MPEG7_CLASS_SIZE - 1  # The query itself is the 40th result.
DIGIT_COUNT = 2000
HU_DEGREES = np.array([1, 2, 2, 2, 4, 3, 4])  # The polynomial degree of each invariant in the moments.


def iter_rankings(collection: shapedex.Collection, shapes: list, k: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each ranking method's name, and the `(len(shapes), k)` indices of every shape's nearest neighbours."""
    index_by_id = {shape.id: index for index, shape in enumerate(shapes)}
    for metric, context in product(METRICS, (False, True)):
        results = collection.search_many(shapes, k=k, metric=metric, context=context)
        neighbours = np.array([[index_by_id[match.shape.id] for match in result] for result in results])
        yield f"{metric} with context" if context else metric, neighbours


def parse_mpeg7_classes(paths: list) -> np.ndarray:
    return np.unique([Path(path).name.rsplit("-", 1)[0] for path in paths], return_inverse=True)[1]


def format_bullseye_scores(classes: np.ndarray, neighbours: np.ndarray) -> str:
    """The metrics' constants were selected on the classes with an even index."""
    scores = 100 * (1 + (classes[neighbours] == classes[:, None]).sum(1)) / MPEG7_CLASS_SIZE
    tuning_score, held_out_score = (scores[classes % 2 == parity].mean() for parity in (0, 1))
    return f"{scores.mean():.1f}% (tuning half {tuning_score:.1f}%, held-out half {held_out_score:.1f}%)"


def evaluate_bullseye(db: shapedex.Database, data_directory: Path) -> Iterator[str]:
    collection = db.create_collection("mpeg7")
    collection.add(data_directory / "mpeg7", objects="one")
    shapes = list(collection.shapes())
    classes = parse_mpeg7_classes([shape.image for shape in shapes])
    for name, neighbours in iter_rankings(collection, shapes, BULLSEYE_RANK):
        yield f"{name}: {format_bullseye_scores(classes, neighbours)}"


def evaluate_baselines(_: shapedex.Database, data_directory: Path) -> Iterator[str]:
    """Score the common variants of Hu moments and elliptic Fourier descriptors, on OpenCV's contours."""
    import cv2
    import pyefd

    def trace_contour(path: Path) -> np.ndarray:
        mask = np.asarray(Image.open(path).convert("L")) > 127
        mask ^= mask[[0, 0, -1, -1], [0, -1, 0, -1]].all()
        return max(cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)

    def score_features(features: np.ndarray, norm: str) -> str:
        distances = cdist(features, features, norm)
        np.fill_diagonal(distances, np.inf)
        return format_bullseye_scores(classes, np.argsort(distances, kind="stable")[:, :BULLSEYE_RANK])

    paths = sorted((data_directory / "mpeg7").glob("*.png"))
    classes, contours = parse_mpeg7_classes(paths), [trace_contour(path) for path in paths]
    moments = np.array([cv2.HuMoments(cv2.moments(contour)).ravel() for contour in contours])
    logs = np.log10(np.maximum(abs(moments), 1e-30))
    variants = {"signed logs": np.sign(moments) * logs, "logs": logs, "roots": 10 ** (logs / HU_DEGREES)}
    for name, features in variants.items():
        yield f"OpenCV Hu moments, {name}: {score_features(features, 'cityblock')}"
    signed = np.array([pyefd.elliptic_fourier_descriptors(item[:, 0], 20, normalize=True).ravel() for item in contours])
    for (name, features), norm in product([("signed", signed), ("unsigned", abs(signed))], ("euclidean", "cityblock")):
        yield f"pyefd, 20 harmonics, {name}, {norm}: {score_features(features, norm)}"


def evaluate_precision(collection: shapedex.Collection, get_label: Callable[[Path], object]) -> Iterator[str]:
    shapes = list(collection.shapes())
    labels = np.array([get_label(Path(shape.image)) for shape in shapes])
    for name, neighbours in iter_rankings(collection, shapes, 9):
        is_correct = labels[neighbours] == labels[:, None]
        yield f"{name}: precision {is_correct[:, 0].mean():.1%} at rank 1, {is_correct.mean():.1%} at rank 9"


def evaluate_leaves(db: shapedex.Database, data_directory: Path) -> Iterator[str]:
    collection = db.create_collection("leaves")
    collection.add(data_directory / "leaf_photos", objects="one")
    return evaluate_precision(collection, lambda path: path.parent.name)


def evaluate_digits(db: shapedex.Database, data_directory: Path) -> Iterator[str]:
    """Use the last 2,000 test digits, at any rotation and reflection. The first 300 validated the constants."""

    def read_idx(name: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((data_directory / "mnist" / name).read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    images = read_idx("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)[-DIGIT_COUNT:]
    labels = read_idx("t10k-labels-idx1-ubyte.gz", 8)[-DIGIT_COUNT:]
    collection = db.create_collection("digits")
    with tempfile.TemporaryDirectory() as directory:
        for index, image in enumerate(images):
            Image.fromarray(image).save(f"{directory}/{index}.png")
        collection.add(directory, objects="one")
    return evaluate_precision(collection, lambda path: labels[int(path.stem)])


def evaluate_ucr(db: shapedex.Database, data_directory: Path) -> Iterator[str]:
    """Measure the 1-NN error with every series randomly shifted. The published errors are for unshifted series."""
    rng = np.random.default_rng(0)

    def read_shifted_series(path: Path) -> tuple[np.ndarray, np.ndarray]:
        rows = np.loadtxt(path)
        return rows[:, 0], np.array([np.roll(row, rng.integers(len(row))) for row in rows[:, 1:]])

    with (data_directory / "ucr" / "DataSummary.csv").open() as table:
        published = {row["Name"]: row for row in csv.DictReader(table)}
    for path in sorted((data_directory / "ucr").glob("*/*_TEST.tsv")):
        name = path.parent.name
        train_labels, train_series = read_shifted_series(path.with_name(f"{name}_TRAIN.tsv"))
        test_labels, test_series = read_shifted_series(path)
        collection = db.create_collection(name.lower(), length=train_series.shape[1], normalize="zscore")
        collection.add_series(train_series, names=map(str, range(len(train_series))))
        for metric, column in (("euclidean", "ED (w=0)"), ("dtw", "DTW (learned_w) ")):
            nearest = [int(result[0].shape.name) for result in collection.search_many(test_series, k=1, metric=metric)]
            error, published_error = np.mean(train_labels[nearest] != test_labels), published[name][column].split()[0]
            yield f"{name}, {metric}: error {error:.3f}; published, unshifted {float(published_error):.3f}"


JOBS = {
    "bullseye": evaluate_bullseye,
    "baselines": evaluate_baselines,
    "leaves": evaluate_leaves,
    "digits": evaluate_digits,
    "ucr": evaluate_ucr,
}


def main() -> None:
    arguments = parse_job_arguments(make_parser(__doc__), JOBS)
    with open_temporary_store() as db:
        for job in arguments.jobs:
            for line in JOBS[job](db, arguments.data):
                print(f"{job}: {line}", flush=True)


if __name__ == "__main__":
    main()
