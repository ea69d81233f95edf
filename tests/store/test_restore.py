"""Verification, restoring, and write-ahead logs of other copies."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pytest
from click.testing import CliRunner

import shapedex
from shapedex.cli import main
from shapedex_proto.common.permissions import is_accessible_to_others
from shapedex_server.store import connection
from shapedex_server.store.connection import get_log_path
from shapedex_server.store.restore import restore_backup
from support.corruption import corrupt_series_block
from support.server import ServerProcess, make_environment

SERIES = np.random.default_rng(0).uniform(1, 2, (2000, 256))


@pytest.fixture
def backup_path(store_path):
    """A backup of the shapes 1 to 2,000. The store is closed."""
    with shapedex.connect(store_path) as db:
        db.create_collection("moths").add_series(SERIES)
        return db.backup(store_path.with_name("backup.duckdb"))


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def count_shapes(path):
    with shapedex.connect(path) as db:
        return len(db.collection("moths"))


def add_shape(path):
    with shapedex.connect(path) as db:
        return db.collection("moths").add_series(SERIES[:1]).ids[0]


def capture_deletion_log(path):
    """Delete a shape, and return the log as a kill would leave it."""
    with shapedex.connect(path) as db:
        db.collection("moths").delete([1])
        return get_log_path(path).read_bytes()


def test_verify_counts_the_contents(db):
    db.create_collection("moths").add_series(SERIES[:3])
    assert db.verify() == (1, 0, 3)
    assert db.collection("moths").add_series(SERIES[:1]).added == 1


def test_verify_command_detects_corruption_and_modifies_nothing(backup_path):
    original = backup_path.read_bytes()
    assert "is intact: 2,000 shapes and 0 images in 1 collection" in run_command("verify", backup_path).output
    assert backup_path.read_bytes() == original
    corrupt_series_block(backup_path)
    result = run_command("verify", backup_path)
    assert result.exit_code == 1 and "is corrupt" in result.output
    backup_path.write_bytes(original[: len(original) // 2])
    assert run_command("verify", backup_path).exit_code == 1
    assert "there is no file" in run_command("verify", backup_path.with_name("missing")).output


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("INSERT INTO shapes FROM shapes LIMIT 2", "2 ids of shapes are repeated"),
        ("UPDATE shapes SET series = series[2:] WHERE id = 5", "1 shapes have an invalid series"),
        ("UPDATE shapedex SET next_shape_id = 2000", "1 ids of shapes have not been allocated"),
        ("DELETE FROM collections", "2,000 shapes belong to no collection"),
    ],
)
def test_verify_detects_inconsistent_tables(backup_path, statement, message):
    with duckdb.connect(backup_path) as client:
        client.execute(statement)
    assert message in run_command("verify", backup_path).output


def test_restore_over_a_killed_server_retains_its_log_and_reissues_no_id(store_path, backup_path):
    store_path.chmod(0o600)
    with ServerProcess(store_path) as server, server.connect() as db:
        last_id = db.collection("moths").add_series(SERIES[:7]).ids[-1]
        db.collection("moths").delete(list(range(1, 101)))
        assert "stop that process" in run_command("restore", backup_path, "--db", store_path).output
    assert not is_accessible_to_others(get_log_path(store_path), allow_group=False)
    result = run_command("restore", backup_path, "--db", store_path)
    assert "Restored 2,000 shapes" in result.output
    assert count_shapes(store_path) == 2000 and add_shape(store_path) == last_id + 1
    assert not is_accessible_to_others(store_path, allow_group=False)
    [replaced_directory] = store_path.parent.glob("*.replaced-*")
    assert count_shapes(replaced_directory / store_path.name) == 1907


@pytest.mark.parametrize("state", ["missing", "unreadable", "recreated"])
def test_restore_reissues_no_id_when_the_store_is_lost(store_path, backup_path, state):
    for _ in range(2):
        last_id = add_shape(store_path)
        store_path.unlink()
        if state == "unreadable":
            store_path.write_bytes(b"garbage" * 5000)
        elif state == "recreated":
            shapedex.connect(store_path).close()
        assert restore_backup(backup_path, store_path).has_clock_ids
        assert last_id < add_shape(store_path) < 2**53


def test_corrupt_backup_is_not_restored(store_path, backup_path):
    corrupt_series_block(backup_path)
    files = {path: path.read_bytes() for path in store_path.parent.iterdir()}
    with pytest.raises(shapedex.StoreError, match=r"backup\.duckdb is corrupt"):
        restore_backup(backup_path, store_path)
    assert {path: path.read_bytes() for path in store_path.parent.iterdir()} == files


def test_restore_interrupted_after_its_commit_point_completes_on_opening(store_path, backup_path, monkeypatch):
    get_log_path(store_path).write_bytes(capture_deletion_log(store_path))
    (checkpoint_log_path := store_path.with_name("store.duckdb.wal.checkpoint")).touch()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(connection, "finish_replacement", exit)
        restore_backup(backup_path, store_path)
    assert count_shapes(store_path) == 2000 and not checkpoint_log_path.exists()


@pytest.mark.parametrize("copy", ["backup", "same backup twice", "file copy", "diverged file copy"])
def test_log_of_another_copy_is_not_replayed(store_path, backup_path, copy):
    if copy == "same backup twice":
        shutil.copy(backup_path, store_path)
    elif copy != "backup":
        shutil.copy(store_path, backup_path)
    if copy == "diverged file copy":  # Both copies then have the same header: one identifier, as many checkpoints.
        with shapedex.connect(backup_path) as db:
            db.collection("moths").delete([])
            shutil.copy(backup_path, backup_path := backup_path.with_name("diverged.duckdb"))
    log = capture_deletion_log(store_path)
    shutil.copy(backup_path, store_path)
    get_log_path(store_path).write_bytes(log)
    with pytest.raises(shapedex.StoreError, match="log of another copy"):
        shapedex.connect(store_path)
    assert get_log_path(store_path).read_bytes() == log
    get_log_path(store_path).unlink()
    assert count_shapes(store_path) == 2000


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no systemd")
def test_backup_script_deletes_old_backups_only_after_a_verified_one(store_path, backup_path, tmp_path):
    (directory := tmp_path / "nightly backups").mkdir()
    names = [f"backup-2020010{day}T030000Z.duckdb" for day in (1, 2, 3)]
    for name in *names, "other.duckdb":
        (directory / name).touch()

    def run_script():
        search_path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        command = [Path(__file__).parents[2] / "deploy/backup.sh", directory, "2"]
        exit_code = subprocess.run(
            command, env=make_environment(SHAPEDEX_DB=str(store_path), PATH=search_path)
        ).returncode
        return exit_code, sorted(path.name for path in directory.iterdir())

    exit_code, (retained, new, other) = run_script()
    assert (exit_code, retained, other) == (0, names[2], "other.duckdb") and count_shapes(directory / new) == 2000
    corrupt_series_block(store_path)
    assert run_script() == (1, [retained, new, other])
