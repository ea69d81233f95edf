"""The handlers that compare entire images."""

from collections.abc import Iterator
from pathlib import PureWindowsPath

import numpy as np

from shapedex_proto.common.defaults import DEFAULT_K, DEFAULT_MIN_SCORES
from shapedex_proto.common.errors import InvalidInput, NotFound
from shapedex_proto.common.validation import get_checked_field
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.copy_detection import image_queries
from shapedex_server.copy_detection.descriptors import ImageDescriptor, compute_raster_descriptor
from shapedex_server.copy_detection.figure_descriptors import crop_figure
from shapedex_server.copy_detection.image_queries import merge_matches, search_by_signature, search_copies
from shapedex_server.forest.newick import to_newick
from shapedex_server.readers.read import read_content
from shapedex_server.runtime.execution import Executor
from shapedex_server.segmentation.pipeline import find_figures
from shapedex_server.segmentation.settings import TracingSettings
from shapedex_server.service.distinct_images import StoredImageCatalog
from shapedex_server.service.filters import select_images
from shapedex_server.service.query_inputs import get_single_page, prefix_errors
from shapedex_server.signatures.tree_search import DEFAULT_GAMMA
from shapedex_server.snapshots.engine import Engine
from shapedex_server.snapshots.images import ImageTable, load_images
from shapedex_server.store.image_queries import read_descriptor

_IMAGES_PER_RESPONSE = 4096
_CONCLUSIVE_SCORE = 0.9  # Below this, the query is also cropped to its main figure and searched again.


def search_similar_images(
    engine: Engine, request: api.SimilarImagesRequest, executor: Executor
) -> api.SimilarImagesResponse:
    k, threshold, method = _parse_options(request.options)
    gamma, phi = get_checked_field(request, "gamma", -1, 1), get_checked_field(request, "phi", -1, 1)
    if method == "copy" and (gamma is not None or phi is not None):
        raise InvalidInput('`gamma` and `phi` require method="signature", got method="copy"')
    k, min_score = (k or DEFAULT_K, -np.inf) if threshold is None else (k, threshold)
    table, mask = select_images(engine, request.collection, request.options.where, executor)
    if request.HasField("image_id"):
        raster, query = None, _read_stored_query(engine, request)
        mask = (table.live_mask if mask is None else mask) & (table.ids != request.image_id)
    else:
        with prefix_errors(request.query):
            raster = get_single_page(read_content(request.query.content, request.query.path))
        query = compute_raster_descriptor(raster)
    image_mask, figure_mask = table.split_mask(mask)
    if method == "signature":
        matches = search_by_signature(table.index, query.signature, k, min_score, image_mask, gamma, phi)
    else:
        matches = search_copies(table.index, query, k, min_score, image_mask)
    if method == "copy" and figure_mask is not None:
        matches = merge_matches(matches, search_copies(table.index, query, k, min_score, figure_mask), table.ids, k)
        if raster and matches.scores.max(initial=0) < _CONCLUSIVE_SCORE:
            for figure in find_figures(raster, TracingSettings("one")).figures:
                crop = crop_figure(raster, (*figure.outline.min(axis=0), *np.ptp(figure.outline, axis=0)))
                crop_matches = search_copies(table.index, compute_raster_descriptor(crop), k, min_score, figure_mask)
                matches = merge_matches(matches, crop_matches, table.ids, k)
    return api.SimilarImagesResponse(
        matches=_encode_matches(table, *matches), approximate=method == "copy" or phi is not None, blank=query.blank
    )


def find_duplicate_images(
    engine: Engine, request: api.DuplicatesRequest, executor: Executor
) -> Iterator[api.DuplicatesResponse]:
    k, threshold, method = _parse_options(request.options)
    threshold = DEFAULT_MIN_SCORES[method] if threshold is None else threshold
    names = dict.fromkeys([request.collection, request.other or request.collection])
    inputs = [select_images(engine, name, request.options.where, executor) for name in names]
    selection, *other = (
        image_queries.select_images(table.index, table.ids, table.split_mask(mask)[0]) for table, mask in inputs
    )
    catalog = StoredImageCatalog(engine.store, [table.settings.id for table, _ in inputs])
    groups = image_queries.find_duplicates(selection, other[0] if other else None, threshold, method, catalog, executor)
    response, member_count = api.DuplicatesResponse(), 0
    for centre, members, scores in groups[:k]:
        [centre_match] = _encode_matches(inputs[0][0], np.array([centre]), np.ones(1))
        response.groups.add(centre=centre_match, members=_encode_matches(inputs[-1][0], members, scores))
        if (member_count := member_count + len(members)) > _IMAGES_PER_RESPONSE:
            yield response
            response, member_count = api.DuplicatesResponse(), 0
    for table, mask in inputs:
        blank_rows = np.flatnonzero(table.index.blank if mask is None else table.index.blank & mask)
        response.blank.extend(_encode_matches(table, blank_rows, np.zeros(len(blank_rows))))
    response.threshold, response.approximate = threshold, method == "copy"
    yield response


def build_newick_tree(engine: Engine, request: api.NewickRequest, executor: Executor) -> api.NewickResponse:
    gamma, table = get_checked_field(request, "gamma", -1, 1), engine.get_images(request.collection, executor)
    if not table.live_mask.all():
        table = load_images(engine.store, table.settings)
    attributes = map(table.get_attributes, range(len(table.ids)))
    names = [PureWindowsPath(path).name + (f" p{page}" if page > 1 else "") for _, path, page, _ in attributes]
    ontology = table.index.get_ontology(DEFAULT_GAMMA if gamma is None else gamma)
    return api.NewickResponse(text=to_newick(ontology.forest, names))


def _read_stored_query(engine: Engine, request: api.SimilarImagesRequest) -> ImageDescriptor:
    if request.HasField("query"):
        raise InvalidInput("`query` and `image_id` cannot both be set")
    with engine.store.open_cursor() as cursor:
        row = read_descriptor(cursor, request.image_id)
    if row is None:
        raise NotFound(f"there is no raster image with id {request.image_id}")
    return ImageDescriptor(np.array(row[0], np.int32), *row[1:])


def _parse_options(options: api.ImageOptions) -> tuple[int | None, float | None, image_queries.ImageMethod]:
    k, threshold = get_checked_field(options, "k", 1), get_checked_field(options, "threshold", -1, 1)
    return k, threshold, "signature" if options.method == types.IMAGE_METHOD_SIGNATURE else "copy"


def _encode_matches(table: ImageTable, rows: np.ndarray, scores: np.ndarray) -> list[api.ImageMatch]:
    attributes = map(table.get_attributes, rows.tolist())
    return [
        api.ImageMatch(id=image_id, path=path, page=page, figure=figure, score=score)
        for (image_id, path, page, figure), score in zip(attributes, scores.tolist(), strict=True)
    ]
