"""End-to-end tests of the commands."""

import csv
import io
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shapedex
from support.commands import run_cli
from support.synthetic_shapes import FIGURES, draw_silhouette, make_radial_series, transform_outline


def run_json(*arguments):
    return json.loads(run_cli(*arguments, "--format", "json").stdout)


@pytest.fixture(autouse=True)
def leaves(working_directory):
    """Three figures in `leaves/oak`, and the first two rotated in `leaves/ash`."""
    for species, angle, figure_count in (("oak", 0, 3), ("ash", 40, 2)):
        Path("leaves", species).mkdir(parents=True)
        for number in range(figure_count):
            draw_silhouette(transform_outline(FIGURES[number], angle)).save(f"leaves/{species}/{number}.png")


def test_directory_queries_need_no_store_and_write_nothing(tmp_path):
    original_paths = sorted(tmp_path.rglob("*"))
    assert re.search(r"2 motifs, exact search, threshold 0\.\d+", run_cli("motifs", "leaves").stdout)
    pairs = run_json("pairs", "./leaves", "--folders", "species", "--across", "species", "-k", 2)
    assert [(pair["a_name"] == pair["b_name"], round(pair["angle"] / 10)) for pair in pairs] == [(True, -4)] * 2
    assert [pair["b_name"] for pair in run_json("join", "leaves/ash", "leaves/oak", "--each", 1)] == ["0.png", "1.png"]
    assert run_json("discords", "leaves", "-k", 1)[0]["name"] == "2.png"
    assert run_json("similar", "leaves", "leaves/oak/2.png")[0]["image"] == str(tmp_path / "leaves/oak/2.png")
    assert sorted(tmp_path.rglob("*")) == original_paths


def test_add_query_export_and_delete():
    assert "leaves: 5 shapes added" in run_cli("add", "leaves").stdout
    assert run_json("add", "leaves")[0] | {"dropped": 0} == {
        "collection": "leaves",
        "added": 0,
        "skipped": 5,
        "moved": 0,
        "replaced": 0,
        "missing": [],
        "failed": [],
        "ignored": [],
        "notes": {},
        "dropped": 0,
    }
    assert [(row["collection"], row["shapes"]) for row in run_json("info")] == [("leaves", 5)]
    matches = run_json("search", "leaves", "leaves/oak/1.png", "-k", 2)
    assert [match["name"] for match in matches] == ["1.png"] * 2
    assert run_json("search", "leaves", "--id", matches[0]["id"], "-k", 1) == matches[1:]
    table = list(
        csv.DictReader(io.StringIO(run_cli("search", "leaves", "leaves/oak/1.png", "-k", 2, "--format", "csv").stdout))
    )
    assert [float(row["distance"]) for row in table] == [match["distance"] for match in matches]
    assert len(run_json("join", "leaves", "leaves/ash", "--threshold", 0)) == 2 and len(run_json("info")) == 1
    assert run_json("sql", "SELECT count(*) AS n FROM shapes WHERE name = ?", "-p", "0.png") == [{"n": 2}]

    run_cli("export", "leaves", "all.parquet")
    run_cli("export", "leaves", "pairs.json", "--what", "pairs", "-k", 2)
    run_cli("pairs", "leaves", "-k", 2, "--output", "same.json", "--report", "pairs.html")
    assert Path("pairs.json").read_text() == Path("same.json").read_text() and Path("pairs.html").exists()
    assert run_json("--db", "other.duckdb", "add", "copy", "all.parquet")[0]["added"] == 5
    assert "Deleted 2 shapes" in run_cli("delete", "leaves", "--where", "folder = 'ash'").stdout
    assert [shape["name"] for shape in run_json("info", "leaves")] == ["0.png", "1.png", "2.png"]
    run_cli("delete", "leaves", "--all")
    assert run_json("info") == [] and len(list(Path("leaves").rglob("*.png"))) == 5


def test_zscored_series_select_zscore_normalization():
    np.save("series.npy", np.log(make_radial_series(np.random.default_rng(1), 9, 50)))
    run_cli("add", "series.npy")
    assert [(row["normalize"], row["shapes"]) for row in run_json("info")] == [("zscore", 9)]
    assert "zscore" in run_cli("add", "radii", "series.npy", "--normalize", "mean", status=1).stderr
    assert len(run_json("pairs", "./series.npy")) == 10


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["motifs", "moths"], 1, "moths is not a file or directory, and there is no store"),
        (["info"], 1, "there is no store"),
        (["add", "moths", "nowhere"], 1, "no such file or"),
        (["add", "leaves/oak", "leaves/ash"], 2, "name the collection first"),
        (["search", "leaves"], 2, "QUERY"),
        (["pairs", "leaves", "-k", 0], 1, "must be at least 1"),
        (["pairs", "leaves", "--report", "nowhere/r.html"], 2, "does not exist"),
        (["delete", "leaves"], 2, "specify either --all"),
        (["motif", "leaves"], 2, "Did you mean 'motifs'?"),
        (["search", "leaves", "leaves/ash"], 2, "--each 1"),
        (["search", "leaves", "0.png"], 1, "2 shapes are named 0.png"),
        (["add", "leaves", "--db", "localhost:7447"], 1, "grpc://localhost:7447"),
        (["info", "--db", "localhost:7447"], 1, "grpc://localhost:7447"),
    ],
)
def test_invalid_usage_names_the_cause(arguments, status, message):
    assert message in run_cli(*arguments, status=status).stderr
    assert not Path("shapedex.duckdb").exists()


