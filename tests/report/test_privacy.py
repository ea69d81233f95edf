"""Reports are shared, so they must not contain the user's account name."""

import pytest

from shapedex.formatting import abbreviate_home
from support.synthetic_shapes import save_silhouette


def test_no_report_contains_the_home_directory(db, tmp_path, monkeypatch):
    home = tmp_path / "account4711"
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    paths = [save_silhouette(home / "a.png"), save_silhouette(home / "scans" / "b.png")]
    (home / "empty.png").touch()
    collection = db.create_collection("c")
    results = [collection.add("~"), collection.pairs(where=f"image LIKE '{home}%'"), collection.search(paths[0])]
    for result in [*results, collection.shapes(), collection.duplicates(), collection.similar_images(paths[0])]:
        html = result.report(tmp_path / "report.html").read_text("utf-8")
        assert "b.png" in html and home.name not in html + result._repr_html_()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ana/a.png: cannot be read", "~/a.png: cannot be read"),
        (r"C:\Users\Ana B\scans\a.png", r"~\scans\a.png"),
        ("/data/home/scans/a.png", "/data/home/scans/a.png"),
        ("/9j/+/home/AAAA/", "/9j/+/home/AAAA/"),
    ],
)
def test_home_directories_of_other_machines_are_abbreviated(text, expected):
    assert abbreviate_home(text) == expected
