"""The content of reports, embedded and through a server."""

import base64
import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

import shapedex
from shapedex.report import render_report, write_report
from support.synthetic_shapes import make_blob_outlines

pytestmark = pytest.mark.shared_store


def count_cards(html):
    return html.count('<figure class="card')


def count_images(html):
    return html.count("data:image/jpeg;base64,")


def test_card_shows_distance_pose_and_metadata(db, image_directory):
    collection = db.create_collection("flags")
    collection.add(image_directory, metadata={"species": "Vexillum"})
    result = collection.search(image_directory / "a.png", threshold=0.2)
    html = render_report(result)
    for match in result:
        assert f"distance {match.distance:.4f}" in html
        assert match.shape.sax_word in html
        assert match.shape.image in html
    assert re.search(r">rotated (39|40|41)°", html)
    assert re.search(r">mirrored, rotated −11[456]°", html)
    assert "Vexillum" in html
    assert "threshold 0.2</text>" in html


def test_report_does_not_need_the_original_files(flags, image_directory):
    results = [
        flags.search(image_directory / "a.png"),
        flags.similar_images(image_directory / "a.png"),
        flags.add(image_directory),
    ]
    searches = flags.search_many([image_directory / "a.png"])
    expected = list(map(render_report, results))
    shutil.rmtree(image_directory)
    assert list(map(render_report, results)) == expected
    assert list(map(count_images, expected)) == [5, 5, 4]
    assert "The query can no longer be read" in render_report(searches)
    assert count_images(render_report(searches)) == 4


def test_the_query_is_traced_with_its_region(flags, image_directory):
    page = Image.new("RGB", (700, 400), "white")
    page.paste(Image.open(image_directory / "a.png"))
    ImageDraw.Draw(page).circle((480, 200), 160, "black")
    full_page, with_region = (render_report(flags.search(page, region=region)) for region in (None, (0, 0, 301, 301)))
    outlines = [re.search(r'class="reference body" d="m([^"]*)z', html)[1].split() for html in (full_page, with_region)]
    disc, flag = (np.ptp(np.reshape(path, (-1, 2)).astype(int).cumsum(axis=0), axis=0) for path in outlines)
    assert disc[0] / disc[1] == pytest.approx(1, abs=0.02)
    assert flag[0] / flag[1] == pytest.approx(132 / 165, abs=0.03)


def test_deleted_rows_have_a_placeholder(db, flags, image_directory):
    motifs, similar, added = (
        flags.motifs(threshold=0.1),
        flags.similar_images(image_directory / "b.png"),
        flags.add(image_directory),
    )
    flags.delete(images=motifs[0].centre.image)
    assert render_report(motifs).count("Deleted since") == render_report(similar).count("Deleted since") == 1
    assert count_images(render_report(motifs)) == count_images(render_report(added)) == 3
    db.delete_collection("flags")
    assert render_report(motifs).count("Deleted since") == render_report(similar).count("Deleted since") == 4
    assert count_images(render_report(added)) == 0


def test_shapes_without_an_image(db, flag, tmp_path):
    collection = db.create_collection("arrays")
    np.savetxt(tmp_path / "flag.txt", flag)
    from_file, outlines = collection.add(tmp_path / "flag.txt"), collection.add_outlines([flag * 1e-9, flag * 1e9])
    series = collection.add_series([np.ones(50), 2 + np.sin(np.arange(50))])
    assert [count_cards(render_report(added)) for added in (from_file, outlines, series)] == [1, 2, 2]
    for query, series_count in ((flag, 2), (np.ones(9), 3)):
        html = render_report(collection.search(query))
        assert (count_cards(html), count_images(html), html.count("with no outline")) == (6, 0, series_count)
        assert "nan" not in html.partition("</style>")[2]


def test_empty_results(db, flag, image_directory):
    empty = db.create_collection("empty")
    results = [empty.shapes(), empty.pairs(), empty.motifs(), empty.discords(), empty.duplicates(), empty.join(empty)]
    results += [
        empty.search(flag),
        empty.similar_images(image_directory / "a.png"),
        empty.add_outlines([]),
        empty.search_many([]),
    ]
    for result in results:
        assert '<p class="summary">0 ' in render_report(result)


def test_large_results_are_truncated_with_a_note(db, flag):
    collection = db.create_collection("many")
    added = collection.add_outlines(flag + np.random.default_rng(0).normal(0, 1, (900, *flag.shape)))
    results_by_note = {
        "Showing the first 200 of 404,550 pairs": collection.pairs(threshold=1),
        "Showing the first 399 of 900 matches": collection.search(flag, threshold=1),
        "Showing the first 400 of 900 shapes": collection.shapes(),
        "500 more in this group": collection.motifs(threshold=1),
        "Showing the first 36 of 100 queries": collection.search_many([flag] * 100),
        "900 shapes": added,
    }
    for note, result in results_by_note.items():
        html = render_report(result)
        assert note in html
        assert 390 < count_cards(html) <= 400
        assert len(html) < 3e6
    assert count_cards(collection.shapes()._repr_html_()) == 24