def test_output_never_overwrites_an_input():
    Path("t.csv").write_text(content := "file,site\n2.png,north\n")
    assert "would be overwritten" in run_cli("pairs", "leaves", "--metadata", "t.csv", "-o", "./t.csv", status=2).stderr
    assert Path("t.csv").read_text() == content


def test_repeated_add_reports_the_changes():
    assert "Created the collection leaves.\n" in run_cli("add", "leaves").stderr
    Path("leaves/oak/2.png").rename("leaves/oak/3.png")
    Path("leaves/ash/1.png").unlink()
    Path("t.csv").write_text("file,year\n3.png,1990\n4.pgn,1991\n0.png,c. 1990\n")
    result = run_cli("add", "leaves", "--metadata", "t.csv")
    assert "1 file moved, 3 files given new metadata. It now contains 5 shapes from 5 images." in result.stdout
    warning, *diagnostics = result.stderr.splitlines()
    assert re.match(r"Warning: column 'year' is read as text.*'c. 1990'", warning)
    assert diagnostics == [
        "No row in the table for 1 image: 1.png",
        "No file for 1 row of the table: 4.pgn",
        f"Missing files, retained (--prune removes them): {Path('leaves/ash/1.png').absolute()}",
    ]
    assert "4 shapes from 4 images" in run_cli("add", "leaves", "--prune").stdout
    assert [row["shapes"] for row in run_json("info", "leaves", "--files")] == [1] * 4
    assert "nothing was deleted" in run_cli("delete", "leaves", "--id", 999, status=1).stderr


def test_trailing_slash_warns_only_if_it_shadows_a_collection():
    run_cli("add", "other", "leaves/ash")
    assert "stored collection" not in run_cli("pairs", "leaves/").stderr
    run_cli("add", "leaves")
    assert "The stored collection is leaves." in run_cli("pairs", "leaves/").stderr


def test_directory_with_trailing_slash_needs_no_valid_store():
    Path("shapedex.duckdb").write_text("not a store")
    assert len(run_json("pairs", "leaves/", "-k", 1)) == 1


def test_sizes_in_a_table_have_equal_decimals_and_a_listing_is_not_a_search():
    header, *rows, summary = run_cli("info", "leaves").stdout.splitlines()
    widths = [row.split()[header.split().index("width")] for row in rows]
    assert len({len(width.partition(".")[2]) for width in widths}) == 1 and summary == "5 shapes"


def test_an_add_without_shapes_counts_its_images():
    assert "5 images added" in run_cli("add", "leaves", "--objects", "none").stdout


def test_table_shows_the_across_key():
    header = run_cli("pairs", "leaves", "--folders", "species", "--across", "Species").stdout.splitlines()[0]
    assert header.split()[-2:] == ["a_species", "b_species"]


def test_search_hints_only_if_the_best_match_is_distant():
    assert "distance of 0.03" in run_cli("search", "leaves/ash", "leaves/oak/2.png").stderr
    assert "distance of 0.03" not in run_cli("search", "leaves/ash", "leaves/oak/1.png").stderr


def test_search_accepts_a_shape_name():
    assert len(run_json("search", "leaves", "2.png")) == 4


@pytest.mark.parametrize("command", ["motifs", "discords"])
def test_metric_option_changes_the_distances(command):
    euclidean, dtw = (run_json(command, "leaves", "--metric", metric) for metric in ("euclidean", "dtw"))
    assert dtw[0]["distance"] < euclidean[0]["distance"]


def test_table_aligns_wide_characters_and_ignores_markup():
    statement = "SELECT * FROM (VALUES ('[bold]a[/] :smile:', 1), ('葉葉', 200)) rows(name, size)"
    run_cli("add", "leaves")
    assert run_cli("sql", statement).stdout.splitlines() == [
        "name                size",
        "[bold]a[/] :smile:     1",
        "葉葉                 200",
    ]


def test_invalid_file_is_named_and_sets_the_exit_status():
    Path("leaves/corrupt.jpg").write_text("not an image")
    result = run_cli("add", "leaves", status=1)
    assert "corrupt.jpg" in result.stderr and "5 shapes added" in result.stdout


def test_names_are_escaped_for_terminals_and_spreadsheets():
    Path("leaves/oak/2.png").rename("leaves/oak/=1+1\x1b[2J.png")
    assert "=1+1\\x1b[2J.png" in run_cli("discords", "leaves", "-k", 1).stdout
    assert "'=1+1" in run_cli("discords", "leaves", "-k", 1, "--format", "csv").stdout


def test_sigint_cancels_a_long_query():
    with shapedex.connect("shapedex.duckdb") as db:
        db.create_collection("noise").add_series(1 + np.random.default_rng(2).random((3000, 256)))
    script = (
        "import sys, shapedex.cli.terminal as terminal, shapedex.cli as cli;"
        "terminal.ProgressDisplay.__call__ = lambda _, stage, *__: stage == 'comparing' and print(stage, flush=True);"
        "cli.main(sys.argv[1:])"
    )
    command = [sys.executable, "-c", script, "join", "noise", "noise", "--each", "1", "--no-mirror"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        _, errors = child.communicate(timeout=60)
    assert child.returncode == 130 and errors.endswith("Interrupted.\n") and "Traceback" not in errors
    assert run_json("info")[0]["shapes"] == 3000


def test_help_imports_no_heavy_library():
    script = (
        "import sys, shapedex.cli as cli; cli.main(['--help'], standalone_mode=False);"
        "sys.exit(str({'numba', 'duckdb', 'shapedex_server', 'PIL', 'rich', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.strip() == "set()"
