"""Evaluation of `where` and `across`: the store selects ids, and the snapshot's rows are masked to them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shapedex_server.metrics.selection import RowSelection
from shapedex_server.runtime.execution import Executor
from shapedex_server.snapshots.engine import Engine
from shapedex_server.snapshots.images import ImageTable
from shapedex_server.snapshots.shapes import ShapeTable
from shapedex_server.store.database import Cursor
from shapedex_server.store.metadata import build_images_relation, build_shapes_relation, read_labels_across
from shapedex_server.store.settings import CollectionSettings
from shapedex_server.store.sql.user_queries import select_ids

WHERE_TIMEOUT_SECONDS = 30


class SelectedShapes(NamedTuple):
    """A collection's shapes, and the rows of them that a query ranges over."""

    table: ShapeTable
    selection: RowSelection


def select_shapes(
    engine: Engine, filters: Sequence[tuple[str, str]], executor: Executor, across: str = "", in_id_order: bool = True
) -> list[SelectedShapes]:
    """Return the selected shapes for each `(collection name, where)` of `filters`, labelled by the column `across`.

    See `Engine.get_shapes` for `in_id_order`.
    """

    def get_tables() -> list[tuple[ShapeTable, str]]:
        tables = {name: engine.get_shapes(name, executor, in_id_order) for name, _ in filters}
        return [(tables[name], where) for name, where in filters]

    # A condition may read other collections, so its mask is valid only until the next commit, and in one scope.
    sequence = engine.commit_sequence
    cached = [
        SelectedShapes(table, table.get_cached((where, sequence, engine.scope)) if where else table.selection)
        for table, where in get_tables()
    ]
    if not across and all(shapes.selection for shapes in cached):
        return cached
    with engine.open_consistent_read(get_tables, executor) as (tables, cursor, sequence):
        selected = [
            _apply_where(cursor, table, where, (where, sequence, engine.scope), executor) for table, where in tables
        ]
        return _apply_across(cursor, selected, across) if across else selected


def select_images(engine: Engine, name: str, where: str, executor: Executor) -> tuple[ImageTable, np.ndarray | None]:
    """Return the images of the collection `name`, and a mask of the rows that satisfy `where`: None if all do."""
    if not where:
        images = engine.get_images(name, executor)
        return images, None if images.live_mask.all() else images.live_mask
    with engine.open_consistent_read(lambda: engine.get_images(name, executor), executor) as (images, cursor, _):
        ids = select_matching_ids(cursor, build_images_relation, images.settings, where, executor)
        return images, np.isin(images.ids, ids)


def select_matching_ids(
    cursor: Cursor,
    relation: Callable[[Cursor, int, str], str],
    settings: CollectionSettings,
    where: str,
    executor: Executor,
) -> np.ndarray:
    """Return the ids of the rows of a collection's `relation` that satisfy the SQL condition `where`."""
    source, is_cancelled = relation(cursor, settings.id, where), executor.cancellation.is_cancelled
    return select_ids(cursor, source, where, timeout=WHERE_TIMEOUT_SECONDS, is_cancelled=is_cancelled)


def _apply_where(cursor: Cursor, table: ShapeTable, where: str, key: tuple, executor: Executor) -> SelectedShapes:
    def evaluate_where() -> RowSelection:
        ids = select_matching_ids(cursor, build_shapes_relation, table.settings, where, executor)
        return table.selection.intersect_mask(table.make_mask(ids))

    return SelectedShapes(table, table.get_or_compute(key, evaluate_where) if where else table.selection)


def _apply_across(cursor: Cursor, selected: list[SelectedShapes], across: str) -> list[SelectedShapes]:
    ids, values = read_labels_across(cursor, [shapes.table.settings.id for shapes in selected], across)
    labelled = []
    for table, selection in selected:
        rows, labels = table.find_rows(ids), np.zeros(selection.row_count, np.int32)
        labels[rows[rows >= 0]] = values[rows >= 0]
        labelled.append(SelectedShapes(table, replace(selection.intersect_mask(labels > 0), labels=labels)))
    return labelled
