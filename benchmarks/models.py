"""Measure segmentation with the vision extra. The models are loaded before any timing.

`examples` and `subject` add field photographs with and without examples, `plates` adds plates with and without the
model fallback, and `prompts` corrects one figure repeatedly. `--accuracy` instead compares the outlines of all field
photographs and herbarium sheets with their masks, which takes about ten minutes.
"""

import os
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from harness import format_duration, make_parser, measure_seconds, open_temporary_store, parse_job_arguments, print_row
from shapedex_server.models import dinov2, sam2
from shapedex_server.models.loading import load_model
from shapedex_server.segmentation.model_fallback import FALLBACK_VARIABLE
from tracing import compute_iou, rasterize_outline

type Outlines = list[tuple[float, np.ndarray]]
"""The confidence and the boolean mask of each shape of an image."""


def sample_paths(directory: Path, count: int) -> list[Path]:
    paths = sorted(directory.rglob("*.jpg"))
    return paths[:: max(len(paths) // count, 1)][:count]


def report_photographs(data: Path, count: int, uses_examples: bool) -> None:
    paths = sample_paths(data / "field_butterflies/photos", count + 4)
    with open_temporary_store() as db:
        reference, field = db.create_collection("reference"), db.create_collection("field")
        reference.add(paths[:3], "one", masks=data / "field_butterflies/masks")
        field.add(paths[3], "one", examples=reference.shapes() if uses_examples else None)
        seconds = measure_seconds(partial(field.add, paths[4:], "one"))
    print_row(f"a field photograph {'with' if uses_examples else 'without'} examples", format_duration(seconds / count))


def report_plates(data: Path, count: int) -> None:
    paths = sample_paths(data / "plates_butterflies", 2 * count)
    with open_temporary_store() as db:
        db.create_collection("warmup").add(paths[0])
        for setting in "off", "on":
            os.environ[FALLBACK_VARIABLE] = setting
            seconds = measure_seconds(partial(db.create_collection(setting).add, paths))
            print_row(f"a plate, on average, with the fallback {setting}", format_duration(seconds / len(paths)))


def report_prompts(data: Path, count: int) -> None:
    load_model(sam2.SAM2)
    with open_temporary_store() as db:
        field = db.create_collection("field")
        field.add(sample_paths(data / "field_butterflies/photos", 1), "one", masks=data / "field_butterflies/masks")
        [shape] = field.shapes()
        x, y, width, height = shape.box
        prompts = [
            {"box": shape.box, "positive_points": [(x + width / 2, y + height / 2 + i)]} for i in range(count + 1)
        ]
        first, *others = (measure_seconds(partial(field.update_outline, shape, **prompt)) for prompt in prompts)
    print_row("the first prompt on an image", format_duration(first))
    print_row("each later prompt (median)", format_duration(statistics.median(others)))


def segment_images(directory: Path, objects: str, uses_examples: bool) -> Iterator[tuple[Outlines, np.ndarray]]:
    """Yield the shapes and the true mask of each image in `directory` that is not one of the three examples."""
    example_paths = sample_paths(directory, 3) if uses_examples else []
    with open_temporary_store() as db:
        reference, collection = db.create_collection("reference"), db.create_collection("segmented")
        for path in example_paths:
            reference.add(path, "one", masks=directory / "masks")
        for path in sorted(set(directory.rglob("*.jpg")) - set(example_paths)):
            first_index, mask = len(collection), Image.open(directory / "masks" / f"{path.stem}.png").convert("L")
            collection.add(path, objects, examples=reference.shapes() or None)
            shapes = collection.shapes()[first_index:]
            yield (
                [(each.confidence, rasterize_outline(each.outline, mask.size)) for each in shapes],
                np.array(mask) > 127,
            )


def report_accuracy(data: Path) -> None:
    print_row("examples", "photographs", "IoU ≥ 0.85", "and confident", "confident, IoU < 0.7", "mean IoU")
    for uses_examples in False, True:
        results = segment_images(data / "field_butterflies", "one", uses_examples)
        confidence, iou = np.transpose(
            [(shapes[0][0], compute_iou(shapes[0][1], mask)) if shapes else (0, 0) for shapes, mask in results]
        )
        columns = iou >= 0.85, (iou >= 0.85) & (confidence >= 0.5), (iou < 0.7) & (confidence >= 0.5), iou
        print_row(uses_examples, len(iou), *np.mean(columns, axis=1))
    plant_fractions, recalls = [], []
    for shapes, mask in segment_images(data / "herbarium", "all", uses_examples=True):
        confident = [shape for confidence, shape in shapes if confidence >= 0.5]
        plant_fractions += [mask[shape].mean() for shape in confident]
        recalls.append(sum(shape[mask].mean() for shape in confident))
    print_row("sheets", "confident shapes", "their least fraction of plant", "mean fraction of the plants covered")
    print_row(len(recalls), len(plant_fractions), min(plant_fractions), np.mean(recalls))


JOBS = {
    "examples": partial(report_photographs, uses_examples=True),
    "subject": partial(report_photographs, uses_examples=False),
    "plates": report_plates,
    "prompts": report_prompts,
}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--count", type=int, default=6, help="photographs, prompts, and pairs of plates")
    parser.add_argument("--accuracy", action="store_true", help="measure accuracy in place of time")
    arguments = parse_job_arguments(parser, JOBS)
    os.environ[FALLBACK_VARIABLE] = "on"
    for spec in dinov2.DINOV2, sam2.SAM2_FAST:
        load_model(spec)
    if arguments.accuracy:
        report_accuracy(arguments.data)
    for job in () if arguments.accuracy else arguments.jobs:
        JOBS[job](arguments.data, arguments.count)


if __name__ == "__main__":
    main()
