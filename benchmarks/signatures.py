"""Measure whole-image search on the public photographs.

`paper`, `copies`, `lookalikes` and `figures` measure accuracy. `speed` needs an idle machine, faiss-cpu and pdqhash.
"""

import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

import shapedex
from harness import make_parser, measure_seconds_per_item, open_temporary_store, parse_job_arguments, print_row
from shapedex_server.copy_detection.descriptors import DESCRIPTOR_BYTES, compute_raster_descriptor
from shapedex_server.copy_detection.grayscale import resize_image
from shapedex_server.copy_detection.image_index import ImageIndex, convert_score_to_radius
from shapedex_server.copy_detection.image_queries import search_by_signature
from shapedex_server.forest.build import Forest
from shapedex_server.readers.raster import Raster
from shapedex_server.signatures.cortical_model import INPUT_SIZE, compute_signature, normalize_signatures
from shapedex_server.signatures.tree_search import search_ontology
from tracing import CROP_VARIANTS, PLATE_PATTERN, make_random_crop

type Edit = Callable[[Image.Image, np.random.Generator], Image.Image]

COPY_COUNT = 200
CROP_COUNT = 100_000
QUERY_COUNT = 500
ROUND_COUNT = 5


def recompress_image(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    image.save(buffer := io.BytesIO(), "JPEG", quality=int(rng.integers(15, 60)))
    return Image.open(buffer)


def rotate_image(image: Image.Image, rng: np.random.Generator, expand: bool = False) -> Image.Image:
    fill_colour = ["black", "white", tuple(rng.integers(256, size=3).tolist())][rng.integers(3)]
    return image.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR, expand, fillcolor=fill_colour)


def crop_image(image: Image.Image, rng: np.random.Generator, min_fraction: float, max_fraction: float) -> Image.Image:
    size = rng.uniform(min_fraction, max_fraction, 2) * image.size
    corner = rng.uniform(0, image.size - size)
    return image.crop((*corner, *(corner + size)))


def adjust_tone(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    gamma = 2 ** rng.uniform(-0.8, 0.8)
    image = image.point(lambda value: 255 * (value / 255) ** gamma)
    image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.6, 1.3))
    return ImageEnhance.Contrast(image).enhance(rng.uniform(0.6, 1.4))


