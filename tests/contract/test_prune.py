"""`prune` deletes the files that were deleted, and refuses when a drive may be unmounted."""

import shutil

import pytest

import shapedex
from support.synthetic_shapes import save_silhouette

pytestmark = pytest.mark.shared_store


@pytest.fixture
def root(tmp_path):
    for index, name in enumerate(["a.png", "drive/scans/b.png", "drive/c.png"]):
        save_silhouette(tmp_path / "photos" / name, index)
    return tmp_path / "photos"


@pytest.fixture
def collection(db, root):
    collection = db.create_collection("c")
    collection.add(root)
    return collection


@pytest.mark.parametrize("mount_point", [".", "drive"])
def test_prune_refuses_an_empty_mount_point_and_changes_nothing(collection, root, mount_point):
    shutil.rmtree(root / mount_point)
    (root / mount_point / "lost+found").mkdir(parents=True)
    (root / mount_point / "README.txt").write_text("Not mounted.")
    if mount_point == "drive":
        save_silhouette(root / "new.png", 4)
    with pytest.raises(shapedex.InvalidInput, match="unmounted"):
        collection.add(root, prune=True)
    assert (len(collection), collection.image_count) == (3, 3)


def test_prune_deletes_a_removed_directory_and_detects_moves_from_an_emptied_one(collection, root):
    shutil.rmtree(root / "drive" / "scans")
    assert collection.add(root, prune=True).missing == [str(root / "drive" / "scans" / "b.png")]
    (root / "drive" / "c.png").rename(root / "c.png")
    report = collection.add(root, prune=True)
    assert (report.moved, report.missing, len(collection)) == (1, [], 2)
