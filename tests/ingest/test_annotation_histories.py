"""A model-based property test: after any history, each annotation is on its own specimen or is listed as orphaned.

A specimen's lobe count identifies it. The model records which specimens each file shows, and which were annotated.
SHAPEDEX_TEST_HISTORIES sets the number of histories.
"""

import os
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import shapedex
from support.plates import CELL_SIZE, count_lobes, draw_plate

SEED_COUNT = int(os.environ.get("SHAPEDEX_TEST_HISTORIES", 1))
STEP_COUNT = 28
OPERATIONS = (
    *("add_files", "rename_file", "swap_files", "rescan_file", "rotate_file", "crop_file", "corrupt_file"),
    *("delete_shape", "delete_image", "prune_file", "label_shape", "correct_shape", "restore_backup", "reopen_store"),
)


class History:
    """A directory of images, a store of them, and the model of the annotations that were entered."""

    def __init__(self, directory, rng):
        self.rng, self.directory, self.store_path = rng, directory / "images", directory / "store.duckdb"
        self.directory.mkdir()
        lobe_counts = rng.permutation(np.arange(3, 12)).tolist()
        self.images = {}
        for name, counts in {
            "a": lobe_counts[:4],
            "b": lobe_counts[4:6],
            "c": lobe_counts[6:7],
            "d": lobe_counts[7:],
        }.items():
            self.save_image(self.directory / f"{name}.png", draw_plate(*counts))
        self.labels, self.corrected, self.deleted = {}, set(), set()
        self.db = shapedex.connect(self.store_path)
        self.moths = self.db.create_collection("moths", length=64)
        self.add_files()
        for shape in self.moths.shapes():
            self.label_shape(shape)

    def choose_item(self, items):
        return list(items)[self.rng.integers(len(items))]

    def save_image(self, path, image):
        self.images[path] = image
        image.save(path)

    def edit_image(self, edit):
        path = self.choose_item(self.images)
        self.save_image(path, edit(self.images[path]))
        self.add_files()

    def add_files(self, **options):
        self.moths.add(self.directory, **options)

    def rename_file(self):
        path, new_path = self.choose_item(self.images), self.directory / f"{self.rng.integers(10**9)}.png"
        self.images[path.rename(new_path)] = self.images.pop(path)
        self.add_files()

    def swap_files(self):
        first, second = (list(self.images)[index] for index in self.rng.permutation(len(self.images))[:2])
        temporary_path = first.rename(self.directory / "swap")
        second.rename(first)
        temporary_path.rename(second)
        self.images[first], self.images[second] = self.images[second], self.images[first]
        for path in first, second:
            self.moths.add(path)

    def rescan_file(self):
        def rescan_image(image):
            scale = self.rng.uniform(1.1, 1.4) ** (1 if min(image.size) < 1.3 * CELL_SIZE else -0.5)
            return image.resize([round(side * scale) for side in image.size], Image.Resampling.LANCZOS)

        self.edit_image(rescan_image)

    def rotate_file(self):
        self.edit_image(lambda image: image.transpose(self.choose_item(Image.Transpose)))

    def crop_file(self):
        """Crop the margins or, from a plate, the left half."""

        def crop_image(image):
            is_blank = np.asarray(image).min(axis=0) > 200
            left = image.width // 2 if is_blank[image.width // 2] else int(is_blank.argmin()) // 3
            return image.crop((left, 0, image.width, image.height))

        self.edit_image(crop_image)

    def corrupt_file(self):
        path, shapes = self.choose_item(self.images), self.moths.shapes()
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2])
        assert self.moths.add(path).failed and self.moths.shapes() == shapes
        path.write_bytes(content)

    def delete_shape(self):
        if len(self.deleted) < 2 and len(shapes := self.moths.shapes()):
            self.label_shape(shape := self.choose_item(shapes))
            self.deleted.add(count_lobes(shape))
            self.moths.delete(shape)

    def delete_image(self):
        self.moths.delete(images=self.choose_item(self.images))

    def prune_file(self):
        """Remove a file and prune it. It returns under a new name, which a later add finds."""
        path = self.choose_item(self.images)
        hidden_path = path.rename(self.directory.parent / "removed")
        self.add_files(prune=True)
        self.images[hidden_path.rename(self.directory / f"{self.rng.integers(10**9)}.png")] = self.images.pop(path)

    def label_shape(self, shape=None):
        if shape := shape or (len(shapes := self.moths.shapes()) and self.choose_item(shapes)):
            # Each label has its own key, so that none replaces another.
            self.labels[key := f"label {len(self.labels)}"] = count_lobes(shape)
            self.moths.set_metadata(shape, {key: self.labels[key]})

    def correct_shape(self):
        if len(shapes := self.moths.shapes("segmentation_method IS DISTINCT FROM 'manual'")):
            self.label_shape(shape := self.choose_item(shapes))
            self.corrected.add(count_lobes(shape))
            self.moths.update_outline(shape, outline=shape.outline * 0.95 + shape.outline.mean(0) * 0.05)

    def restore_backup(self):
        backup_path = self.db.backup(self.store_path.with_name("backup.duckdb"))
        self.db.close()
        shutil.move(backup_path, self.store_path)
        self.reopen_store()

    def reopen_store(self):
        self.db.close()
        self.db = shapedex.connect(self.store_path)
        self.moths = self.db.collection("moths")

    def check_annotations(self):
        """Assert that the store has each annotation of the model once, on its specimen or orphaned."""
        labels, corrected, deleted = Counter(), set(), set()
        for shape in self.moths.shapes():
            lobe_count = count_lobes(shape)
            assert set(shape.metadata.values()) <= {lobe_count}
            labels.update(shape.metadata.keys())
            if shape.segmentation_method == "manual":
                corrected.add(lobe_count)
                x, y = shape.outline.mean(0)
                images = [image for image in self.images.values() if image.size == self.get_image_size(shape)]
                assert not images or any(image.getpixel((x, y)) < 128 for image in images)
        for annotation in self.moths.list_annotations():
            [lobe_count] = set(annotation.metadata.values())
            if annotation.is_orphaned or annotation.is_rejected:
                labels.update(annotation.metadata.keys())
                corrected |= {lobe_count} if annotation.outline is not None else set()
                deleted |= {lobe_count} if annotation.is_rejected else set()
            if annotation.is_rejected and not annotation.is_orphaned:
                [(series,)] = self.db.sql("SELECT series FROM original_shapes WHERE id = ?", [annotation.shape_id])
                assert np.abs(np.fft.rfft(series))[3:].argmax() + 3 == lobe_count
        assert (labels, corrected, deleted) == (Counter(self.labels.keys()), self.corrected, self.deleted)

    def get_image_size(self, shape):
        return next((image.width, image.height) for image in self.moths.images() if shape.id in image.shape_ids)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_each_annotation_is_on_its_specimen_or_orphaned(tmp_path, seed):
    rng = np.random.default_rng(seed)
    history = History(tmp_path, rng)
    for operation in rng.permutation([*OPERATIONS, *rng.choice(OPERATIONS, STEP_COUNT - len(OPERATIONS))]):
        print(operation)
        getattr(history, operation)()
        history.check_annotations()
    history.add_files()
    history.check_annotations()
    # Orphaning everything would satisfy the invariant, so most specimens must still have their labels.
    shapes = history.moths.shapes()
    assert sum(bool(shape.metadata) for shape in shapes) > len(shapes) / 2
    history.db.close()
