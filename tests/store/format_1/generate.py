"""Writes `store.zst` and `results.json`. Run it with the packages of release 0.1.0, and `tests` on the path."""

import io
import json
import tempfile
from compression import zstd
from pathlib import Path

import numpy as np

import shapedex
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types
from support.plates import draw_plate, make_specimen

DIRECTORY = Path(__file__).parent


def encode_pages(*pages, **options):
    buffer = io.BytesIO()
    pages[0].save(buffer, **options, **({"save_all": True, "append_images": pages[1:]} if pages[1:] else {}))
    return buffer.getvalue()


def make_files():
    """Return the files of the collection `plates`. Their paths do not exist."""
    points = (
        f"{name},{x:.2f},{y:.2f},{name[0]}"
        for name, lobes in (("wing", 4), ("leaf", 9))
        for x, y in make_specimen(lobes)[::3]
    )
    contents = {
        "plate.png": encode_pages(draw_plate(3, 4, 5, 6), format="PNG"),
        "copy.jpg": encode_pages(draw_plate(3, 4, 5, 6), format="JPEG"),
        "book.tif": encode_pages(draw_plate(7), draw_plate(8), format="TIFF"),
        "outlines.csv": "\n".join(["name,x,y,initial", *points]).encode(),
    }
    files = {name: types.File(path=f"/scans/{name}", content=content) for name, content in contents.items()}
    files["plate.png"].metadata, files["book.tif"].metadata = (
        '{"site": "north", "confidence": "high"}',
        '{"year": 1906}',
    )
    files[
        "plate.png"
    ].metadata_by_name = '{"plate.png #2": {"species": "io", "site": null}, "plate.png #3": {"mm": 4.5}}'
    files["outlines.csv"].metadata_by_name = '{"wing": {"species": "aedes"}}'
    return files


def fill_store(db):
    plates = db.create_collection("plates", length=64)
    list(
        db.transport.exchange(
            "Add", [api.AddRequest(collection="plates", source="scanner", files=make_files().values())]
        )
    )
    plates.add_outlines([make_specimen(5), make_specimen(10)], names=["a", "b"], metadata=[{"species": "iris"}, {}])
    plates.delete(where="name = 'copy.jpg #4'")
    series = db.create_collection(
        "series", length=32, normalize="zscore", word_length=8, alphabet=6, objects="one", min_size=9
    )
    series.add_series(np.random.default_rng(0).normal(size=(12, 32)), metadata=[{"n": n} for n in range(12)])


def run_queries(db):
    """Return the result of each kind of query, as rows of JSON values."""
    plates, series, outline = db.collection("plates"), db.collection("series"), make_specimen(5, radius=50)
    return {
        "settings": [
            [
                collection.name,
                collection.length,
                collection.normalize,
                collection.word_length,
                collection.alphabet,
                collection.objects,
                collection.min_size,
            ]
            for collection in db.collections()
        ],
        "shapes": [
            [shape.id, shape.name, shape.image, shape.page, shape.sax_word, json.dumps(shape.metadata), *shape.box]
            for shape in plates.shapes()
        ],
        "images": [
            [image.id, image.image, image.page, json.dumps(image.metadata), *image.shape_ids]
            for image in plates.images()
        ],
        "where": [[shape.id] for shape in plates.shapes("confidence = 'high' AND (mm > 4 OR site IS NULL)")],
        **{
            metric: [[match.shape.id, match.distance] for match in plates.search(outline, k=3, metric=metric)]
            for metric in ("euclidean", "dtw", "elastic")
        },
        "pairs": [[pair.a.id, pair.b.id, pair.distance] for pair in series.pairs(k=3)],
        "join": [[pair.a.id, pair.b.id, pair.distance] for pair in series.join(series, k=2, where="n < 4")],
        "motifs": [
            [motif.centre.id, *(member.shape.id for member in motif.members)] for motif in plates.motifs(threshold=0.02)
        ],
        "discords": [[discord.shape.id, discord.distance] for discord in series.discords(k=2)],
        "similar_images": [[match.id] for match in plates.similar_images(draw_plate(8), k=1)],
        "duplicates": [sorted(group.images) for group in plates.duplicates()],
        "sql": list(
            map(
                list,
                db.sql("SELECT shape_distance(a.series, b.series) FROM shapes a, shapes b WHERE a.id = 1 AND b.id = 2"),
            )
        ),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        with shapedex.connect(path := Path(directory, "store.duckdb")) as db:
            fill_store(db)
            results = run_queries(db)
        lines = [f"{json.dumps(name)}: {json.dumps(rows)}" for name, rows in results.items()]
        (DIRECTORY / "results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        (DIRECTORY / "store.zst").write_bytes(zstd.compress(path.read_bytes(), 19))
