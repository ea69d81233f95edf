"""The handler of each RPC. The embedded transport and the gRPC server both dispatch through this table.

A handler takes the engine, the request and an `Executor`, and returns the response, or an iterator of them if only the
server streams. In `HANDLERS`, that of a bidirectional RPC takes an iterable of requests and yields a response for each.
"""

from shapedex_server.service import (
    add,
    annotations,
    collections,
    delete,
    distinct_images,
    images,
    listing,
    maintenance,
    morphometrics,
    pair_queries,
    search,
    shape_data,
    sql,
    uploads,
)
from shapedex_server.service.encoding import Handler, wrap_handler

_PACKED_HANDLERS: dict[str, Handler] = {
    "CreateCollection": collections.create_collection,
    "ListCollections": collections.list_collections,
    "DeleteCollection": collections.delete_collection,
    "Add": add.add_batch,
    "UploadChunk": uploads.upload_chunk,
    "Delete": delete.delete_shapes_and_images,
    "SetMetadata": annotations.set_metadata,
    "UpdateOutline": annotations.update_outline,
    "AddShape": annotations.add_shape,
    "ConfirmShapes": annotations.confirm_shapes,
    "RevertAnnotations": annotations.revert_annotations,
    "ListAnnotations": annotations.list_annotations,
    "AttachAnnotation": annotations.attach_annotation,
    "DiscardAnnotations": annotations.discard_annotations,
    "RestoreAnnotation": annotations.restore_annotation,
    "MarkNotDuplicates": distinct_images.mark_not_duplicates,
    "ListNotDuplicates": distinct_images.list_not_duplicates,
    "ListShapes": listing.list_shapes,
    "GetShapes": listing.get_shapes,
    "ReadShapes": shape_data.read_shapes,
    "ExportShapes": shape_data.export_shapes,
    "ListImages": listing.list_images,
    "ListFiles": listing.list_files,
    "Trace": shape_data.trace_query,
    "Search": search.search_shapes,
    "SearchMany": search.search_many,
    "Pairs": pair_queries.find_pairs,
    "Join": pair_queries.join_collections,
    "Motifs": pair_queries.find_motifs,
    "Discords": pair_queries.find_discords,
    "NeighbourDistances": pair_queries.sample_neighbour_distances,
    "SetScale": annotations.set_scale,
    **morphometrics.HANDLERS,
    "SimilarImages": images.search_similar_images,
    "Duplicates": images.find_duplicate_images,
    "Newick": images.build_newick_tree,
    "Sql": lambda *arguments: sql.run_sql(_PACKED_HANDLERS, *arguments),
    "Backup": maintenance.send_backup,
    "Verify": maintenance.verify_store,
    "Compact": maintenance.compact_store,
    "Ping": maintenance.ping_store,
}

HANDLERS = {name: wrap_handler(name, handler) for name, handler in _PACKED_HANDLERS.items()}
