import shlex
from pathlib import Path

import pytest

import shapedex
from support.commands import run_cli

pytestmark = pytest.mark.usefixtures("working_directory")


def test_demo_finds_the_drawn_motifs_and_is_repeatable():
    first, second = run_cli("demo"), run_cli("demo")
    assert first.output == second.output
    with shapedex.connect("shapedex-demo/demo.duckdb") as db:
        specimens = db.collection("specimens")
        assert len(specimens) == 27
        assert [1 + len(motif.members) for motif in specimens.motifs()] == [5] * 5
        assert {"text", "dust"} <= {dropped.reason for image in specimens.images() for dropped in image.dropped}
        specimens.add("shapedex-demo/*.jpg", metadata="shapedex-demo/labels.csv")
        for centre, members in specimens.motifs():
            assert {member.shape.metadata["kind"] for member in members} == {centre.metadata["kind"]}
    report = Path("shapedex-demo/motifs.html")
    assert report.absolute().as_uri() in first.output
    assert report.read_text("utf-8").count("data:image/jpeg") == 25


def test_suggested_command_runs_and_modified_files_are_preserved():
    command = next(line for line in run_cli("demo", "my directory").output.splitlines() if "shapedex discords" in line)
    run_cli(*shlex.split(command)[1:])
    assert Path("my directory/discords.html").exists()
    Path("my directory/motifs.html").write_text("user data")
    run_cli("demo", "my directory", status=1)
    assert Path("my directory/motifs.html").read_text() == "user data"


@pytest.mark.parametrize("name", ["plate-2.jpg", "labels.csv", "demo.duckdb", "motifs.html"])
def test_existing_files_are_not_overwritten(name):
    Path(name).write_text("user data")
    result = run_cli("demo", ".", status=1)
    assert f"{name} was not written by the demo" in result.output
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [(name, "user data")]


def test_invalid_output_directory():
    Path("file").touch()
    result = run_cli("demo", "file/demo", status=1)
    assert "cannot be used as the output directory" in result.output
