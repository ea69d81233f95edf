"""Fit and check the confidence of outlines: python benchmarks/confidence.py [--fit] [--count 600]

The training set is half of the field photographs, synthetic plates made from the butterflies in that half, and outlines
that are model-labelled as correct. The other half, its plates and the herbarium sheets are held out. `--fit` prints
the coefficients for `segmentation/confidence.py`; without it, the script checks the current ones.
"""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy.optimize import minimize
from scipy.special import expit

from harness import make_parser
from shapedex_server.readers.raster import Raster
from shapedex_server.segmentation.confidence import COEFFICIENTS, compute_confidence
from shapedex_server.segmentation.pipeline import segment_image
from shapedex_server.segmentation.settings import TracingSettings

PLATE_SIZE = 400
MIN_IOU, MIN_PLANT_FRACTION = 0.85, 0.5
# The last two defects hardly occur in the training set. Their coefficients are bounded so that either flags an outline.
MIN_RULE_COEFFICIENT = 5
# Real outlines count this many times, because the synthetic plates are harder than most collections.
REAL_OUTLINE_WEIGHT = 3
L2_PENALTY = 0.03

type Sample = tuple[np.ndarray, np.ndarray]
"""RGB pixels and their boolean ground-truth mask."""


def load_samples(paths: list[Path], mask_directory: Path) -> list[Sample]:
    return [
        (
            np.asarray(Image.open(path).convert("RGB")),
            np.asarray(Image.open(mask_directory / f"{path.stem}.png").convert("L")) > 127,
        )
        for path in paths
    ]


def generate_noise(rng: np.random.Generator, cell_count: int) -> np.ndarray:
    cells = rng.normal(size=(cell_count, cell_count, 3)).astype(np.float32)
    return cv2.resize(cells, (PLATE_SIZE, PLATE_SIZE), interpolation=cv2.INTER_CUBIC)


def generate_plate(sample: Sample, rng: np.random.Generator) -> Sample:
    """Print the subject of `sample` on stained paper. It may have low contrast, cast a shadow, or cross the border."""
    pixels, mask = sample
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    center = np.array([x + width / 2, y + height / 2])
    scale = rng.uniform(0.3, 0.85) * PLATE_SIZE / np.hypot(width, height) * 1.15
    transform = cv2.getRotationMatrix2D(center.tolist(), rng.uniform(0, 360), scale)
    transform[:, 2] += PLATE_SIZE * (0.5 + rng.normal(0, 0.25 if rng.random() < 0.15 else 0.03, 2)) - center
    subject, alpha = (
        cv2.warpAffine(array.astype(np.float32), transform, (PLATE_SIZE, PLATE_SIZE)) for array in (pixels, mask)
    )
    paper = np.float32(rng.uniform(190, 240) - rng.uniform(0, 1) * np.array([0, 8, 35]))
    if rng.random() < 0.6:  # The lighter parts of the wings take nearly the color of the paper.
        luma = cv2.GaussianBlur(subject.mean(axis=2), (0, 0), 1)
        low, high = np.quantile(
            cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[mask], np.array([0.5, 1]) * rng.uniform(0.3, 0.95)
        )
        blend = np.clip((luma - low) / (high - low + 1), 0, 1)[..., None]
        tint = rng.choice([-1, -1, 1]) * rng.uniform(5, 30) + rng.normal(0, 4, 3)
        subject += blend * (paper + tint + 3 * generate_noise(rng, 30)[..., :1] - subject)
    canvas = paper + rng.uniform(0, 2) * generate_noise(rng, 10) + rng.uniform(0, 6) * generate_noise(rng, 3)[..., :1]
    if rng.random() < 0.3:
        shadow = cv2.GaussianBlur(np.roll(alpha, rng.integers(-12, 13, 2), (0, 1)), (0, 0), rng.uniform(2, 10))
        canvas *= 1 - rng.uniform(0.1, 0.5) * shadow[..., None]
    canvas += alpha[..., None] * (subject - canvas)
    canvas = (
        cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.3, 1.2))
        + rng.uniform(0.5, 5) * generate_noise(rng, PLATE_SIZE // 2)[..., :1]
    )
    file = io.BytesIO()
    Image.fromarray(canvas.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=int(rng.integers(60, 95)))
    # The part beyond the border counts as missed, so the mask is padded with its area.
    missing_rows = round(max(mask.sum() * scale**2 - alpha.sum(), 0) / PLATE_SIZE)
    return np.asarray(Image.open(file)), np.pad(alpha > 0.5, ((0, missing_rows), (0, 0)), constant_values=True)


