"""After any sequence of writes, the incrementally updated table equals one that is loaded from the store."""

from contextlib import closing

import numpy as np
import pytest

from shapedex_proto.common.columns import pack_series
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.metrics.euclidean import EuclideanMetric
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.handlers import HANDLERS
from shapedex_server.snapshots import attributes, shapes
from shapedex_server.snapshots.engine import Engine
from support.outline_sets import search_row
from support.synthetic_shapes import make_radial_series


def list_contents(table, ids):
    """Return each shape's name, series and nearest distances."""
    rows, metric = table.find_rows(ids), EuclideanMetric(table.selection)
    assert rows.min() >= 0 and len(rows) == table.selection.selected_count
    assert table.attributes.names[rows].tolist() == table.take_attributes(rows).names.tolist()
    distances = [search_row(metric, row, 3)["distance"].tolist() for row in rows]
    return table.take_attributes(rows).names.tolist(), table.selection.features.series[rows].tolist(), distances


@pytest.mark.parametrize("seed", range(3))
def test_updates_equal_a_reload(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(attributes, "_MAX_PATCH_COUNT", 5)
    rng, executor = np.random.default_rng(seed), Executor()
    with closing(Engine(tmp_path / "store.duckdb")) as engine:

        def add_series(row_count):
            request = api.AddRequest(collection="c", series=pack_series(make_radial_series(rng, row_count, 32)))
            list(HANDLERS["Add"](engine, [request], executor))

        HANDLERS["CreateCollection"](
            engine, api.CreateCollectionRequest(collection={"name": "c", "length": 32}), executor
        )
        add_series(40)
        settings = engine.get_settings("c")
        ids = engine.get_shapes("c", executor).ids
        for step in range(25):
            action, shape_id = rng.choice(["add", "delete", "rename", "replace", "sort"]), int(rng.choice(ids))
            with engine.begin_write(settings, executor) as write:
                if action == "rename":
                    write.cursor.execute(f"UPDATE shapes SET name = 'step {step}' WHERE id = {shape_id}")
                    write.updated_ids.append(shape_id)
                elif action == "replace":
                    series = (make_radial_series(rng, 1, 32)[0] - 1).tolist()
                    write.cursor.execute(f"UPDATE shapes SET series = ? WHERE id = {shape_id}", [series])
                    write.replaced_ids.append(shape_id)
            if action == "add":
                add_series(2)
            elif action == "delete":
                HANDLERS["Delete"](engine, api.DeleteRequest(collection="c", where=f"id = {shape_id}"), executor)
            table = engine.get_shapes("c", executor, in_id_order=action == "sort")
            reloaded = shapes.load_shapes(engine.store, settings, executor)
            ids = reloaded.ids
            assert list_contents(table, ids) == list_contents(reloaded, ids)
            assert table.ids[table.sort_rows(np.sort(table.selection.rows))].tolist() == ids.tolist()
            assert action != "sort" or (np.diff(table.ids) > 0).all()
