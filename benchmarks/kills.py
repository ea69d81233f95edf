"""Kills a process with SIGKILL during adds, annotations, migrations, backups and compactions, and checks the store.

Before each write, the process sends the state that the store should then have, and afterwards an acknowledgement. After
a kill, the store must pass `verify` and be in the last acknowledged state, or in that of the write in progress, and a
search must equal brute force with whatever index cache the process left. The exit status is 1 otherwise. It needs
`fork`, which lets each process start with its kernels loaded.
"""

import multiprocessing
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from compression import zstd
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow
from PIL.PngImagePlugin import PngInfo

import shapedex
from harness import make_parser, print_row
from shapedex_server.snapshots import disk_cache
from shapedex_server.store.verification import verify_file

TESTS_DIRECTORY = Path(__file__).resolve().parent.parent / "tests"
sys.path.append(str(TESTS_DIRECTORY))
from naive.shapes import generate_transforms, normalize_series  # noqa: E402
from support.plates import draw_plate  # noqa: E402

WRITES = ("add series", "add file", "label", "correct", "delete")
OPERATIONS = (*WRITES, "backup", "compact", "checkpoint and cache", "migrate")
QUERY = 1.5 + 0.3 * np.cos(np.linspace(0, 8 * np.pi, 256, endpoint=False))
MAX_SHAPE_COUNT = 1500
TIMEOUT_SECONDS = 600

type State = dict[str, tuple[str | None, bool]]
"""For each shape's name, its label and whether its outline has been corrected."""


def read_state(db: shapedex.Database) -> State:
    rows = db.sql("SELECT name, metadata->>'label', coalesce(segmentation_method = 'manual', false) FROM shapes")
    state = {name: (label, is_corrected) for name, label, is_corrected in rows}
    assert len(state) == len(rows), "a shape is stored twice"
    return state


def prepare_operation(db: shapedex.Database, operation: str, state: State, seed: int) -> tuple[Callable, State]:
    """Return a function that performs `operation` on `db`, and the state that then follows `state`."""
    rng, collection, directory = np.random.default_rng(seed), db.collection("shapes"), Path(db.transport.address).parent
    ids = dict(db.sql("SELECT name, id FROM shapes"))
    sample = rng.permutation(sorted(state)).tolist()[: max(5, len(state) - MAX_SHAPE_COUNT)]
    sample_ids, label = [ids[name] for name in sample], f"label {seed}"
    match operation:
        case "add series":
            names = [
                f"{seed} {index}" for index in range(int(500 ** rng.random()))
            ]  # Most are small, so the cache remains valid.
            series = rng.uniform(1, 2, (len(names), 256))
            return lambda: collection.add_series(series, names), state | dict.fromkeys(names, (None, False))
        case "add file":
            image, path = draw_plate(*rng.permutation(np.arange(3, 11))[:3]), directory / f"{seed}.png"
            image.save(path, pnginfo=create_png_text(label))  # The text makes each file's digest unique.
            added = {f"{path.name} #{number}": (label, False) for number in (1, 2, 3)}
            return lambda: collection.add(path, metadata={"label": label}), state | added
        case "label":
            labelled = {name: (label, state[name][1]) for name in sample}
            return lambda: collection.set_metadata(sample_ids, {"label": label}), state | labelled
        case "correct" if figures := [name for name in sorted(state) if "#" in name and not state[name][1]]:
            [shape] = collection.get_shapes([ids[name := figures[0]]])
            outline = shape.outline + 1
            return lambda: collection.update_outline(shape, outline=outline), state | {name: (state[name][0], True)}
        case "correct":
            return prepare_operation(db, "add file", state, seed)
        case "delete":
            return lambda: collection.delete(sample_ids), {name: state[name] for name in state.keys() - set(sample)}
        case "backup":
            return lambda: db.backup(directory / "backup.duckdb", overwrite=True), state
        case "checkpoint and cache":
            return lambda: rebuild_index_cache(db), state
    return db.compact, state


def rebuild_index_cache(db: shapedex.Database) -> None:
    """Close `db`, which checkpoints its log, and reopen the store without its index cache, which is then written."""
    db.close()
    shutil.rmtree(f"{db.transport.address}.index", ignore_errors=True)
    with shapedex.connect(db.transport.address) as reopened:
        reopened.collection("shapes").search(QUERY)


def create_png_text(text: str) -> PngInfo:
    (info := PngInfo()).add_text("Comment", text)
    return info


def run_child(path: Path, operations: list[str], seed: int, pipe: Connection) -> None:
    """Perform `operations`, sending the expected state before each one and None after it, and wait to be killed."""
    if operations == ["migrate"]:
        pipe.send({})
        shapedex.connect(path).close()
        pipe.send(None)
    else:
        state = read_state(db := shapedex.connect(path))
        db.collection("shapes").search(QUERY)  # Reads or writes the index cache. Each write then updates the index.
        for index, operation in enumerate(operations):
            perform_operation, state = prepare_operation(db, operation, state, 10 * seed + index)
            pipe.send(state)
            perform_operation()
            pipe.send(None)
    time.sleep(TIMEOUT_SECONDS)


