"""Measure segmentation accuracy on the public plates and photographs, through the public API."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import shapedex
from harness import make_parser, open_temporary_store, parse_job_arguments

CROP_MARGIN = 12  # Pixels.
# Each side of a random crop has a margin in one of these ranges, as a fraction of the figure's size.
MARGIN_RANGES = ((-0.01, 0.03), (0.03, 0.12), (0.12, 0.35))
CROP_VARIANTS = ("white corners", "black corners", "transparent corners", "background corners", "rotated first")
PLATE_PATTERN = "*[0-9].jpg"  # Excludes the endpapers.
MAX_RANK = 10


def add_files(db: shapedex.Database, paths: Path | list[Path]) -> shapedex.Collection:
    collection = db.create_collection(f"collection{len(db.collections())}")
    collection.add(paths)
    return collection


def rasterize_outline(outline: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    mask = Image.new("1", size)
    ImageDraw.Draw(mask).polygon(outline.ravel().tolist(), fill=1)
    return np.asarray(mask)


def compute_iou(mask: np.ndarray, other_mask: np.ndarray) -> float:
    return np.count_nonzero(mask & other_mask) / np.count_nonzero(mask | other_mask)


def score_main_figure(collection: shapedex.Collection, image: Image.Image, expected: np.ndarray) -> float:
    """Return the IoU of the main figure of `image` with the outline `expected`, or 0 if none is detected."""
    try:
        outline = collection.trace(image).outline
    except shapedex.InvalidInput:
        return 0
    return compute_iou(rasterize_outline(expected, image.size), rasterize_outline(outline, image.size))


def format_ious(ious: list[float]) -> str:
    correct_count = sum(iou >= 0.9 for iou in ious)
    return (
        f"{correct_count} of {len(ious)} have an IoU of 0.9 or more; median {np.median(ious):.3f}, min {min(ious):.3f}"
    )


def read_figure_counts(data_directory: Path) -> dict[Path, int]:
    with (data_directory / "plate_counts.csv").open() as table:
        return {data_directory / row["file"]: int(row["figures"]) for row in csv.DictReader(table)}


def rotate_figure(image: Image.Image, outline: np.ndarray, degrees: float, **options) -> tuple[Image.Image, np.ndarray]:
    """Rotate `image` onto an expanded canvas, and `outline` with it."""
    rotated = image.rotate(degrees, expand=True, **options)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return rotated, (outline - np.divide(image.size, 2)) @ [[cos, -sin], [sin, cos]] + np.divide(rotated.size, 2)


def crop_figure(image: Image.Image, outline: np.ndarray, margins: np.ndarray) -> tuple[Image.Image, np.ndarray]:
    """Crop `image` around `outline`, with the left, top, right and bottom `margins` in pixels."""
    low = np.maximum(outline.min(axis=0) - margins[:2], 0).astype(int)
    high = np.minimum(outline.max(axis=0) + margins[2:], image.size).astype(int)
    return image.crop(np.r_[low, high].tolist()), outline - low


def estimate_background_colour(image: Image.Image) -> tuple[int, ...]:
    return tuple(np.median(np.asarray(image)[[0, -1]], axis=(0, 1)).astype(int))


def make_random_crop(plate: Image.Image, outline: np.ndarray, variant: str, rng: np.random.Generator) -> Image.Image:
    """Crop, rotate and encode a figure of the RGB `plate` as a user might. `variant` is one of `CROP_VARIANTS`."""
    degrees, resample = rng.uniform(0, 360), rng.choice([Image.NEAREST, Image.BILINEAR, Image.BICUBIC])
    margins = rng.uniform(*rng.choice(MARGIN_RANGES, 4).T) * np.ptp(outline, axis=0).mean()
    if variant == "rotated first":
        image, _ = crop_figure(*rotate_figure(plate, outline, degrees, resample=resample, fillcolor="white"), margins)
    else:
        image, _ = crop_figure(plate, outline, margins)
        colour = variant.split()[0]
        fill = {"background": estimate_background_colour(plate), "transparent": None}.get(colour, colour)
        image = (image if fill else image.convert("RGBA")).rotate(degrees, resample, expand=True, fillcolor=fill)
    if rng.random() < 0.3:
        image = image.transpose(Image.FLIP_LEFT_RIGHT)
    if rng.random() < 0.3:
        image = image.resize(tuple(np.ceil(np.multiply(image.size, rng.uniform(0.5, 1))).astype(int)))
    buffer, is_lossless = io.BytesIO(), rng.random() < 0.3 or image.mode == "RGBA"
    image.save(buffer, "PNG" if is_lossless else "JPEG", quality=int(rng.integers(75, 96)), compress_level=0)
    return Image.open(buffer)


def evaluate_plates(db: shapedex.Database, data_directory: Path, _: int) -> Iterator[str]:
    expected = read_figure_counts(data_directory.resolve())
    actual = Counter(Path(shape.image) for shape in add_files(db, list(expected)).shapes())
    errors = [
        f"{path.name} gives {actual[path]} for {count}" for path, count in expected.items() if actual[path] != count
    ]
    yield "; ".join([f"{len(expected) - len(errors)} of {len(expected)} give the exact count", *errors])


def evaluate_lithics(db: shapedex.Database, data_directory: Path, _: int) -> Iterator[str]:
    plate_path = next((data_directory / "plate_lithics").glob("*_clean.jpeg"))
    outlines, ious = [shape.outline for shape in add_files(db, plate_path).shapes()], []
    centres = np.array([outline.mean(axis=0) for outline in outlines])
    for path in sorted((data_directory / "plate_lithics" / "separated").glob("*.jpg")):
        expected = np.asarray(Image.open(path).convert("L")) < 128
        nearest = np.hypot(*(centres - np.argwhere(expected).mean(axis=0)[::-1]).T).argmin()
        ious.append(compute_iou(expected, rasterize_outline(outlines[nearest], expected.shape[::-1])))
    yield format_ious(ious + [0.0] * (len(outlines) - len(ious)))  # A false detection has an IoU of 0.


def evaluate_otoliths(db: shapedex.Database, data_directory: Path, _: int) -> Iterator[str]:
    collection, ious = db.create_collection("otoliths"), []
    for path in sorted((data_directory / "otoliths" / "reference_outlines").glob("*/*.txt")):
        image = Image.open(data_directory / "otoliths" / path.parent.name / f"{path.stem}.jpg")
        expected = np.loadtxt(path) * (1, -1) + (0, image.height)  # The reference has y up.
        ious.append(score_main_figure(collection, image, expected))
    yield format_ious(ious)


def evaluate_crops(db: shapedex.Database, data_directory: Path, _: int) -> Iterator[str]:
    """Crop and rotate each figure of the colour plates, and compare its outline with the one on its plate."""
    rng, ious = np.random.default_rng(0), []
    collection = add_files(db, [path for path in read_figure_counts(data_directory) if Image.open(path).mode == "RGB"])
    for shape in collection.shapes():
        crop = crop_figure(Image.open(shape.image), shape.outline, np.full(4, CROP_MARGIN))
        for fill in ("white", "black", estimate_background_colour(crop[0])):
            rotated = rotate_figure(*crop, rng.uniform(0, 360), resample=Image.BICUBIC, fillcolor=fill)
            ious.append(score_main_figure(collection, *rotated))
    yield format_ious(ious)


def evaluate_retrieval(db: shapedex.Database, data_directory: Path, seed: int) -> Iterator[str]:
    """Search all figures of a book for random crops of each figure."""
    for book, crop_count in (("plates_butterflies", 5), ("plates_diatoms", 1)):
        collection, results = add_files(db, data_directory / book / PLATE_PATTERN), []
        plate_indices = {image.image: index for index, image in enumerate(collection.images())}
        for row, shape in enumerate(collection.shapes()):
            plate = Image.open(shape.image).convert("RGB")
            for crop_index in range(crop_count):
                variant = CROP_VARIANTS[(row + crop_index) % len(CROP_VARIANTS)]
                query = make_random_crop(plate, shape.outline, variant, np.random.default_rng([seed, row, crop_index]))
                try:
                    matches = [match.shape for match in collection.search(query, k=MAX_RANK)]
                except shapedex.InvalidInput:  # No figure was detected.
                    matches = []
                results.append((plate_indices[shape.image] % 2, variant, matches[:1] == [shape], shape in matches))
        parities, variants, is_first, is_listed = map(np.array, zip(*results, strict=True))
        subsets = {"all": parities >= 0, "even plates": parities == 0, "odd plates": parities == 1}
        subsets |= {variant: variants == variant for variant in CROP_VARIANTS}
        accuracies = [f"{name} {is_first[mask].mean():.1%} of {mask.sum()}" for name, mask in subsets.items()]
        yield f"{book}, top-1 accuracy: {'; '.join(accuracies)}; top-{MAX_RANK} accuracy {is_listed.mean():.1%}"


JOBS = {
    "plates": evaluate_plates,
    "lithics": evaluate_lithics,
    "otoliths": evaluate_otoliths,
    "crops": evaluate_crops,
    "retrieval": evaluate_retrieval,
}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the random crops")
    arguments = parse_job_arguments(parser, JOBS)
    with open_temporary_store() as db:
        for job in arguments.jobs:
            for line in JOBS[job](db, arguments.data, arguments.seed):
                print(f"{job}: {line}", flush=True)


if __name__ == "__main__":
    main()
