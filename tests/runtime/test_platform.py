"""The guards whose mechanism depends on the operating system. `make test-wine` also runs these on Windows."""

import os
import subprocess
import sys

import pytest

import shapedex
from shapedex_proto.common.errors import StoreError
from shapedex_proto.common.lock_file import LockFile, _try_lock, find_lock_owner
from shapedex_proto.common.permissions import is_accessible_to_others
from shapedex_server.rpc.auth import read_or_create_token
from shapedex_server.store.connection import get_log_path
from support.server import COMMAND, ServerProcess


def grant_read_access_to_everyone(path):
    if sys.platform != "win32":
        return path.chmod(0o644)
    import win32security

    descriptor = win32security.ConvertStringSecurityDescriptorToSecurityDescriptor("D:P(A;;FA;;;WD)", 1)
    win32security.SetFileSecurity(str(path), win32security.DACL_SECURITY_INFORMATION, descriptor)


def test_token_file_is_private_and_is_rejected_once_it_is_not(tmp_path):
    path = tmp_path / "token"
    assert read_or_create_token(path) == read_or_create_token(path)
    grant_read_access_to_everyone(path)
    with pytest.raises(StoreError, match="other users can open"):
        read_or_create_token(path)


def test_lock_file_is_private_and_probes_do_not_conflict(tmp_path):
    store_path, lock_path = tmp_path / "store.duckdb", tmp_path / "store.duckdb.lock"
    lock = LockFile(store_path)
    assert not is_accessible_to_others(lock_path, allow_group=False)
    assert find_lock_owner(store_path).pid == os.getpid()
    stale_content = lock_path.read_bytes()
    lock.release()
    lock_path.write_bytes(stale_content)
    with lock_path.open("rb") as other_probe:
        assert _try_lock(other_probe, shared=True)
        assert find_lock_owner(store_path) is None


def test_arguments_are_not_expanded_and_redirected_output_is_utf_8(tmp_path):
    shapedex.connect(tmp_path / "s.duckdb").close()
    environment = os.environ | {"NAME": "expanded", "PYTHONUTF8": "0" if sys.platform == "win32" else "1"}
    command = [*COMMAND, "sql", "--db", "s.duckdb", "--format", "csv", "SELECT '%NAME% $NAME 葉' AS a"]
    output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True).stdout
    assert output.decode().splitlines() == ["a", "%NAME% $NAME 葉"]


@pytest.mark.parametrize("name", ["new?/a/which?.duckdb", "which?.duckdb", "drawer #2/tray #1.duckdb"])
def test_store_path_may_contain_url_delimiters(tmp_path, name, make_series):
    if "?" in name and sys.platform == "win32":
        pytest.skip("Windows forbids question marks in file names")
    (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    with shapedex.connect(path) as db:
        db.create_collection("series").add_series(make_series(2))
        assert get_log_path(path).stat().st_size
        backup_path = db.backup(path.with_name(f"backup {path.name}"))
        db.compact()
    for store_path in (path, backup_path):
        with shapedex.connect(store_path) as db:
            assert db.sql("SELECT count(*) FROM (SELECT id FROM shapes)")[0][0] == 2


@pytest.mark.skipif(sys.platform == "linux", reason="only Windows and macOS ignore the letter case of paths")
def test_paths_that_differ_in_letter_case_are_one_file(db, tmp_path):
    (path := tmp_path / "Scans" / "Leaf.txt").parent.mkdir()
    path.write_text("0 0\n4 1\n3 3\n")
    collection = db.create_collection("outlines")
    assert collection.add(tmp_path / "SCANS" / "leaf.TXT").added == 1
    assert collection.add(tmp_path / "scans").skipped == 1
    assert [shape.image for shape in collection.shapes()] == [str(path)]


def test_server_process_is_found_by_its_store_and_survives_termination(tmp_path, make_series):
    with ServerProcess(tmp_path / "store.duckdb", tokens=False) as server:
        with shapedex.connect(server.path) as db:
            db.create_collection("series").add_series(make_series(3))
        with shapedex.connect(server.url, (tmp_path / "store.duckdb.token").read_text()) as db:
            assert len(db.collection("series").search(make_series(1)[0], k=2)) == 2
    with shapedex.connect(server.path) as db:
        assert len(db.collection("series")) == 3


def test_sandbox_runs_a_query_and_enforces_its_memory_limit(store_path):
    with shapedex.connect(store_path) as db:
        assert db.sql("SELECT strlen(repeat('x', 9))", timeout=600) == [(9,)]
        with pytest.raises(shapedex.LimitExceeded, match="needs more memory"):
            db.sql("SELECT strlen(repeat('x', 3000000000))", timeout=600)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on file size to simulate a full disk")
def test_kernels_run_when_their_cache_cannot_be_written(tmp_path):
    (tmp_path / "script.py").write_text(
        "import resource\n"
        "from shapedex_server.runtime.jit import compile_kernel\n"
        "@compile_kernel\ndef double(x): return 2 * x\n"
        "@compile_kernel\ndef quadruple(x): return double(double(x))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))\n"
        "print(quadruple(3))\n"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    process = subprocess.run([sys.executable, tmp_path / "script.py"], env=environment, capture_output=True, text=True)
    assert process.stdout == "12\n", process.stderr
    assert not list(tmp_path.rglob("*.nbc"))
