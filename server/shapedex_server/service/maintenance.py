"""The handlers that back up, verify, compact and ping the store."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

from shapedex_proto.common.errors import StoreError
from shapedex_proto.common.permissions import is_readable_by_all
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.runtime.execution import Executor
from shapedex_server.snapshots.engine import Engine
from shapedex_server.store.backup import create_temporary_copy, get_used_bytes, record_backup_time
from shapedex_server.store.disk_space import check_free_space
from shapedex_server.store.verification import verify_tables

_CHUNK_BYTES = 1 << 20
_MIN_DRAIN_SECONDS = 1.0


class _DrainTimeout(Exception):
    """Cursors remained open for too long while writes were blocked."""


def send_backup(engine: Engine, request: api.BackupRequest, executor: Executor) -> Iterator[api.BackupResponse]:
    store = engine.store
    with ExitStack() as stack:
        with executor.cancellation.hold_lock(engine.copy_lock):
            path_on_work_disk = store.work_directory.with_name(store.path.name)
            check_free_space(path_on_work_disk, "a backup, which is first written there", get_used_bytes(store))
            executor.progress.report("copying", 0, 1)
            path = stack.enter_context(create_temporary_copy(store, executor.cancellation.is_cancelled))
        file, chunk_count = stack.enter_context(path.open("rb")), -(-path.stat().st_size // _CHUNK_BYTES)
        executor.progress.report("copying", 1, 1)
        is_private = not is_readable_by_all(store.path)
        for sent_count in range(1, chunk_count + 1):
            yield api.BackupResponse(data=file.read(_CHUNK_BYTES), is_private=is_private)
            executor.progress.report("saving", sent_count, chunk_count)
    with engine.hold_write_lock(executor), suppress(StoreError):  # The store may be read-only, or its disk full.
        record_backup_time(store)


def verify_store(engine: Engine, request: api.VerifyRequest, executor: Executor) -> Iterator[api.VerifyResponse]:
    def report_progress(completed_count: int, table_count: int) -> None:
        executor.cancellation.raise_if_cancelled()
        executor.progress.report("verifying", completed_count, table_count)

    _run_exclusively(engine, engine.store.clear_cache, executor)
    with engine.store.open_read_transaction() as cursor:
        contents = verify_tables(cursor, engine.store.path, report_progress)
    yield api.VerifyResponse(**contents._asdict())


def compact_store(engine: Engine, request: api.CompactRequest, executor: Executor) -> api.CompactResponse:
    """Rewrite the store while writes wait. This may use the disk's reserve, because it reclaims space."""

    def rewrite_file(check_abort: Callable[[], None]) -> api.CompactResponse:
        size_before = engine.store.get_size()
        engine.index_cache.retain_collections([])  # It may still contain deleted shapes.
        with create_temporary_copy(engine.store, executor.cancellation.is_cancelled) as path:
            if path.stat().st_size < size_before:
                engine.store.replace_file(path, check_abort)
        return api.CompactResponse(size_before=size_before, size_after=engine.store.get_size())

    engine.store.check_writable()
    with executor.cancellation.hold_lock(engine.copy_lock):
        return _run_exclusively(engine, rewrite_file, executor)


def _run_exclusively[Result](
    engine: Engine, operation: Callable[[Callable[[], None]], Result], executor: Executor
) -> Result:
    """Return `operation(check_abort)`, which runs under the write lock and then waits for every cursor to close.

    A long query must not block writes, and it may need that lock itself to load an index. So if the wait exceeds the
    duration of the work before it, the lock is released, and `operation` is repeated once the cursors are closed.
    """
    start_time = deadline = 0.0

    def check_abort() -> None:
        nonlocal deadline
        executor.cancellation.raise_if_cancelled()
        now = time.monotonic()
        if now > (deadline := deadline or now + max(now - start_time, _MIN_DRAIN_SECONDS)):
            raise _DrainTimeout

    while True:
        with suppress(_DrainTimeout), engine.hold_write_lock(executor):
            start_time, deadline = time.monotonic(), 0.0
            return operation(check_abort)
        engine.store.wait_for_cursors(executor.cancellation.raise_if_cancelled)


def ping_store(engine: Engine, request: api.PingRequest, executor: Executor) -> api.PingResponse:
    return api.PingResponse(store=engine.identity, session=engine.session)
