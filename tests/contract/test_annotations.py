"""The calls that label, correct, confirm, delete and restore shapes."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import shapedex
from shapedex_proto.v1 import annotations_pb2 as api
from shapedex_proto.v1 import service_pb2
from support.plates import count_lobes, draw_plate, get_cell_centre, make_specimen


@pytest.fixture
def plate_path(tmp_path):
    draw_plate(3, 4, 5, 0).save(path := tmp_path / "plate.png")
    return path


@pytest.fixture
def moths(db, plate_path):
    moths = db.create_collection("moths")
    moths.add(plate_path, metadata={"site": "north"})
    return moths


def summarize_shapes(collection):
    return [(shape.id, count_lobes(shape), shape.metadata) for shape in collection.shapes()]


def annotate_plate(moths, plate_path):
    """Make one annotation of each kind, and return the expected `summarize_shapes`."""
    moths.set_metadata([1, 2, 3], [{"species": "io", "site": None}, {"n": 2**70}, {"species": "iris"}])
    moths.confirm_shapes(1)
    moths.update_outline(2, outline=make_specimen(9, get_cell_centre(1)))
    moths.delete(3)
    added = moths.add_shape(plate_path, outline=make_specimen(7, get_cell_centre(3)))
    assert (added.id, added.name, added.image, added.segmentation_method) == (
        4,
        "plate.png #4",
        str(plate_path),
        "manual",
    )
    return [(1, 3, {"species": "io"}), (2, 9, {"site": "north", "n": 2**70}), (4, 7, {"site": "north"})]


def test_annotations_appear_in_queries_sql_and_listings(moths, plate_path, tmp_path):
    moths.search(make_specimen(3))  # Loads the index, which the edits must then update.
    assert annotate_plate(moths, plate_path) == summarize_shapes(moths)
    [match] = moths.search(make_specimen(9), k=1)
    assert (match.shape.id, match.shape.confidence, match.distance) == (2, 1, pytest.approx(0, abs=1e-5))
    assert [shape.id for shape in moths.shapes("species = 'io' OR segmentation_method = 'manual'")] == [1, 2, 4]
    query = (
        "SELECT shape_id, is_confirmed, is_rejected, outline IS NOT NULL FROM annotations WHERE NOT is_page ORDER BY 1"
    )
    assert moths.database.sql(query) == [
        (1, True, False, False),
        (2, False, False, True),
        (3, False, True, False),
        (4, False, False, True),
    ]
    annotations = moths.list_annotations(plate_path)
    assert [(annotation.name, annotation.kinds) for annotation in annotations] == [
        (None, ["metadata"]),
        ("plate.png #1", ["metadata", "confirmed"]),
        ("plate.png #2", ["metadata", "corrected"]),
        ("plate.png #3", ["metadata", "deleted"]),
        ("plate.png #4", ["added"]),
    ]
    assert annotations == moths.list_annotations() == pickle.loads(pickle.dumps(annotations))
    annotations.export(tmp_path / "annotations.csv")
    assert "metadata, deleted" in (tmp_path / "annotations.csv").read_text()
    assert "species: iris; deleted" in annotations.report(tmp_path / "annotations.html").read_text()


def test_annotations_survive_backup_compaction_and_export(moths, plate_path, tmp_path):
    expected, db = annotate_plate(moths, plate_path), moths.database
    annotations = [annotation._replace(store="") for annotation in moths.list_annotations()]
    db.compact()
    with shapedex.connect(db.backup(tmp_path / "backup.duckdb")) as backup:
        for collection in moths, backup.collection("moths"):
            assert summarize_shapes(collection) == expected
            assert [annotation._replace(store="") for annotation in collection.list_annotations()] == annotations
    moths.export(tmp_path / "moths.parquet")
    (imported := db.create_collection("imported")).add(tmp_path / "moths.parquet")
    assert [row[1:] for row in summarize_shapes(imported)] == [row[1:] for row in expected]


def test_annotations_survive_adding_and_tracing_again(moths, plate_path):
    expected = [row[1:] for row in annotate_plate(moths, plate_path)]
    for options in {}, {"min_size": 5}:
        report = moths.add(plate_path, metadata={"site": "north"}, **options)
        assert (report.rejected, report.orphaned_annotations) == (1, [])
        assert [row[1:] for row in summarize_shapes(moths)] == expected
    assert moths.revert_annotations(plate_path, keep_outlines=True) == 1
    assert [shape.metadata["species"] for shape in moths.shapes("name = 'plate.png #3'")] == ["iris"]


def test_reverting_restores_traced_shapes_under_their_ids_and_preserves_metadata(moths, plate_path):
    traced = [
        (shape.id, shape.box, shape.confidence, shape.segmentation_method, shape.outline.tolist())
        for shape in moths.shapes()
    ]
    annotate_plate(moths, plate_path)
    moths.set_metadata(4, {"species": "new"})
    assert moths.revert_annotations(moths.images()[0]) == 3
    assert moths.revert_annotations(shapes=[1, 2]) == 1
    shapes = moths.shapes()
    assert [
        (shape.id, shape.box, shape.confidence, shape.segmentation_method, shape.outline.tolist()) for shape in shapes
    ] == traced
    assert [shape.metadata.get("species") for shape in shapes] == ["io", None, "iris"]
    assert moths.search(make_specimen(5), k=1)[0].shape.id == 3
    assert [(orphan.name, orphan.metadata) for orphan in moths.list_orphaned_annotations()] == [
        ("plate.png #4", {"species": "new"})
    ]


def test_the_largest_component_of_a_mask_is_the_figure(moths, tmp_path):
    ImageDraw.Draw(mask := Image.new("1", (240, 240))).polygon(make_specimen(8, (60, 60)).ravel().tolist(), fill=1)
    ImageDraw.Draw(mask).rectangle((200, 200, 220, 220), fill=1)
    mask.save(tmp_path / "mask.png")
    for value in np.asarray(mask), tmp_path / "mask.png":
        shape = moths.update_outline(1, mask=value)
        assert (shape.id, count_lobes(shape), shape.area) == (1, 8, pytest.approx(np.pi * 36**2 * 1.02, rel=0.04))


def test_orphans_are_listed_attached_and_discarded(moths, plate_path):
    moths.set_metadata([1, 2], [{"species": "io"}, {"species": "iris"}])
    moths.update_outline(2, outline=make_specimen(4, get_cell_centre(1), radius=34))
    draw_plate(9, 12).save(plate_path)
    page, first, second = orphans = moths.add(plate_path).orphaned_annotations
    assert orphans == moths.list_orphaned_annotations()
    assert (page.name, first.name, first.image, first.box[0] < 30) == (None, "plate.png #1", str(plate_path), True)
    shapes = moths.shapes()
    assert [shape.metadata for shape in shapes] == [{}, {}]
    moths.attach_annotation(page, shapes[0])
    moths.attach_annotation(second.id, shapes[1].id)
    assert [row[1:] for row in summarize_shapes(moths)] == [
        (9, {"site": "north"}),
        (12, {"site": "north", "species": "iris"}),
    ]
    assert [orphan.kinds for orphan in moths.list_orphaned_annotations()] == [["metadata"], ["corrected"]]
    with pytest.raises(shapedex.InvalidInput, match="not a copy"):
        moths.attach_annotation(second, shapes[1])
    moths.discard_annotations([first, second])
    assert moths.list_orphaned_annotations() == [] == moths.database.sql("SELECT id FROM previous_images")


def test_restore_annotation_undoes_an_attachment_or_a_deletion(moths, plate_path, tmp_path):
    annotate_plate(moths, plate_path)
    moths.delete(images=plate_path)
    draw_plate(6, 8).save(other_path := tmp_path / "other.png")
    moths.set_metadata(shape_id := moths.add(other_path).ids[0], {"species": "atlas"})
    orphans, before = moths.list_orphaned_annotations(), (summarize_shapes(moths), list(moths.list_annotations()))
    assert len(orphans) == 5
    for orphan in filter(lambda orphan: orphan.metadata, orphans):
        for target_id in (shape_id, shape_id + 1):
            moths.attach_annotation(orphan, target_id)
            assert summarize_shapes(moths) != before[0]
            moths.restore_annotation(orphan)
    moths.discard_annotations(orphans)
    for orphan in orphans:
        moths.restore_annotation(orphan)
    assert (summarize_shapes(moths), list(moths.list_annotations())) == before
    with pytest.raises(shapedex.NotFound, match="not among the last 200"):
        moths.restore_annotation(orphans[0])
    moths.attach_annotation(orphans[0], shape_id)
    moths.delete(images=other_path)
    with pytest.raises(shapedex.NotFound, match="cannot be restored"):
        moths.restore_annotation(orphans[0])


def test_invalid_edits_name_the_cause_and_change_nothing(moths, plate_path, tmp_path):
    [other_id] = moths.database.create_collection("other").add_outlines([make_specimen(3)]).ids
    before, outline = summarize_shapes(moths), make_specimen(6, (60, 60))
    for edit, error, message in [
        (lambda: moths.set_metadata([1, other_id], {"a": 1}), shapedex.NotFound, f"no shape {other_id}"),
        (lambda: moths.set_metadata([1, 2], [{"a": 1}]), shapedex.InvalidInput, "each of the 2 shapes, got 1"),
        (lambda: moths.set_metadata(1, "io"), shapedex.InvalidInput, "must be a mapping"),
        (lambda: moths.confirm_shapes([1, 99]), shapedex.NotFound, "no shape 99"),
        (lambda: moths.update_outline(1), shapedex.InvalidInput, "exactly one of"),
        (lambda: moths.update_outline(1, outline=outline[:2]), shapedex.InvalidInput, "three distinct points"),
        (lambda: moths.update_outline(1, outline=outline + 500), shapedex.InvalidInput, "outside its image"),
        (lambda: moths.update_outline(1, mask=np.ones((9, 8), bool)), shapedex.InvalidInput, "240 × 240, got 8 × 9"),
        (lambda: moths.update_outline(1, mask=np.zeros((240, 240), bool)), shapedex.InvalidInput, "no foreground"),
        (lambda: moths.add_shape(tmp_path / "other.png", outline=outline), shapedex.NotFound, "other.png"),
        (lambda: moths.add_shape(plate_path, page=2, outline=outline), shapedex.NotFound, "from 1 to 1, got 2"),
        (lambda: moths.revert_annotations(), shapedex.InvalidInput, "exactly one of"),
        (lambda: moths.discard_annotations(moths.list_annotations()), shapedex.NotFound, "no orphaned annotation"),
    ]:
        with pytest.raises(error, match=message):
            edit()
    assert (summarize_shapes(moths), len(moths.list_annotations())) == (before, 1)


def test_typed_requests_and_results_for_each_file(moths, plate_path):
    transport = moths.transport
    request = api.SetMetadataRequest(collection="moths", request_id="a", shape_ids=[1], metadata={"n": 2, "site": None})
    assert transport.call("SetMetadata", request).shape_count == 1
    points = [{"x": x, "y": y} for x, y in make_specimen(6, (60, 60))]
    update = api.UpdateOutlineRequest(collection="moths", shape_id=1, input={"outline": {"points": points}})
    [shape] = transport.call("UpdateOutline", update).shapes
    assert (shape.id, dict(shape.metadata), shape.confidence, shape.segmentation_method) == (1, {"n": 2}, 1, "manual")
    request.shape_ids[0] = 2
    with pytest.raises(shapedex.InvalidInput, match="already used for a different request"):
        transport.call("SetMetadata", request)

    content = plate_path.read_bytes()
    files = [
        {"path": "/b.png", "content": b"?"},
        {"path": str(plate_path), "content": content},
        {"path": "/a.png", "content": content},
    ]
    [response] = transport.exchange("Add", [service_pb2.AddRequest(collection="moths", files=files)])
    assert [
        (file.Status.Name(file.status), file.image_ids, file.shape_ids, bool(file.reason)) for file in response.files
    ] == [
        ("STATUS_FAILED", [], [], True),
        ("STATUS_UNCHANGED", [1], [], False),
        ("STATUS_ADDED", [2], [4, 5, 6], False),
    ]


def test_an_upsert_preserves_the_id_and_the_annotations(db):
    moths = db.create_collection("moths")
    moths.add_outlines(
        map(make_specimen, (3, 4, 5)), ["a", "b", "c"], {"batch": 1, "site": "north"}, external_ids=["A", "B", None]
    )
    moths.set_metadata(1, {"site": "south"})
    moths.update_outline(2, outline=make_specimen(9))
    report = moths.add_outlines(map(make_specimen, (6, 7, 8)), metadata={"batch": 2}, external_ids=["B", "D", "A"])
    assert (report.ids, report.added, report.updated_ids) == ([2, 4, 1], 1, [2, 1])
    assert [
        (shape.name, shape.external_id, count_lobes(shape), *shape.metadata.values()) for shape in moths.shapes()
    ] == [
        ("a", "A", 8, 2, "south"),
        ("b", "B", 9, 2, "north"),
        ("c", None, 5, 1, "north"),
        ("4", "D", 7, 2),
    ]
    moths.revert_annotations(shapes=2)
    assert moths.search(make_specimen(6), k=1, where="external_id = 'B'")[0].distance < 1e-5
    moths.add_series([2 + np.cos(np.linspace(0, 20 * np.pi, 200, endpoint=False))], external_ids=["A"])
    assert [(shape.id, shape.outline, count_lobes(shape)) for shape in moths.shapes("external_id = 'A'")] == [
        (1, None, 10)
    ]
    with pytest.raises(shapedex.InvalidInput, match="unique, got 'A'"):
        moths.add_outlines([make_specimen(3)] * 2, external_ids=["A", "A"])
    moths.delete([1, 2])
    assert moths.list_annotations() == []


def test_the_examples_in_the_manual_run(moths, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "annotations.md").read_text()
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", manual)), {"moths": moths})
    assert "kinds=['deleted']" in capsys.readouterr().out and len(moths) == 3
