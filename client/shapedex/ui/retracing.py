"""Tracing a collection's unreviewed images again, with its reviewed shapes as `examples`."""

from collections import defaultdict
from pathlib import Path

from shapedex.collection import Collection
from shapedex.files import unescape_path
from shapedex.ingest.renames import compute_digest
from shapedex.results.add_report import AddReport, Failure
from shapedex.ui import encoding
from shapedex.ui.parameters import LOW_CONFIDENCE_THRESHOLD, Parameters, format_millimetres
from shapedex.ui.session import Json, Session
from shapedex_proto.common.errors import InvalidInput

_MAX_EXAMPLE_PAGES, _MAX_SHAPES_PER_PAGE = 24, 40  # Their product is within the limit of `examples`.
_MISSING_FILE_REASON = "the file that was added is not on this machine, or has changed"


def plan_retracing(session: Session, parameters: Parameters) -> Json:
    """Return the pages whose shapes `start_retracing` would use as examples, and the number of files to trace."""
    collection = session.get_collection(parameters)
    images = collection.images(_select_example_pages(session, collection), thumbnails=True)
    return {
        "images": encoding.encode_pages(collection, images),
        "file_count": len(_select_files(session, collection, parameters)),
    }


def start_retracing(session: Session, parameters: Parameters) -> Json:
    """Start to add the unreviewed files again, with `objects` and the collection's examples."""
    collection, objects = session.get_writable_collection(parameters), parameters.get_choice("objects", ("one", "all"))
    images = collection.images(_select_example_pages(session, collection))
    if not (example_ids := [shape_id for image in images for shape_id in image.shape_ids]):
        raise InvalidInput("there are no examples: confirm or correct every outline of at least one image")
    digests_by_pixel_size = defaultdict[float | None, dict[str, str]](dict)
    for path, digest, pixel_size in _select_files(session, collection, parameters):
        digests_by_pixel_size[pixel_size][unescape_path(path)] = digest

    def add_files(collection: Collection, pixel_size: float | None, digests: dict[str, str]) -> AddReport:
        # The paths are from the store, so a file is sent only if the store already has its content.
        paths = {path for path, digest in digests.items() if compute_digest(Path(path)) == digest}
        options: Json = {"objects": objects, "pixel_size": format_millimetres(pixel_size)}
        report = collection.add(sorted(paths), examples=example_ids, **options)
        report.failed += [Failure(path, _MISSING_FILE_REASON) for path in digests if path not in paths]
        return report

    # An add with examples replaces the earlier add's options, so each file's scale is passed again.
    job = session.start_add(
        collection, lambda target: [add_files(target, *item) for item in digests_by_pixel_size.items()], "retrace"
    )
    return job.get_status()


def _select_example_pages(session: Session, collection: Collection) -> list[int]:
    """Return the ids of the pages whose shapes are all confirmed or corrected. Corrected pages take precedence.

    A partly reviewed page is excluded, because its other figures would be learned as background.
    """
    rows = session.db.sql(f"""
        SELECT images.id
        FROM shapes LEFT JOIN annotations ON shapes.id = annotations.shape_id JOIN images ON images.id = shapes.image_id
        WHERE images.collection_id = {session.read_catalog_entry(collection).id} AND images.width IS NOT NULL
        GROUP BY images.id HAVING min(confidence) = 1 AND count(*) <= {_MAX_SHAPES_PER_PAGE}
            AND bool_or(is_confirmed OR segmentation_method = 'manual')
        ORDER BY bool_or(segmentation_method = 'manual') DESC, images.id LIMIT {_MAX_EXAMPLE_PAGES}
    """)
    return [image_id for (image_id,) in rows]


def _select_files(session: Session, collection: Collection, parameters: Parameters) -> list[tuple]:
    """Return the path, digest and pixel size of each image file without a reviewed shape.

    With `skip_confident`, a file whose shapes all have a high confidence is excluded.
    """
    confidence_bound = LOW_CONFIDENCE_THRESHOLD if parameters.get("skip_confident") else 1

    def group_files(table: str, condition: str) -> list[tuple]:
        return list(session.db.sql(f"""
            SELECT path, digest, max(default_pixel_size) FROM images LEFT JOIN {table} ON images.id = {table}.image_id
            WHERE images.collection_id = {session.read_catalog_entry(collection).id} AND images.width IS NOT NULL
            GROUP BY path, digest HAVING {condition}
        """))  # fmt: skip

    # A file whose shapes were all rejected has its scale only in their original rows.
    original_sizes = {path: size for path, _, size in group_files("original_shapes", "max(default_pixel_size) > 0")}
    rows = group_files("shapes", f"coalesce(max(confidence) < 1 AND min(confidence) < {confidence_bound}, true)")
    return [(path, digest, size or original_sizes.get(path)) for path, digest, size in rows]
