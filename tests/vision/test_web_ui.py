import shapedex
from shapedex.ui.server import UiServer
from shapedex.ui.session import Session
from shapedex_server.models import sam2
from support.browser import UiDriver, open_page
from support.prompt_suite import compute_iou, draw_ellipses
from support.server import TOKEN, run_server

# The `(left, top, right, bottom)` of an orange specimen and of a larger green distractor, in each image.
SCENES = {
    "example": ((60, 100, 240, 260), (300, 60, 560, 340)),
    "other": ((380, 120, 560, 280), (40, 50, 310, 340)),
    "moved": ((60, 60, 240, 220), (300, 80, 570, 360)),
}


def test_prompts_and_examples_correct_a_collection_and_appearance_searches_it(dinov2, require_model, tmp_path):
    require_model(sam2.SAM2)
    require_model(sam2.SAM2_FAST)
    for name, (specimen, distractor) in SCENES.items():
        colours_by_box = {specimen: (230, 130, 30), distractor: (30, 90, 50)}
        draw_ellipses("RGB", (240, 236, 225), colours_by_box).save(tmp_path / f"{name}.png")
    with (
        run_server(tmp_path / "store.duckdb") as server,
        shapedex.connect(server.url, TOKEN) as db,
        UiServer(Session(db, tmp_path / "uploads"), port=0) as ui_server,
        open_page() as page,
    ):
        field, ui = db.create_collection("field"), UiDriver(page, ui_server)
        field.add([tmp_path / f"{name}.png" for name in SCENES], "one", pixel_size="0.25 mm")
        (tmp_path / "moved.png").unlink()
        example, other, moved = field.shapes()
        assert compute_iou(other, SCENES["other"][1]) > 0.9

        ui.open_view("review", field, id=example.id)
        page.keyboard.press("w")
        page.keyboard.press("p")
        ui.click_points((150, 180))
        ui.press_key("Enter", "Corrected")
        assert compute_iou(field.get_shapes(example.id)[0], SCENES["example"][0]) > 0.9
        page.keyboard.press("a")
        with ui.expect_rendering():
            ui.drag_points((290, 50), (570, 350))
        assert compute_iou(field.shapes()[-1], SCENES["example"][1]) > 0.9
        ui.press_key("u", "Undone")

        ui.open_view("retrace", field)
        page.get_by_role("button", name="Trace 2 images again").click()
        ui.wait_for_element("td", "moved.png")
        *unchanged, retraced = field.shapes()
        assert [shape.id for shape in unchanged] == [example.id, moved.id]
        assert compute_iou(retraced, SCENES["other"][0]) > 0.9 and retraced.pixel_size == 0.25

        ui.open_view("search", field, id=example.id, metric="appearance")
        assert ui.get_card_ids() == [example.id, retraced.id, moved.id]
