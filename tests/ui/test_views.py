"""The web UI's views in Chromium. The tests share one browser, and one store for each transport."""

import itertools
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import shapedex
from shapedex.ui.server import UiServer
from shapedex.ui.session import Session
from shapedex_server.segmentation import prompts
from shapedex_server.store.sql import user_queries
from support.browser import UiDriver, open_page
from support.plates import count_lobes, draw_plate, get_cell_centre
from support.server import TOKEN, run_server
from support.species import add_species

MARKUP = "'\"><img src=x id=marker>"

pytestmark = pytest.mark.xdist_group("ui")
collection_numbers = itertools.count()


@pytest.fixture(scope="module")
def page():
    with open_page() as page:
        yield page


@pytest.fixture(scope="module", params=["embedded", "grpc"])
def ui(request, page, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ui")
    with ExitStack() as stack:
        # A sandbox process would make a view slow, so no query of the UI may need one.
        stack.enter_context(pytest.MonkeyPatch.context()).delattr(user_queries, "run_in_sandbox")
        arguments = [directory / "store.duckdb"]
        if request.param == "grpc":
            arguments = [stack.enter_context(run_server(*arguments)).url, TOKEN]
        db = stack.enter_context(shapedex.connect(*arguments))
        driver = UiDriver(page, stack.enter_context(UiServer(Session(db, directory / "uploads"), port=0)))
        expect(page.locator("h1")).to_have_text("Add images")  # The store is empty.
        yield driver


@pytest.fixture
def plates(ui, tmp_path):
    """A new collection of one plate, whose fourth cell is empty."""
    save_scan(tmp_path / "plate.png", 3, 4, 5, 0)
    collection = ui.db.create_collection(f"plates {next(collection_numbers)}")
    collection.add(tmp_path / "plate.png")
    return collection


@pytest.fixture(scope="module")
def trees(ui):
    """51 outlines, which are two pages of the gallery. A test may only edit labels other than species."""
    return add_species(ui.db, 17)


def save_scan(path, *lobe_counts):
    """Save a plate with noise, without which it would be a silhouette, whose outlines need no review."""
    pixels = np.asarray(draw_plate(*lobe_counts)) * 0.8 + 10
    Image.fromarray(np.random.default_rng(0).normal(pixels[..., None] * (1, 0.9, 0.7), 3).astype(np.uint8)).save(path)
    return path


def list_kinds(collection):
    return [annotation.kinds for annotation in collection.list_annotations()]


def test_files_and_directories_are_added_by_selection_and_by_drop(ui, page, tmp_path):
    for name, lobe_count in (("selected/oak/a.png", 3), ("dropped/ash/a.png", 4), ("b.png", 5)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        draw_plate(lobe_count).save(tmp_path / name)
    (tmp_path / "corrupt.png").write_bytes(b"not an image")
    (tmp_path / "dropped" / ".hidden.png").write_bytes(b"")
    ui.open_view("add", leaves := ui.db.create_collection("leaves"))
    page.locator("[name=files]").set_input_files([tmp_path / "b.png", tmp_path / "corrupt.png"])
    ui.wait_for_element("td", "corrupt.png")
    page.locator("[name=folders]").fill("species")
    page.locator("[name=pixel_size]").fill("0.5 mm")
    ui.drop_paths(tmp_path / "dropped")
    ui.wait_for_element("td", "dropped/.hidden.png")
    page.locator("[webkitdirectory]").set_input_files(tmp_path / "selected")
    ui.wait_for_element("[aria-live]:not(:has(td)) h2", "Added 1 shape to leaves")
    actual = [(count_lobes(shape), shape.metadata.get("species"), shape.pixel_size) for shape in leaves.shapes()]
    assert actual == [(5, None, None), (4, "ash", 0.5), (3, "oak", 0.5)]


def test_review_starts_at_the_lowest_confidence_and_undoes_decisions(ui, plates):
    first, second, _ = sorted(plates.shapes(), key=lambda shape: (shape.confidence, shape.id))
    ui.open_view("review", plates, id=first.id)
    for key, status, kind in (("x", "Rejected", "deleted"), ("c", "Confirmed", "confirmed")):
        ui.press_key(key, status)
        assert list_kinds(plates) == [[kind]] and ui.get_editor_shape_id() == second.id
        ui.press_key("u", f"Undone: {status}")
        assert len(plates) == 3 and list_kinds(plates) == [] and ui.get_editor_shape_id() == first.id


def test_outlines_are_corrected_by_drawing_and_by_prompts(ui, page, plates, monkeypatch):
    monkeypatch.setattr(prompts, "is_vision_installed", lambda: False)
    shape = plates.shapes()[0]
    left, top, width, height = shape.box
    right, bottom = left + width, top + height

    def assert_area(expected, tolerance):
        assert plates.get_shapes(shape.id)[0].area == pytest.approx(expected, rel=tolerance)

    ui.open_view("specimen", plates, id=shape.id)
    page.keyboard.press("d")
    ui.click_points((left, top), (right, top), (left, bottom), (0, 0))
    page.keyboard.press("Backspace")
    ui.press_key("Enter", "Corrected")
    assert_area(width * height / 2, 0.03)
    page.keyboard.press("e")
    ui.drag_points((right, top + 1), (right, bottom), (left + 1, bottom))
    ui.press_key("Enter")
    assert_area(width * height, 0.03)
    page.keyboard.press("p")
    ui.click_points(get_cell_centre(0))
    ui.press_key("Enter")
    assert_area(shape.area, 0.15)
    ui.press_key("u", "Undone")
    assert_area(width * height, 0.03)
    page.keyboard.press("b")
    with ui.expect_rendering():
        ui.drag_points((left - 4, top - 4), (right + 4, bottom + 4))
    assert_area(shape.area, 0.15)


def test_figures_are_added_and_an_unsaved_edit_is_retried(ui, page, plates, monkeypatch):
    monkeypatch.setattr(prompts, "is_vision_installed", lambda: False)
    plates.delete(missed := plates.shapes()[2])
    ui.open_view("specimen", plates, image=plates.images()[0].id)
    page.keyboard.press("a")
    with ui.expect_rendering():
        ui.drag_points(get_cell_centre(2) - 52, get_cell_centre(2) + 52)
    assert plates.get_shapes(ui.get_editor_shape_id())[0].area == pytest.approx(missed.area, rel=0.15)

    page.keyboard.press("n")
    ui.click_points((5, 5), (235, 5), (235, 115), (5, 115))
    page.route("**/api/apply_edit", lambda route: route.abort(), times=1)
    page.keyboard.press("Enter")
    ui.wait_for_element("#failures", "Not saved")
    assert len(plates) == 3
    ui.click_button("Retry")
    ui.open_view("specimen", plates, id=plates.shapes()[3].id)
    ui.press_key("r", "Rejected 2 shapes")  # The two figures inside the new outline.
    assert [shape.segmentation_method for shape in plates.shapes()] == ["manual"] * 2


def test_a_scale_and_a_label_are_set_from_the_gallery(ui, page, plates):
    first, second, _ = plates.shapes()
    ui.open_view("browse", plates)
    with ui.expect_rendering():
        page.locator(".card a").first.click()
    ui.press_key("ArrowRight")
    page.keyboard.press("m")
    ui.drag_points((20, 20), (120, 20))
    page.keyboard.insert_text("10 mm")
    ui.press_key("Enter", "Set the scale")
    assert plates.get_shapes(first.id)[0].pixel_size == pytest.approx(0.1, rel=0.01)
    page.keyboard.press("l")
    page.keyboard.insert_text(MARKUP)
    ui.press_key("Enter", "Set species")
    assert plates.get_shapes(second.id)[0].metadata == {"species": MARKUP}
    assert {MARKUP, second.sax_word} <= set(page.locator("dd").all_inner_texts())
    page.locator(".ratios summary").click()
    ui.wait_for_element(".ratios dd", f"{plates.measure_shapes()[1].solidity:.3f}")


def test_the_gallery_sorts_filters_labels_and_restores_its_state(ui, page, trees):
    ids = [shape.id for shape in sorted(trees.shapes(), key=lambda shape: -shape.area)]
    ui.open_view("browse", trees, sort="largest")
    page.evaluate("new Promise((resolve) => { view.addEventListener('scrollend', resolve); view.scrollTop = 300; })")
    ui.press_key("ArrowRight")
    assert ui.get_card_ids() == ids[48:]
    with ui.expect_rendering():
        page.go_back()
    assert ui.get_card_ids() == ids[:48] and page.evaluate("view.scrollTop") == 300

    page.locator(".card input").nth(8).check()
    page.locator(".card").nth(10).click(modifiers=["Shift"])
    page.get_by_label("Label name").fill("site")
    page.get_by_label("Value").fill("7")
    ui.press_key("Enter", "Set site to 7 on 3 shapes")
    ui.open_view("browse", trees, key="site", value=7, sort="largest")
    assert ui.get_card_ids() == ids[8:11] and len(trees.shapes("site = 7")) == 3
    ui.open_view("browse", trees, page=2)
    page.locator(".card input").first.check()
    page.keyboard.press("a")
    ui.click_button("Remove label")
    ui.wait_for_element("#status", "Removed site from 51 shapes")
    assert not any("site" in shape.metadata for shape in trees.shapes())


def test_a_search_is_downloaded_and_reproduced(ui, page, trees, tmp_path, monkeypatch):
    query = trees.shapes()[0]
    ui.open_view("search", trees, id=query.id)
    expected = [match.shape.id for match in trees.search(query, k=12)]
    assert ui.get_card_ids() == [query.id, *expected]
    page.locator(".export summary").click()
    monkeypatch.setenv("SHAPEDEX_TOKEN", TOKEN)
    exec(page.locator("pre").inner_text(), namespace := {})
    assert [match.shape.id for match in namespace["result"]] == expected
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    assert [int(line.split(",")[0]) for line in download.value.path().read_text().splitlines()[1:]] == expected

    draw_plate(4).save(path := tmp_path / "query.png")
    ui.drop_paths(path)
    ui.wait_for_element("#view:not([aria-busy]) h1", "Shapes like query.png")
    assert ui.get_card_ids() == [match.shape.id for match in trees.search(path, k=12)]


def test_motifs_follow_the_threshold_and_collections_are_joined(ui, page, trees, plates):
    ui.open_view("motifs", trees, threshold=1e-6)
    assert ui.get_card_ids() == []
    with ui.expect_rendering():
        page.get_by_role("slider").press("End")
    [motif, *_] = trees.motifs(threshold=float(page.url.rpartition("threshold=")[2]))
    ui.click_button("Show more")
    assert ui.get_card_ids()[: len(motif.members) + 1] == [motif.centre.id, *(each.shape.id for each in motif.members)]

    ui.open_view("join", plates, other="trees", each=1)
    pairs = sorted(plates.join(trees, each=1), key=lambda pair: pair.distance)
    assert ui.get_card_ids() == [shape.id for pair in pairs for shape in (pair.a, pair.b)]


def test_labels_are_set_from_the_morphospace_and_from_classification(ui, page, trees):
    ui.open_view("morphospace", trees, by="species")
    x, y, width, height = page.locator(".plot").bounding_box().values()
    ui.drag_pointer((x + 5, y + 5), (x + width - 5, y + height - 5))
    ui.wait_for_element("h2", "51 shapes selected")
    page.get_by_role("button", name="beech (17)").click()
    page.get_by_label("Label name").fill("genus")
    page.get_by_label("Value").fill("Fagus")
    ui.press_key("Enter", "Set genus to Fagus on 17 shapes")
    assert {shape.metadata["species"] for shape in trees.shapes("genus = 'Fagus'")} == {"beech"}

    trees.set_metadata(shape := trees.shapes()[0], {"species": None})
    ui.open_view("classify", trees, by="species")
    page.get_by_role("button", name="Accept").click()
    ui.wait_for_element("#status", "Set species")
    assert trees.get_shapes(shape.id)[0].metadata == shape.metadata
    ui.click_button("Next")
    ui.wait_for_element("h2", "No further shape lacks species")


def test_duplicates_are_marked_and_orphans_are_attached_or_discarded(ui, plates, tmp_path):
    (tmp_path / "copy.png").write_bytes((tmp_path / "plate.png").read_bytes())
    plates.add(tmp_path / "copy.png")
    ui.open_view("duplicates", plates)
    ui.click_button("Not a duplicate")
    assert len(plates.list_not_duplicates()) == 1

    draw_plate(6, 5).save(tmp_path / "other.png")
    plates.set_metadata(plates.add(tmp_path / "other.png").ids[1], {"note": "type"})
    plates.delete(images=[tmp_path / "other.png", tmp_path / "copy.png"])
    ui.open_view("orphans", plates)
    for button_name, expected_metadata in (("Attach", {"note": "type"}), ("Discard", {})):
        ui.click_button(button_name)
        assert not plates.list_orphaned_annotations()
        assert {count_lobes(shape): shape.metadata for shape in plates.shapes()} == {3: {}, 4: {}, 5: expected_metadata}
        ui.press_key("u", "Undone")
        assert len(plates.list_orphaned_annotations()) == 1 and not any(shape.metadata for shape in plates.shapes())
    ui.click_button("Attach to another shape…")
    ui.page.locator(".card").first.click()
    ui.click_button("Attach to this shape")
    assert plates.shapes()[0].metadata == {"note": "type"}


def test_only_fully_reviewed_pages_are_examples_and_only_unreviewed_ones_are_traced(ui, page, plates, tmp_path):
    for name, lobe_counts in (("a.png", (6, 7)), ("b.png", (8,)), ("blank.png", (0,))):
        plates.add(save_scan(tmp_path / name, *lobe_counts))
    plates.confirm_shapes(plates.shapes()[2:5])  # One of the first page's three shapes, and both of the second's.
    ui.open_view("retrace", plates)
    assert page.locator(".card strong").all_inner_texts() == ["a.png"]
    ui.wait_for_element("button", "Trace 2 images again")