def add_caption(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    image = image.copy()
    ImageDraw.Draw(image).text((10, rng.uniform(0, 0.85) * image.height), "Not for resale", "white", font_size=22)
    return image


def combine_edits(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    image = adjust_tone(ImageOps.mirror(crop_image(image, rng, 0.75, 0.95)), rng)
    return recompress_image(rotate_image(image, rng, expand=rng.random() < 0.5), rng)


EDITS: dict[str, Edit] = {
    "JPEG at quality 15 to 60": recompress_image,
    "resized 0.25 to 2 times": lambda image, rng: ImageOps.scale(image, 2 ** rng.uniform(-2, 1)),
    "stretched to a square": lambda image, _: image.resize((200, 200)),
    "rotated within its frame": rotate_image,
    "mirrored, rotated, frame enlarged": lambda image, rng: rotate_image(ImageOps.mirror(image), rng, expand=True),
    "cropped to 65 to 90% a side": lambda image, rng: crop_image(image, rng, 0.65, 0.9),
    "cropped to 50 to 65% a side": lambda image, rng: crop_image(image, rng, 0.5, 0.65),
    "gamma, brightness and contrast": adjust_tone,
    "white border": lambda image, rng: ImageOps.expand(image, int(rng.integers(10, 60)), "white"),
    "caption": add_caption,
    "cropped, mirrored, tone-mapped, rotated and JPEG": combine_edits,
}


def list_photographs(data_directory: Path) -> list[Path]:
    return sorted((data_directory / "photos").glob("*.jpg"))


def read_rgb_images(paths: Iterable[Path]) -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in paths]


def build_signature_index(signatures: np.ndarray) -> ImageIndex:
    views = np.zeros((len(signatures), DESCRIPTOR_BYTES), np.uint8)
    return ImageIndex(signatures, views, np.zeros(len(signatures), np.bool_))


def count_levels(forest: Forest) -> int:
    """Return the number of levels in the largest tree of `forest`."""
    nodes, level_count = forest.roots[[np.diff(forest.spans[forest.roots]).argmax()]], 0
    while len(nodes):
        children = forest.children[nodes].ravel()
        nodes, level_count = children[children >= 0], level_count + 1
    return level_count


def evaluate_tree_search(data_directory: Path) -> None:
    """Repeat section 4.2 of the paper: each signature is the query, and not finding an identical one is an error."""
    images = read_rgb_images(list_photographs(data_directory))
    signatures = np.array([compute_raster_descriptor(Raster(np.asarray(image))).signature for image in images])
    index = build_signature_index(signatures)
    print_row("γ", "φ", "trees", "levels", "comparisons", "errors")
    for gamma, phi in sorted({*product((0.0, 0.3, 0.6, 0.7, 0.9), [0.9]), *product((0.5, 0.8), (0.8, 0.9, 0.95, 1.0))}):
        ontology = index.get_ontology(gamma)
        results = [search_ontology(ontology, key, phi) for key in normalize_signatures(signatures)]
        error_count = sum(result.scores.max(initial=0) < 1 - 1e-6 for result in results)
        comparison_count = round(np.mean([result.comparison_count for result in results]))
        forest = ontology.forest
        print_row(str(gamma), str(phi), len(forest.roots), count_levels(forest), comparison_count, error_count)
    print_row("exact", "", "", "", "", sum(search_by_signature(index, each, k=1).scores[0] < 1 for each in signatures))


def evaluate_copies(data_directory: Path) -> None:
    """For each edit, print the fractions of copies whose best match is the original, and that are grouped with it."""
    paths, rng = list_photographs(data_directory), np.random.default_rng(1)
    with open_temporary_store() as db, TemporaryDirectory() as copy_directory:
        photos = db.create_collection("photos")
        photos.add(paths, objects="none")
        for method in ("copy", "signature"):
            best_score = max(photos.similar_images(path, k=2, method=method)[1].score for path in paths)
            group_count = len(photos.duplicates(method=method))
            print(f"{method}: different photographs score at most {best_score:.3f}, and form {group_count} groups")
        print_row("edit", "found", "grouped", "wrongly grouped", "found by signature")
        for name, edit in EDITS.items():
            originals_by_copy = {}
            for row in rng.choice(len(paths), COPY_COUNT, replace=False):
                copy_path = Path(copy_directory, f"{row}.png")
                edit(Image.open(paths[row]).convert("RGB"), rng).save(copy_path, compress_level=0)
                originals_by_copy[copy_path] = paths[row]
            recall, signature_recall = (
                np.mean(
                    [
                        [Path(match.image).name for match in photos.similar_images(copy, k=1, method=method)]
                        == [original.name]
                        for copy, original in originals_by_copy.items()
                    ]
                )
                for method in ("copy", "signature")
            )
            photos.add(list(originals_by_copy), objects="none")
            is_correct = [
                len({originals_by_copy.get(path, path).name for path in (Path(group.centre.image), Path(member.image))})
                == 1
                for group in photos.duplicates()
                for member in group.members
            ]
            photos.delete(images=list(originals_by_copy))
            print_row(name, recall, sum(is_correct) / COPY_COUNT, is_correct.count(False), signature_recall)


def evaluate_lookalikes(data_directory: Path) -> None:
    """Count the group members in sets of different but visually similar images."""
    print_row("set", "images", "members of groups")
    for pattern in ("leaf_photos/*/*", "otoliths/**/*.jpg", "plates_*/*.jpg", "squid_fish/*.png"):
        with open_temporary_store() as db:
            collection, paths = db.create_collection("images"), sorted(data_directory.glob(pattern))
            collection.add(paths, objects="none")
            print_row(pattern, len(paths), sum(len(group.members) for group in collection.duplicates()))


def evaluate_figures(data_directory: Path) -> None:
    """Search for the plate of a random crop of each figure in a book, by its pixels and by its outline."""
    print_row("book", "crops", "similar", "search", "either", "0.8 or more", "another plate at 0.8")
    for book in ("plates_butterflies", "plates_diatoms"):
        with open_temporary_store() as db:
            plates, outcomes = db.create_collection("plates"), []
            plates.add(data_directory / book / PLATE_PATTERN)
            for number, shape in enumerate(plates.shapes()):
                plate, rng = Image.open(shape.image).convert("RGB"), np.random.default_rng([1, number])
                query = make_random_crop(plate, shape.outline, CROP_VARIANTS[number % len(CROP_VARIANTS)], rng)
                image_matches, nearest_images = plates.similar_images(query), []
                with suppress(shapedex.InvalidInput):  # The crop has no figure.
                    nearest_images = [match.shape.image for match in plates.search(query, k=1)]
                hits = [[match.image for match in image_matches[:1]] == [shape.image], nearest_images == [shape.image]]
                copies = {match.image for match in image_matches if match.score >= 0.8}
                outcomes.append([*hits, any(hits), shape.image in copies, bool(copies - {shape.image})])
            print_row(book, len(outcomes), *np.mean(outcomes, axis=0))


def measure_microseconds(function: Callable[[Any], object], items: Sequence[Any], batch_size: int = 1) -> int:
    """Return the median time of `function` on one of `items`, divided by `batch_size`."""
    function(items[0])
    return round(np.median([measure_seconds_per_item(function, items) for _ in range(ROUND_COUNT)]) / batch_size * 1e6)


def compute_crop_signatures(images: Sequence[Image.Image], crop_count: int, seed: int) -> np.ndarray:
    """Return the nonzero signatures of `crop_count` random crops of `images`."""
    images, rng = [image.convert("L") for image in images], np.random.default_rng(seed)
    crops = (np.asarray(crop_image(images[number % len(images)], rng, 0.3, 1.0)) for number in range(crop_count))
    signatures = np.array([compute_signature(resize_image(crop, INPUT_SIZE, INPUT_SIZE)) for crop in crops])
    return signatures[signatures.any(axis=1)]


def measure_speed(data_directory: Path) -> None:
    """Time each library on one thread, singly and in one batch. The queries are crops that are not stored."""
    import faiss
    import pdqhash
    from scipy.spatial import KDTree

    faiss.omp_set_num_threads(1)
    images = read_rgb_images(list_photographs(data_directory))
    arrays = [np.asarray(image) for image in images]
    print_row("microseconds for", "one", "one of a batch")
    print_row(
        "signature and descriptor", measure_microseconds(compute_raster_descriptor, list(map(Raster, arrays))), ""
    )
    print_row("PDQ hash", measure_microseconds(pdqhash.compute, arrays), "")

    signatures, queries = (
        compute_crop_signatures(images, CROP_COUNT, 1),
        compute_crop_signatures(images, QUERY_COUNT, 2),
    )
    index, keys = build_signature_index(signatures), normalize_signatures(queries).astype(np.float32)
    flat_index, tree = faiss.IndexFlat(signatures.shape[1], faiss.METRIC_L1), KDTree(normalize_signatures(signatures))
    flat_index.add(normalize_signatures(signatures).astype(np.float32))
    for k in (1, 10):
        search_one = partial(search_by_signature, index, k=k)
        search_batch = partial(index.search_signatures, k=k, radius=convert_score_to_radius(-1), mask=None)
        scores = np.array([search_one(query).scores for query in queries])
        assert np.allclose(1 - scores, flat_index.search(keys, k)[0], atol=1e-5), "the scores differ from brute force"
        timings = measure_microseconds(search_one, queries), measure_microseconds(search_batch, [queries], len(keys))
        print_row(f"shapedex, nearest {k}", *timings)
        baselines = {"FAISS flat L1": partial(flat_index.search, k=k), "SciPy k-d tree": partial(tree.query, k=k, p=1)}
        for name, search in baselines.items():
            timings = measure_microseconds(search, keys[:, None]), measure_microseconds(search, [keys], len(keys))
            print_row(f"{name}, nearest {k}", *timings)


JOBS = {
    "paper": evaluate_tree_search,
    "copies": evaluate_copies,
    "lookalikes": evaluate_lookalikes,
    "figures": evaluate_figures,
    "speed": measure_speed,
}

if __name__ == "__main__":
    arguments = parse_job_arguments(make_parser(__doc__), JOBS)
    for job_name in arguments.jobs:
        print(f"\n{job_name}")
        JOBS[job_name](arguments.data)
