"""Reading the file that a stored page was added from."""

import io
from pathlib import Path

from PIL import Image, ImageOps

from shapedex.files import unescape_path
from shapedex.ingest.renames import compute_digest
from shapedex.ui.encoding import encode_jpeg
from shapedex.ui.parameters import Parameters
from shapedex.ui.session import Json, Session
from shapedex.ui.uploads import MAX_UPLOAD_BYTES

_MAX_SIDE, _JPEG_QUALITY = 2400, 88
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")


def get_original(session: Session, parameters: Parameters) -> Json:
    """Return the page `image` at a higher resolution than its thumbnail, or a null `url` if that is not available.

    The file must be an upload, unless the session shows originals, and must have the content that was added.
    """
    rows = session.db.sql(f"""
        SELECT path, digest, width, height FROM images WHERE id = {parameters.get_integer("image")} AND page <= 1
    """)
    if not rows:
        return {"url": None}
    [(escaped_path, digest, *size)] = rows
    path, upload_directory = Path(unescape_path(escaped_path)), session.upload_directory
    try:
        is_upload = path.is_relative_to(upload_directory) and path.resolve().is_relative_to(upload_directory.resolve())
        if not (is_upload or session.shows_originals):
            return {"url": None, "needs_option": True}
        if path.stat().st_size > MAX_UPLOAD_BYTES or compute_digest(path) != digest:
            return {"url": None}
        with Image.open(path, formats=_FORMATS) as source:
            original = ImageOps.exif_transpose(source)
    except OSError, ValueError, Image.DecompressionBombError:
        return {"url": None}
    # In any other case, the store's reader may have decoded the pixels differently.
    if original.mode not in ("RGB", "L") or list(original.size) != size:
        return {"url": None}
    original.thumbnail((_MAX_SIDE, _MAX_SIDE))
    original.save(buffer := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    return {"url": encode_jpeg(buffer.getvalue()), "box": [0, 0, *size]}
