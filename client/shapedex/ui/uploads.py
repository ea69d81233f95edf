"""Adding files from the browser: saving each upload, and controlling the add."""

import filecmp
import itertools
import re
from pathlib import Path

from shapedex.collection import Collection
from shapedex.ui.parameters import Parameters
from shapedex.ui.session import Json, Session
from shapedex_proto.common.errors import InvalidInput, PermissionDenied

MAX_UPLOAD_BYTES = 256 << 20

_RESERVED_CHARACTERS = re.compile(r'[\x00-\x1f<>:"|?*\\]|[. ]$')  # Those of Windows, a superset of other systems'.


def resolve_upload_path(session: Session, collection: Collection, name: str) -> Path:
    """Return the path for the relative, slash-separated file `name`, which is always in the upload directory."""
    if any(part in ("", ".", "..") for part in name.split("/")):
        raise InvalidInput(f"`name` must be a relative path without empty, . or .. components, got {name!r}")
    parts = [_RESERVED_CHARACTERS.sub("_", part) for part in [collection.name.replace("/", "_"), *name.split("/")]]
    return session.upload_directory.joinpath(*parts)


def save_upload(session: Session, temporary_path: Path, path: Path) -> str:
    """Move `temporary_path` to `path`, and return the new path relative to the collection's upload directory.

    A different file of the same name is given a numeric suffix, so that its add replaces no stored shapes.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    candidates = itertools.chain([path], (path.with_stem(f"{path.stem} ({number})") for number in itertools.count(2)))
    with session.write_lock:
        path = next(each for each in candidates if not each.exists() or filecmp.cmp(each, temporary_path, False))
        temporary_path.replace(path)
    return "/".join(path.relative_to(session.upload_directory).parts[1:])


def create_collection(session: Session, parameters: Parameters) -> Json:
    """Create the collection unless it exists."""
    if session.is_read_only:
        raise PermissionDenied("the store is open read-only")
    return {"name": session.db.create_collection(parameters.get_text("collection"), exist_ok=True).name}


def start_add(session: Session, parameters: Parameters) -> Json:
    """Add the uploaded files `names`."""
    collection = session.get_writable_collection(parameters)
    paths = [resolve_upload_path(session, collection, name) for name in parameters.get_list("names", str)]
    options: Json = {
        name: parameters.get_text(name) or None for name in ("objects", "folders", "pixel_size", "scale_bar")
    }
    return session.start_add(collection, lambda target: [target.add(paths, **options)]).get_status()


def get_add_status(session: Session, parameters: Parameters) -> Json:
    return session.job.get_status() if session.job else {"state": "idle"}


def cancel_add(session: Session, parameters: Parameters) -> Json:
    if session.job:
        session.job.cancel()
    return {}
