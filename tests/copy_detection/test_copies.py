import io
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from shapedex_proto.common.defaults import DEFAULT_MIN_SCORES
from shapedex_proto.common.errors import Cancelled
from shapedex_server.copy_detection import duplicates, match_graph
from shapedex_server.copy_detection.image_index import ImageIndex
from shapedex_server.copy_detection.image_queries import (
    find_duplicates,
    search_by_signature,
    search_copies,
    select_images,
)
from shapedex_server.copy_detection.similarity import match_records, score_pairs
from shapedex_server.runtime.execution import Executor
from support.data import DATA_DIRECTORY, needs_data
from support.synthetic_images import (
    MemoryCatalog,
    build_image_index,
    compute_descriptor_columns,
    compute_image_descriptor,
    draw_icon,
    draw_scene,
    draw_specimen_card,
)

BICUBIC = Image.Resampling.BICUBIC


def recompress_image(image):
    image.save(buffer := io.BytesIO(), "JPEG", quality=25)
    return Image.open(buffer)


def crop_image(image):
    return image.crop((0, image.height // 6, image.width * 3 // 4, image.height))


EDITS = {
    "recompressed": recompress_image,
    "downscaled": lambda image: ImageOps.scale(image, 0.2),
    "stretched": lambda image: image.resize((160, 160)),
    "rotated": lambda image: image.rotate(117, BICUBIC),
    "mirrored, rotated": lambda image: ImageOps.mirror(image).rotate(-25, BICUBIC, expand=True, fillcolor="white"),
    "cropped": crop_image,
    "cropped, rotated": lambda image: crop_image(image).rotate(200, BICUBIC, fillcolor="yellow"),
    "tone-mapped": lambda image: ImageEnhance.Contrast(image).enhance(0.6).point(lambda x: 255 * (x / 255) ** 1.6),
    "grayscale": lambda image: image.convert("L"),
    "bordered": lambda image: ImageOps.expand(image, 70, "black"),
}


@pytest.fixture(scope="module")
def scenes():
    return [draw_scene(seed) for seed in range(90)]


@pytest.fixture(scope="module")
def index(scenes):
    return build_image_index(scenes)


def group_images(images, other_images=None, method="copy", mask=None, other_mask=None, executor=None):
    def select_rows(images, first_id, mask):
        unique = {id(image): image for image in images or [draw_icon("A")]}
        rows = [list(unique).index(id(image)) for image in images]
        index = ImageIndex(*(column[rows] for column in compute_descriptor_columns(unique.values())))
        return select_images(index, first_id + np.arange(len(images)), mask)

    other = None if other_images is None else select_rows(other_images, len(images), other_mask)
    catalog, min_score = MemoryCatalog(images + (other_images or [])), DEFAULT_MIN_SCORES[method]
    return find_duplicates(select_rows(images, 0, mask), other, min_score, method, catalog, executor or Executor())


def list_group_rows(groups):
    return sorted(sorted([group.centre, *group.members.tolist()]) for group in groups)


def test_registration_recovers_a_known_rotation():
    image = draw_scene(0, 220, 220)
    source, target = build_image_index([image, image.rotate(30, BICUBIC)]).records
    _, transform = match_records(source, target)
    rotation, centre = np.array([[3**0.5, 1], [-1, 3**0.5]]) / 2, np.full(2, (source["width"] - 1) / 2)
    np.testing.assert_allclose(transform[:2, :2], rotation, atol=0.005)
    np.testing.assert_allclose(transform[:2, 2], centre - rotation @ centre, atol=0.2)


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_copy_matches_only_its_original(scenes, index, edit):
    for row in range(0, 90, 15):
        query = compute_image_descriptor(edit(scenes[row]))
        rows, scores = search_copies(index, query)
        assert (rows[0], len(rows)) == (row, 10)
        assert scores[0] > 0.8 > 0.5 > scores[1]
        assert search_copies(index, query, k=3).rows.tolist() == rows[:3].tolist()


def test_the_mask_is_applied_before_top_k(scenes, index):
    extended = index.extend(*compute_descriptor_columns([crop_image(scenes[4]), scenes[4]]))
    query = compute_image_descriptor(scenes[4])
    assert search_copies(extended, query, k=3).rows.tolist() == [4, 91, 90]
    assert search_copies(extended, query, k=1, mask=~np.isin(np.arange(92), [4, 91])).rows.tolist() == [90]
    assert not len(search_copies(extended, query, mask=np.zeros(92, bool)).rows)


def test_a_threshold_without_k_returns_every_copy(scenes, index):
    extended = index.extend(*compute_descriptor_columns(scenes[0].rotate(angle, BICUBIC) for angle in range(2, 360, 2)))
    matches = search_copies(extended, compute_image_descriptor(scenes[0]), k=None, min_score=0.8)
    assert sorted(matches.rows) == [0, *range(90, len(extended))]


def test_copies_are_grouped_with_their_originals(scenes):
    copies = [edit(scenes[row]) for row in (3, 50) for edit in EDITS.values()]
    groups = group_images(scenes + copies)
    assert list_group_rows(groups) == [[3, *range(90, 100)], [50, *range(100, 110)]]
    assert all(group.scores.min() >= DEFAULT_MIN_SCORES["copy"] for group in groups)

    [group] = group_images(scenes, copies, mask=np.arange(90) != 50, other_mask=np.arange(20) != 0)
    assert (group.centre, sorted(group.members)) == (3, list(range(1, 10)))


def test_grouping_across_collections_ignores_copies_within_one(scenes):
    assert not group_images(scenes[:2] * 2, scenes[2:4] * 2)


@pytest.mark.parametrize("frame_count", [12, 100])
def test_groups_are_not_transitive(frame_count):
    panorama = draw_scene(1, 200 + 20 * frame_count, 150)
    frames = [panorama.crop((left, 0, left + 200, 150)) for left in range(0, 20 * frame_count, 20)]
    index, groups = build_image_index(frames), group_images(frames)
    grouped_rows = [row for rows in list_group_rows(groups) for row in rows]
    assert len(grouped_rows) == len(set(grouped_rows)) > 0.7 * frame_count
    for centre, members, scores in groups:
        assert np.abs(members - centre).max() <= 5
        pairs = np.c_[np.full(len(members), centre), members]
        assert scores.tolist() == score_pairs(index.records, index.records, pairs).tolist()


def test_icons_and_blank_pages_are_not_duplicates():
    blank_pages = [Image.new("L", (80, 80), intensity) for intensity in (0, 0, 255, 255)]
    images = [*map(draw_icon, "BCEFGHOPQRSX38"), *blank_pages, draw_icon("R").rotate(90)]
    index = build_image_index(images)
    assert list_group_rows(group_images(images)) == [[9, 18]]
    assert not group_images(images, method="signature", mask=np.arange(19) < 18)
    assert not len(search_copies(index, compute_image_descriptor(blank_pages[2])).rows)
    assert not index.blank[search_copies(index, compute_image_descriptor(draw_icon("B")), k=99).rows].any()


def test_a_rotated_silhouette_is_a_duplicate_and_a_modified_one_is_not():
    images = [Image.new("L", (200, 160)) for _ in range(2)]
    for image, vertex in zip(images, [(199, 60), (199, 110)], strict=True):
        ImageDraw.Draw(image).polygon([(0, 40), (70, 50), (90, 0), vertex, (120, 100), (130, 159), (40, 120)], fill=255)
    images.append(images[0].rotate(50, BICUBIC, expand=True))
    assert list_group_rows(group_images(images)) == [[0, 2]]


@pytest.mark.parametrize("method", ["copy", "signature"])
def test_thousands_of_identical_images_are_one_group(scenes, method):
    images = scenes[:1] * 3000
    assert list_group_rows(group_images(images, method=method)) == [list(range(3000))]


def test_two_dense_clusters_form_one_group_with_linearly_many_comparisons(scenes, monkeypatch):
    rng, pair_counts = np.random.default_rng(0), []
    monkeypatch.setattr(
        match_graph, "score_pairs", lambda *args: pair_counts.append(len(args[2])) or score_pairs(*args)
    )
    images = [np.asarray(image.convert("L")) for image in (scenes[0], crop_image(scenes[0]))] * 75
    images = [(image + rng.normal(0, 3, image.shape)).clip(0, 255).astype("u1") for image in images]
    assert list_group_rows(group_images(images)) == [list(range(150))]
    assert 150 <= sum(pair_counts) < 5 * 150


def test_a_series_with_one_layout_takes_linearly_many_verifications(monkeypatch):
    monkeypatch.setattr(duplicates, "_MAX_REJECTION_COUNT", 2)
    monkeypatch.setattr(duplicates, "verify_copy", verify := Mock(wraps=duplicates.verify_copy))
    cards = [draw_specimen_card(str(number), seed=number) for number in range(107, 999, 73)]
    assert list_group_rows(group_images([*cards, ImageOps.scale(cards[5], 0.5)])) == [[5, len(cards)]]
    assert len(cards) < verify.call_count <= 3 * len(cards)


@pytest.mark.parametrize("method", ["copy", "signature"])
@pytest.mark.parametrize("image_count", [0, 1])
def test_indexes_with_fewer_than_two_images(scenes, method, image_count):
    small_index = ImageIndex(*(column[:image_count] for column in compute_descriptor_columns(scenes[:1])))
    query = compute_image_descriptor(scenes[0])
    assert len(search_copies(small_index, query).rows) == image_count
    assert len(search_by_signature(small_index, query.signature).rows) == image_count
    assert not group_images(scenes[:image_count], method=method)
    assert len(group_images(scenes[:image_count], scenes[:9], method)) == image_count
    assert len(group_images(scenes[:9], scenes[:image_count], method)) == image_count


def test_cancellation_stops_grouping(scenes):
    executor = Executor()
    executor.cancellation.cancel()
    with pytest.raises(Cancelled):
        group_images(scenes[:9], executor=executor)


@needs_data
def test_photographs_are_grouped_only_with_their_copies():
    photos = [Image.open(path).convert("RGB") for path in sorted((DATA_DIRECTORY / "photos").glob("*.jpg"))]
    edits = list(EDITS.values())
    copies = [edits[number % len(edits)](photo) for number, photo in enumerate(photos[::5])]
    groups = list_group_rows(group_images(photos + copies))
    assert all(group == [group[0], len(photos) + group[0] // 5] for group in groups)
    assert len(groups) >= 0.95 * len(copies)