def measure_outlines(
    samples: Iterator[Sample], max_count: int | None, is_partial: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the defects of the `max_count` largest outlines of each sample, and whether each is correct.

    An outline is correct if it has MIN_IOU with the mask; with `is_partial`, if the mask covers MIN_PLANT_FRACTION.
    """
    defects, is_correct = [], []
    for pixels, mask in samples:
        segmentation, window = segment_image(Raster(pixels), TracingSettings())
        if segmentation is None or segmentation.defects is None:
            continue
        indices = np.flatnonzero(segmentation.reasons == "")
        for index in indices[np.argsort(-segmentation.components.area[indices])][:max_count]:
            outline = window.to_image_coordinates(segmentation.components.get_outline(index))
            actual = cv2.fillPoly(np.zeros(mask.shape, np.uint8), [outline.astype(np.int32)], 1) > 0
            defects.append(segmentation.defects[index])
            is_correct.append(
                (actual & mask).sum()
                >= (MIN_PLANT_FRACTION * actual.sum() if is_partial else MIN_IOU * (actual | mask).sum())
            )
    return np.array(defects), np.array(is_correct)


def measure_half(samples: list[Sample], plate_count: int, seed: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(seed)
    plates = (generate_plate(samples[index % len(samples)], rng) for index in range(plate_count))
    return {"field photographs": measure_outlines(iter(samples), 3), "synthetic plates": measure_outlines(plates, 1)}


def measure_correct_outlines(data_directory: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the defects of outlines that are model-labelled as correct: the counted plates and every other leaf."""
    with (data_directory / "plate_counts.csv").open() as file:
        paths = [data_directory / row["file"] for row in csv.DictReader(file)]
    defects = []
    for path in paths + sorted(data_directory.glob("leaf_photos/*/*.jpg"))[1::2]:
        segmentation, _ = segment_image(Raster(np.asarray(Image.open(path))), TracingSettings())
        defects += list(segmentation.defects[segmentation.reasons == ""])
    return np.array(defects), np.ones(len(defects), bool)


def fit_coefficients(defects: np.ndarray, is_correct: np.ndarray) -> np.ndarray:
    """Return the intercept and the non-negative coefficients that maximize the penalized likelihood."""
    design = np.c_[np.ones(len(defects)), -defects]

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ weights
        loss = np.logaddexp(0, logits).sum() - logits @ is_correct + L2_PENALTY * weights @ weights / 2
        return loss, design.T @ (expit(logits) - is_correct) + L2_PENALTY * weights

    return minimize(
        compute_loss,
        np.ones(design.shape[1]),
        jac=True,
        bounds=[(0, None)] * (design.shape[1] - 2) + [(MIN_RULE_COEFFICIENT, None)] * 2,
    ).x


def print_reliability(name: str, defects: np.ndarray, is_correct: np.ndarray) -> None:
    confidence, _ = compute_confidence(defects)
    print(f"{name}: {is_correct.sum()} of {len(is_correct)} outlines are correct")
    for low, high in (0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1):
        if (in_bin := (confidence >= low) & (confidence < high)).any():
            print(
                f"  confidence {low} to {high}: {in_bin.sum()} outlines, "
                f"mean {confidence[in_bin].mean():.2f}, correct {is_correct[in_bin].mean():.2f}"
            )


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--fit", action="store_true", help="fit the coefficients to the training set")
    parser.add_argument("--count", type=int, default=600, help="the number of synthetic plates")
    arguments = parser.parse_args()
    field, herbarium = arguments.data / "field_butterflies", arguments.data / "herbarium"
    paths = sorted(field.glob("photos/*/*.jpg"))[0 if arguments.fit else 1 :: 2][: arguments.count]
    measurements = measure_half(load_samples(paths, field / "masks"), arguments.count, seed=int(arguments.fit))
    if arguments.fit:
        real = [measurements["field photographs"], measure_correct_outlines(arguments.data)]
        training = zip(measurements["synthetic plates"], *REAL_OUTLINE_WEIGHT * real, strict=True)
        intercept, *coefficients = fit_coefficients(*map(np.concatenate, training)).round(1).tolist()
        print(intercept, dict(zip(COEFFICIENTS, coefficients, strict=True)))
        return
    sheets = load_samples(sorted(herbarium.glob("sheets/*.jpg")), herbarium / "masks")
    measurements["herbarium sheets"] = measure_outlines(iter(sheets), None, is_partial=True)
    for name, measurement in measurements.items():
        print_reliability(name, *measurement)


if __name__ == "__main__":
    main()
