"""The commands that take stored images."""

import json

from support.commands import run_cli
from support.synthetic_images import draw_scene


def count_rows(*arguments):
    return len(json.loads(run_cli(*arguments, "--format", "json").stdout))


def test_not_duplicates_marks_lists_and_unmarks(working_directory):
    for name in "a.png", "b.jpg":
        draw_scene(0).save(name)
    run_cli("add", "photos", "a.png", "b.jpg", "--objects", "none")
    assert count_rows("similar", "photos", "--id", 1) == count_rows("duplicates", "photos") == 1
    run_cli("similar", "photos", status=2)
    run_cli("not-duplicates", "photos", "a.png", status=2)
    run_cli("not-duplicates", "photos", "a.png", "b.jpg")
    assert (count_rows("duplicates", "photos"), count_rows("not-duplicates", "photos")) == (0, 1)
    assert "a.png" in run_cli("not-duplicates", "photos").stdout
    run_cli("not-duplicates", "photos", "--id", 1, "--id", 2, "--undo")
    assert (count_rows("duplicates", "photos"), count_rows("not-duplicates", "photos")) == (1, 0)