def run_and_kill(path: Path, operations: list[str], seed: int, delay: float | None) -> tuple[list[State | None], float]:
    """Kill a child `delay` seconds into the last of `operations`, or after it if `delay` is None.

    Return the child's messages, and the time from the start of that operation to the kill.
    """
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=run_child, args=(path, operations, seed, sender))
    child.start()
    sender.close()
    try:
        messages = [receiver.recv() for _ in range(2 * len(operations) - 1)]
        start_time = time.perf_counter()
        if delay is None:
            receiver.poll(TIMEOUT_SECONDS)
        else:
            time.sleep(delay)
        seconds = time.perf_counter() - start_time
    finally:
        child.kill()
        child.join()
    assert child.exitcode == -signal.SIGKILL, "the child failed"
    with receiver, suppress(EOFError):
        messages.append(receiver.recv())
    return messages, seconds


def check_search(db: shapedex.Database) -> None:
    """Assert that searches return the names, labels and distances that brute force computes from the stored rows."""
    rows = pyarrow.table(db.sql("SELECT name, metadata->>'label' AS label, series FROM shapes"))
    series = rows["series"].combine_chunks().flatten().to_numpy().reshape(len(rows), -1).astype(float)
    transforms = generate_transforms(normalize_series(QUERY)[0], mirror=True)
    squares = (series**2).sum(1) + (transforms[0] ** 2).sum() - 2 * (series @ transforms.T).max(1)
    distances = dict(zip(rows["name"].to_pylist(), np.sqrt(squares / len(QUERY)), strict=True))
    labels = dict(zip(distances, rows["label"].to_pylist(), strict=True))
    for match_count in 5, len(rows):
        matches = db.collection("shapes").search(QUERY, k=match_count)
        actual = {match.shape.name: match.distance for match in matches}
        np.testing.assert_allclose(list(actual.values()), sorted(distances.values())[:match_count], atol=1e-5)
        np.testing.assert_allclose(list(actual.values()), [distances[name] for name in actual], atol=1e-5)
        assert all(match.shape.metadata.get("label") == labels[match.shape.name] for match in matches)


def read_recovered_state(path: Path) -> tuple[State, bool]:
    """Verify and read a copy of the store's files, so that the next child must recover the originals itself.

    Also return whether the searches used the index cache.
    """
    with tempfile.TemporaryDirectory() as directory:
        for source in path.parent.glob(f"{path.name}*"):
            source.copy_into(directory)
        with (
            mock.patch.object(disk_cache, "load_shapes", wraps=disk_cache.load_shapes) as load_from_store,
            shapedex.connect(Path(directory, path.name)) as db,
        ):
            db.verify()
            check_search(db)
            return read_state(db), not load_from_store.called


def run_soak_test(directory: Path, kill_count: int) -> bool:
    path, old_path, rng = directory / "store.duckdb", directory / "old.duckdb", np.random.default_rng(0)
    old_store = zstd.decompress((TESTS_DIRECTORY / "store/format_1/store.zst").read_bytes())
    with shapedex.connect(path) as db:  # Also loads the kernels.
        db.create_collection("shapes")
        db.collection("shapes").add_series(rng.uniform(1, 2, (1000, 256)), [f"initial {row}" for row in range(1000)])
        for seed, operation in enumerate([*WRITES, "backup"]):
            check_search(db)
            prepare_operation(db, operation, read_state(db), seed)[0]()
        state = read_state(db)
    old_path.write_bytes(old_store)
    query = "FROM shapes, (SELECT count(*) FROM annotations) ORDER BY ALL"
    with shapedex.connect(old_path) as db:
        migrated_rows = repr(list(db.sql(query)))
    durations, counts = defaultdict(list), Counter()
    for kill_index in range(kill_count):
        operation = OPERATIONS[kill_index % len(OPERATIONS)]
        # Every tenth kill follows its operation, whose duration then sets the range of the other kills' delays.
        is_timed = kill_index // len(OPERATIONS) % 10 == 0
        delay = None if is_timed else rng.uniform(0, statistics.median(durations[operation]))
        if operation == "migrate":
            old_path.write_bytes(old_store)
            messages, seconds = run_and_kill(old_path, [operation], 0, delay)
            with shapedex.connect(old_path) as db:
                is_intact = db.verify() and repr(list(db.sql(query))) == migrated_rows
        else:
            operations = [*rng.choice(WRITES, rng.integers(3)).tolist(), operation]
            messages, seconds = run_and_kill(path, operations, kill_index + 1, delay)
            expected_states = [state, *messages[::2]][-1 if messages[-1] is None else -2 :]
            state, is_cache_used = read_recovered_state(path)
            is_intact = state in expected_states
            counts[operation, "cached"] += is_cache_used
            verify_file(directory / "backup.duckdb")
        durations[operation] += [seconds] if is_timed else []
        counts.update({(operation, "kills"): 1, (operation, "during"): messages[-1] is not None})
        counts[operation, "failed"] += not is_intact
    print_row(
        "Operation", "Kills", "Before the acknowledgement", "Searched through the cache", "Lost or partial writes"
    )
    for operation in OPERATIONS:
        print_row(operation, *(int(counts[operation, name]) for name in ("kills", "during", "cached", "failed")))
    shapedex.connect(path).close()
    leftovers = [entry.name for entry in directory.glob("*.duckdb.*") if entry.suffix != ".index"]
    print(f"Temporary files after reopening: {leftovers or 'none'}")
    return not leftovers and not any(counts[operation, "failed"] for operation in OPERATIONS)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--kills", type=int, default=80, help="the number of kills")
    disk_cache._MIN_ROW_COUNT = 100  # Otherwise, only a collection of 50,000 shapes has an index cache.
    with tempfile.TemporaryDirectory(prefix="shapedex-kills-") as directory:
        has_passed = run_soak_test(Path(directory), parser.parse_args().kills)
    sys.exit(not has_passed)


if __name__ == "__main__":
    main()
