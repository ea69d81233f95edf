"""Runs the Node.js client against a real server, and compares its output with the Python client's results."""

import subprocess
from pathlib import Path

import shapedex
from support.deformations import bend_outline, make_lobed_outline
from support.server import TOKEN, make_environment, run_server
from support.synthetic_shapes import draw_silhouette

CLIENT_PATH = Path(__file__).with_name("client.js")


def test_the_client_prints_the_same_results_as_python(tmp_path):
    for name, first_seed in (("leaves", 0), ("plates", 10)):
        (tmp_path / name).mkdir()
        for index in range(6):
            outline = bend_outline(make_lobed_outline(index % 2), first_seed + index, 0.01)
            draw_silhouette(outline * 40).save(tmp_path / name / f"{name}-{index}.png")
    with run_server(tmp_path / "store.duckdb") as server, shapedex.connect(server.url, TOKEN) as db:
        command = ["node", CLIENT_PATH, server.url.replace("grpc", "http"), "leaves", "plates"]
        output = subprocess.check_output(command, cwd=tmp_path, env=make_environment(SHAPEDEX_TOKEN=TOKEN), text=True)
        leaves = db.collection("leaves")
        shape, image = leaves.shapes()[0], leaves.images()[0]
        [nearest] = leaves.similar_images(image.id, k=1, method="signature")
        matches, pairs = leaves.search(shape, k=3), leaves.join("plates", k=3)
        assert len(leaves.motifs(k=3)) == 2
        assert (tmp_path / "motifs.svg").read_text().count("<polygon") == 6
        assert output.splitlines() == [
            "added 6 shapes to leaves",
            "added 6 shapes to plates",
            *(f"match of {shape.name}: {match.shape.name} at {match.distance:.3f}" for match in matches),
            *(f"motif: {motif.centre.name} and {len(motif.members)} more" for motif in leaves.motifs(k=3)),
            *(f"shared: {pair.a.name} and {pair.b.name} at {pair.distance:.3f}" for pair in pairs),
            f"nearest signature to {Path(image.image).name}: {Path(nearest.image).name} at {nearest.score:.3f}",
        ]
