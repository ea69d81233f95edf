"""Every result from a cluster equals the local result."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import shapedex
from shapedex_server.distributed import join as distributed_join
from support.cluster_inputs import make_tied_outlines, make_tied_series
from support.synthetic_images import draw_scene


@pytest.fixture(scope="module")
def stores(nodes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stores")
    with shapedex.connect(directory / "a.duckdb") as local:  # noqa: SIM117
        with shapedex.connect(directory / "b.duckdb", cluster=nodes.address) as remote:
            for db in (local, remote):
                for name, count, seed in (("moths", 2000, 1), ("plates", 900, 2)):
                    metadata = [{"site": row % 3, "year": row % 7} for row in range(count)]
                    db.create_collection(name, length=64).add_outlines(
                        make_tied_outlines(count, seed), metadata=metadata
                    )
            yield local, remote


def get_alignment(match):
    return match.distance, match.angle, match.mirrored, match.scale, match.shift


def list_pairs(result):
    return [(pair.a.id, pair.b.id, *get_alignment(pair)) for pair in result]


def list_motifs(result):
    return [
        (motif.centre.id, [(member.shape.id, *get_alignment(member)) for member in motif.members]) for motif in result
    ]


OPTIONS = [{}, {"mirror": False, "max_rotation": 20}, {"across": "site", "where": "year < 5"}, {"where": "year = 0"}]
QUERIES = {
    "pairs within": lambda moths, **options: list_pairs(moths.pairs(threshold=0.02, **options)),
    "tied best pairs": lambda moths, **options: list_pairs(moths.pairs(k=5, **options)),
    "many best pairs": lambda moths, **options: list_pairs(moths.pairs(k=3000, **options)),
    "join within": lambda moths, **options: list_pairs(moths.join("plates", threshold=0.02, **options)),
    "best of a join": lambda moths, **options: list_pairs(moths.join("plates", k=50, **options)),
    "join with itself": lambda moths, **options: list_pairs(moths.join("moths", k=40, **options)),
    "each": lambda moths, **options: list_pairs(moths.join("plates", each=3, **options)),
    "each within": lambda moths, **options: list_pairs(moths.join("moths", each=2, threshold=0.02, **options)),
    "motifs": lambda moths, **options: list_motifs(moths.motifs(threshold=0.02, **options)),
    "linked motifs": lambda moths, **options: list_motifs(moths.motifs(threshold=0.015, grouping="linked", **options)),
}


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("query", QUERIES)
def test_query_rows_equal_local_rows(stores, always_distribute, task_workers, query, options):
    local, remote = (QUERIES[query](db.collection("moths"), **options) for db in stores)
    assert local and remote == local
    # When the best pairs are all copies, the join ends after the first task that finds enough of them.
    assert len(set(task_workers)) >= (1 if query in ("tied best pairs", "join with itself") else 2)


@pytest.mark.parametrize("query", ["pairs within", "many best pairs", "join within", "linked motifs"])
def test_tasks_that_time_out_are_split(stores, always_distribute, task_workers, monkeypatch, query):
    monkeypatch.setattr(distributed_join, "choose_partition_size", lambda *_: 2000)
    monkeypatch.setattr(distributed_join, "_TASK_SECONDS", 0)
    local, remote = (QUERIES[query](db.collection("moths"), across="site") for db in stores)
    assert len(task_workers) > 4 and remote == local


def test_automatic_threshold_equals_the_local_one(stores, always_distribute, task_workers):
    local, remote = (db.collection("moths").motifs() for db in stores)
    assert task_workers and (remote.threshold, list_motifs(remote)) == (local.threshold, list_motifs(local))


def test_neighbour_count_may_exceed_the_partition_size(stores, always_distribute, task_workers):
    local, remote = (list_pairs(db.collection("plates").join("moths", each=150, where="year = 0")) for db in stores)
    assert task_workers and remote == local


@pytest.mark.parametrize("where", ["year = 99", "id = 1"])
def test_zero_or_one_selected_shape_yields_no_pairs(stores, always_distribute, where):
    moths = stores[1].collection("moths")
    assert not moths.pairs(where=where) and not moths.join("moths", each=1, where=where)


def test_small_joins_run_locally(stores, task_workers):
    moths = stores[1].collection("moths")
    assert moths.pairs(threshold=0.01) and moths.join("plates", each=1) and not task_workers


def test_results_equal_local_results_after_adds_and_deletes(stores, always_distribute, task_workers):
    results = []
    for db in stores:
        history, collection = [], db.create_collection("incremental", length=64)
        for seed, count in enumerate((100, 20, 500)):
            collection.add_series(make_tied_series(count, seed))
            history.append(list_pairs(collection.pairs(k=200)))
        for condition in ("id % 10 = 0", "id % 2 = 0"):
            collection.delete(where=condition)
            collection.add_series(make_tied_series(30, 9))
            history += [
                list_pairs(collection.pairs(k=200)),
                collection.search(make_tied_series(1, 7)[0]).distances.tolist(),
            ]
        results.append(history)
    assert task_workers and results[0] == results[1]


def draw_plate(seed):
    image = Image.new("L", (300, 120), 255)
    for index, outline in enumerate(make_tied_outlines(3, seed)):
        ImageDraw.Draw(image).polygon((outline * 25 + [50 + 100 * index, 60]).ravel().tolist(), fill=0)
    return image


def test_added_rows_equal_local_rows(stores, always_distribute, task_workers, tmp_path):
    for seed in range(6):
        draw_plate(seed).save(tmp_path / f"{seed}.png")
    draw_plate(9).save(tmp_path / "book.tif", save_all=True, append_images=[draw_plate(seed) for seed in range(10, 20)])
    np.save(tmp_path / "series.npy", make_tied_series(5, 0))
    (tmp_path / "corrupt.png").write_bytes((tmp_path / "0.png").read_bytes()[:90])
    results = []
    for db in stores:
        added = db.create_collection("added")
        first, second = added.add(tmp_path), added.add(tmp_path)
        rows = db.sql("SELECT id, name, series, sax_word FROM shapes WHERE image_id IS NOT NULL ORDER BY id")
        results.append((first.added, list(first.failed), second.added, second.skipped, list(rows)))
    assert task_workers and results[0] == results[1]
    assert results[0][0] > 40 and len(results[0][1]) == 1 and results[0][2:4] == (0, 8)


def test_duplicate_groups_equal_local_groups(stores, always_distribute, task_workers, tmp_path):
    for seed in range(6):
        draw_scene(seed).save(tmp_path / f"{seed}.png")
        draw_scene(seed).resize((160, 120)).save(tmp_path / f"{seed}-small.jpg")
    results = []
    for db in stores:
        photos = db.create_collection("photos")
        photos.add(tmp_path, objects="none")
        task_workers.clear()
        groups = photos.duplicates()
        results.append(
            [(group.centre.image, [(member.image, member.score) for member in group.members]) for group in groups]
        )
    assert task_workers and len(results[0]) == 6 and results[0] == results[1]
