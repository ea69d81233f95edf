import itertools

import numpy as np
import pytest
from PIL import Image, ImageDraw

import shapedex
from shapedex_server.metrics.appearance import descriptors
from shapedex_server.snapshots import image_descriptors
from support.deformations import bend_outline, make_lobed_outline
from support.metric_suite import SHAPE_COUNT, check_every_query, get_metadata

pytestmark = pytest.mark.usefixtures("dinov2")

COLOURS = [(200, 40, 30), (30, 60, 170), (30, 120, 40), (120, 40, 130), (170, 110, 20)]


def draw_specimen(pattern, seed, background=(250, 250, 245)):
    """Return an image of a figure whose outline depends on `seed`, and its colour and markings on `pattern`."""
    texture, mask = Image.new("RGB", (256, 256), COLOURS[pattern]), Image.new("L", (256, 256))
    draw = ImageDraw.Draw(texture)
    for x, y in itertools.product(range(0, 256, 20), repeat=2):
        match pattern:  # Pattern 2 has no markings.
            case 0:
                draw.line((x, 0, x, 256), "black", 4)
            case 1:
                draw.ellipse((x, y, x + 10, y + 10), "black")
            case 3 if (x + y) % 40:
                draw.rectangle((x, y, x + 19, y + 19), "darkorange")
            case 4:
                draw.text((x, y), "ab", "black", font_size=16)
    outline = bend_outline(make_lobed_outline(seed % 2), seed) * (60, 42) + 128
    ImageDraw.Draw(mask).polygon(outline.ravel().tolist(), 255)
    return Image.composite(texture, Image.new("RGB", (256, 256), background), mask)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Five patterns on four outlines each. The last image is a recompressed copy of the first."""
    directory = tmp_path_factory.mktemp("specimens")
    for row in range(SHAPE_COUNT - 1):
        draw_specimen(row // 4, row % 4).save(directory / f"{row:02}.png")
    draw_specimen(0, 0).save(directory / "19.jpg", quality=90)
    return directory


def add_specimens(db, paths):
    collection = db.create_collection("specimens")
    collection.add(paths, "one", metadata=lambda path: get_metadata(int(path.stem)))
    return collection


@pytest.fixture
def computed_figures(monkeypatch):
    """Return a list that records each figure whose descriptor is computed."""
    figures, compute_vectors = [], descriptors._compute_vectors
    monkeypatch.setattr(descriptors, "_compute_vectors", lambda batch: figures.extend(batch) or compute_vectors(batch))
    return figures


def test_queries_are_exact_and_invariant(db, directory):
    collection = add_specimens(db, directory)
    for metric in ("appearance", "combined"):
        check_every_query(collection, metric)
    nearest = collection.join(collection, each=1, metric="appearance", where="row < 19")
    assert [pair.b.metadata["row"] // 4 for pair in nearest] == [row // 4 for row in range(19)]
    background = (190, 215, 235)
    query = draw_specimen(1, 2, background).transpose(Image.Transpose.FLIP_LEFT_RIGHT).resize((400, 400))
    matches = collection.search(
        query.rotate(67, Image.Resampling.BICUBIC, True, fillcolor=background), metric="appearance"
    )
    assert matches.exact and (matches[0].shape.name, matches[0].mirrored) == ("06.png", True)
    assert abs(abs(matches[0].angle) - 67) < 5
    first, search = collection.shapes()[0], collection.search
    for weight, metric in ((0, "elastic"), (1, "appearance")):
        assert (
            search(first, metric="combined", appearance_weight=weight).distances.tolist()
            == search(first, metric=metric).distances.tolist()
        )
    assert (
        search(first, metric="appearance", mirror=False).distances[1] != search(first, metric="appearance").distances[1]
    )
    rows = db.sql("SELECT id FROM search_shapes('specimens', 1, metric := 'combined', appearance_weight := 0.9)")
    assert rows == [(match.shape.id,) for match in search(first, metric="combined", appearance_weight=0.9)]
    with pytest.raises(shapedex.InvalidInput, match="a query is only an outline"):
        search(first.outline, metric="appearance")
    with pytest.raises(shapedex.InvalidInput, match="does not support max_rotation"):
        search(first, metric="appearance", max_rotation=10)


def test_descriptors_are_stored_resumed_and_recomputed_after_a_correction(
    tmp_path, directory, computed_figures, monkeypatch
):
    monkeypatch.setattr(image_descriptors, "_COMPUTE_BATCH_SIZE", 2)

    def interrupt(stage_name, completed_count, total_count):
        if "appearance" in stage_name and completed_count == 2:
            raise KeyboardInterrupt

    with (
        shapedex.connect(path := tmp_path / "store.duckdb", progress=interrupt) as db,
        pytest.raises(KeyboardInterrupt),
    ):
        add_specimens(db, sorted(directory.iterdir())[2:7]).pairs(metric="appearance")
    with shapedex.connect(path) as db:
        expected = db.collection("specimens").search(1, metric="appearance").distances
        assert len(computed_figures) == 5
    with shapedex.connect(path) as db:
        collection = db.collection("specimens")
        assert (collection.search(1, metric="appearance").distances == expected).all() and len(computed_figures) == 5
        outline = collection.shapes()[0].outline
        collection.update_outline(1, outline=(outline + outline.mean(axis=0)) / 2)
        assert (
            not np.isin(collection.search(1, metric="appearance").distances, expected).any()
            and len(computed_figures) == 6
        )


def test_classification_uses_stored_descriptors(tmp_path, directory):
    with shapedex.connect(tmp_path / "store.duckdb") as db:
        collection = add_specimens(db, sorted(directory.iterdir())[:16])
        for pattern in range(4):
            collection.set_metadata(range(1 + 4 * pattern, 5 + 4 * pattern), {"pattern": pattern})
        collection.pairs(metric="appearance")
        labels = [collection.classify_shape(draw_specimen(pattern, 9), "pattern")[0].label for pattern in range(4)]
        assert labels == [0, 1, 2, 3]


def test_the_error_for_missing_weights_names_the_model_and_the_setting(db, directory, tmp_path, monkeypatch):
    collection = add_specimens(db, directory / "00.png")
    monkeypatch.setenv("SHAPEDEX_DINOV2_MODEL", str(tmp_path))
    with pytest.raises(shapedex.Unavailable, match=r"facebook/dinov2-small .* set SHAPEDEX_DINOV2_MODEL"):
        collection.search(1, metric="appearance")
