import json
from pathlib import Path

import pytest

from support.commands import run_cli
from support.species import make_species_outlines
from support.synthetic_shapes import draw_silhouette


@pytest.fixture(autouse=True)
def trees(working_directory):
    for index, (outline, label) in enumerate(zip(*make_species_outlines(3), strict=True)):
        Path("trees", label).mkdir(parents=True, exist_ok=True)
        draw_silhouette(60 * outline).save(f"trees/{label}/{index}.png")


def run_json(*arguments):
    return json.loads(run_cli(*arguments, "--format", "json").stdout)


def test_directory_is_measured_in_millimetres():
    in_pixels, in_millimetres = run_json("measure", "trees"), run_json("measure", "trees", "--pixel-size", "0.1 mm")
    assert [row["length"] for row in in_millimetres] == pytest.approx([row["length"] / 10 for row in in_pixels])
    assert "with a unit" in run_cli("measure", "trees", "--pixel-size", "0.1", status=1).stderr


def test_every_analysis_has_a_command():
    run_cli("add", "trees")
    assert "Figure: space.pdf" in run_cli("morphospace", "trees", "--by", "folder", "--plot", "space.pdf").stderr
    assert Path("space.pdf").read_bytes().startswith(b"%PDF")
    assert "3 groups, 9 shapes; PERMANOVA F(2, 6)" in run_cli("compare", "trees", "--by", "folder").stdout
    assert run_cli("means", "trees", "--by", "folder").stdout.split()[2:4] == ["alder", "3"]
    assert len(run_json("fourier", "trees", "--harmonic-count", 2)[0]) == len(run_json("distances", "trees")[0]) - 1
    run_cli("cluster", "trees", "--cluster-count", 3, "-o", "tree.nwk")
    assert Path("tree.nwk").read_text().count(".png") == 9
    assert run_json("classify", "trees", "trees/beech/4.png", "--by", "folder")[0]["label"] == "beech"
    predictions = run_json("classify", "trees", "trees/alder", "--id", 9, "--by", "folder", "-k", 1)
    assert [row["label"] for row in predictions] == ["alder"] * 3 + ["cherry"]
    assert "Missing option '--by'" in run_cli("compare", "trees", status=2).stderr
    assert (
        "would be overwritten"
        in run_cli(
            "classify", "trees", "trees/beech/4.png", "--by", "folder", "--plot", "trees/beech/4.png", status=2
        ).stderr
    )


def test_scale_command_sets_and_removes_a_scale():
    run_cli("add", "trees")
    assert (
        "0.2 mm per pixel"
        in run_cli("scale", "trees", "trees/alder/0.png", "--line", "0,0,30,40", "--length", "1 cm").stdout
    )
    assert [row["name"] for row in run_json("info", "trees", "--where", "size.length > 0")] == ["0.png"]
    run_cli("scale", "trees", "trees/alder/0.png", "--remove")
    assert {row["unit"] for row in run_json("measure", "trees")} == {"px"}