def test_dense_page_is_truncated(db, tmp_path):
    cell = np.pad(np.zeros((12, 12), np.uint8), 4, constant_values=255)
    Image.fromarray(np.tile(cell, (72, 72))).save(tmp_path / "dense.png")
    html = render_report(db.create_collection("dense").add(tmp_path / "dense.png"))
    assert "5,184 shapes" in html
    assert "184 outlines not drawn" in html
    assert len(html) < 2e6


def test_add_lists_failures(db, image_directory):
    (image_directory / "corrupt.png").write_text("not an image")
    added = db.create_collection("flags").add(image_directory)
    [(path, reason)] = added.failed
    assert f"<dt>{path}</dt><dd>{reason}</dd>" in render_report(added)


def test_search_locates_the_best_match_on_its_plate(db, image_directory, tmp_path):
    plate = Image.new("RGB", (700, 400), "white")
    plate.paste(Image.open(image_directory / "b.png"))
    ImageDraw.Draw(plate).circle((550, 200), 90, "black")
    plate.save(tmp_path / "plate.png")
    collection = db.create_collection("plates")
    collection.add(tmp_path / "plate.png")
    location = render_report(collection.search(image_directory / "a.png")).partition("Location of the best match")[2]
    [outline] = re.findall(r'class="candidate" d="M0 0m([^"]*)z"', location)
    x, _ = np.reshape(outline.split(), (-1, 2)).astype(int).cumsum(axis=0).T * 700 / 2000
    left, _, width, _ = collection.search(image_directory / "a.png")[0].shape.box
    assert (x.min(), np.ptp(x)) == pytest.approx((left, width), abs=2)


def test_many_motifs_have_an_overview_and_a_truncation_note(db):
    collection = db.create_collection("pairs")
    collection.add_outlines(make_blob_outlines(np.random.default_rng(0), 12) * 2)
    html = render_report(collection.motifs())
    assert "The largest 10 motifs" in html
    assert (
        re.findall(r'href="#(.*?)"', html) == re.findall(r' id="(.*?)"', html) == [f"group-{n}" for n in range(1, 11)]
    )
    assert "The largest" not in render_report(collection.motifs(k=20))


def test_new_pages_are_listed_first_and_directories_are_named(flags, image_directory, save_flag):
    (image_directory / "later").mkdir()
    save_flag(image_directory / "later" / "z.png", 77)
    html = render_report(flags.add(image_directory))
    assert re.findall(r'class="label">(.*?)<', html) == ["1 shape", *["1 shape, unchanged"] * 4]
    assert ">in later<" in render_report(flags.pairs(across="folder"))


def test_copies_in_another_collection(db, flags, image_directory):
    db.create_collection("more").add(image_directory)
    html = render_report(flags.duplicates("more"))
    assert count_images(html) == count_cards(html) > 4


@pytest.mark.parametrize("metric", ["dtw", "elastic"])
def test_other_metrics_have_no_histogram(flags, image_directory, metric):
    html = render_report(flags.search(image_directory / "a.png", metric=metric))
    assert f"<dd>{metric}</dd>" in html
    assert count_cards(html) == 5
    assert 'class="histogram"' not in html


def test_notebooks_fall_back_to_text_once_closed(open_database, image_directory):
    with open_database() as db:
        collection = db.create_collection("flags")
        added, motifs = collection.add(image_directory), collection.motifs(threshold=0.1)
        values = [added, motifs, motifs[0], motifs[0].members, motifs[0].centre]
        assert [count_images(value._repr_html_()) for value in values] == [4, 4, 4, 4, 1]
    assert [value._repr_html_() for value in values] == [None] * 5


def test_failed_write_preserves_the_existing_report(open_database, image_directory, tmp_path):
    (directory := tmp_path / "reports").mkdir()
    with open_database() as db:
        added = db.create_collection("flags").add(image_directory)
        expected = added.report(directory / "added.html").read_bytes()
        with pytest.raises(shapedex.InvalidInput, match=r"must end in \.html"):
            added.report(image_directory / "a.png")
        with pytest.raises(shapedex.InvalidInput, match="cannot be written"):
            added.report(directory / "missing" / "added.html")
        with pytest.raises(shapedex.InvalidInput, match="unsliced result"):
            write_report(db.collection("flags").pairs()[:2], directory / "added.html")
    with pytest.raises(shapedex.Error):
        added.report(directory / "added.html")
    assert [file.read_bytes() for file in directory.iterdir()] == [expected]


def test_16_bit_query_image_is_not_clipped(flags):
    ramp = Image.fromarray(np.tile(np.linspace(1000, 60000, 200).astype(np.uint16), (200, 1)))
    encoded = re.search(r"base64,([^\"]+)", render_report(flags.similar_images(ramp)))[1]
    preview = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))).convert("L"))
    assert preview[100, [0, 100, 199]].tolist() == pytest.approx([0, 128, 255], abs=5)
