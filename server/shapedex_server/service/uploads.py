"""The handler that receives a large file in chunks, which remain in the store's work directory until it is added."""

import os
import time
from contextlib import suppress
from pathlib import Path

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_proto.common.formats import MAX_FILE_BYTES
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.runtime.execution import Executor
from shapedex_server.snapshots.engine import Engine
from shapedex_server.store.corruption import translate_disk_errors
from shapedex_server.store.disk_space import check_free_space, get_file_size, get_upload_path

_EXPIRY_SECONDS = 3600


def upload_chunk(engine: Engine, request: api.UploadChunkRequest, executor: Executor) -> api.UploadChunkResponse:
    engine.store.check_writable()
    settings, data = engine.get_settings(request.collection), request.data
    path = get_upload_path(engine.store.work_directory, settings.id, request.upload_id)
    if not 0 <= request.offset <= (size := get_file_size(path)):
        raise InvalidInput(
            f"`offset` must be from 0 to the {size:,} bytes received, got {request.offset:,}: "
            "if the server has restarted, add the file again"
        )
    if request.offset + len(data) > MAX_FILE_BYTES:
        raise LimitExceeded(f"the file size must be at most {MAX_FILE_BYTES:,} bytes")
    if not request.offset:
        _delete_expired_uploads(path.parent)
    check_free_space(engine.store.path, "an upload", len(data))
    with translate_disk_errors(f"the upload cannot be written to {path.parent}", engine.store.path):
        path.parent.mkdir(exist_ok=True)
        with open(path, "r+b", opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o600)) as file:
            file.seek(request.offset)
            file.write(data)
    return api.UploadChunkResponse()


def _delete_expired_uploads(directory: Path) -> None:
    for path in directory.glob("upload-*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _EXPIRY_SECONDS:
                path.unlink()
