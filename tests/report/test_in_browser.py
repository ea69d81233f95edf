"""Reports rendered in headless Chromium."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

from shapedex.report import write_report
from support.server import embedded_only

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
SIDE = 500
MARKUP = "\"'><img src=x onerror=window.marker=1><b id=marker>{{7*7}}&amp;"

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH"),
    pytest.mark.xdist_group("browser"),
    pytest.mark.shared_store,
    embedded_only,
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--no-first-run", *OFFLINE_FLAGS]
        )


@pytest.fixture
def open_report(browser, tmp_path):
    """Open the report of a result, or an HTML string. Assert that it makes no request and logs nothing."""
    page, unexpected_events = browser.new_page(), []
    path = tmp_path / "report.html"
    page.on("console", lambda message: unexpected_events.append(message.text))
    page.on(
        "request",
        lambda request: request.url.startswith((path.as_uri(), "data:")) or unexpected_events.append(request.url),
    )

    def open_page(result, width=1300, scheme="light"):
        path.write_text(result, "utf-8") if isinstance(result, str) else write_report(result, path)
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme=scheme)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert unexpected_events == []


def run_all_queries(collection, added, query):
    return [
        added,
        collection.shapes(),
        collection.search(query),
        collection.search_many([query, query], k=2),
        collection.pairs(),
        collection.join(collection, each=2),
        collection.motifs(threshold=0.1),
        collection.discords(),
        collection.similar_images(query),
        collection.duplicates(threshold=0.1),
    ]


def capture_pixels(element):
    """Return a screenshot of `element`, resized to `SIDE` × `SIDE`."""
    return np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB").resize((SIDE, SIDE))).astype(int)


def compute_iou(mask, other):
    return (mask & other).sum() / (mask | other).sum()


def parse_vertices(path):
    return np.reshape(path.get_attribute("d").strip("mz").split(), (-1, 2)).astype(int).cumsum(axis=0)


def rasterize_path(path):
    mask = Image.new("1", (SIDE, SIDE))
    ImageDraw.Draw(mask).polygon([tuple(point) for point in parse_vertices(path) * SIDE / 1000], 1)
    return np.asarray(mask)


@pytest.mark.parametrize("method", ["search", "motifs", "pairs", "discords"])
def test_figures_outlines_and_series_are_aligned(flags, save_flag, open_report, tmp_path, method):
    query = save_flag(tmp_path / "query.png", 75, True, 0.9)
    page = open_report(
        flags.search(query) if method == "search" else getattr(flags, method)(threshold=0.1 * (method != "discords"))
    )
    assert "mirrored" in page.inner_text("main") or method == "discords"
    page.uncheck(".outline-toggle")
    groups = page.locator(".group").all()
    assert groups
    for group in groups[:3]:
        reference_card, *matches = group.locator(".card").all()
        reference_tile = capture_pixels(reference_card.locator(".tile"))
        assert matches
        for card in matches:
            tile = capture_pixels(card.locator(".tile"))
            figure, dot = (tile[..., 0] < 128), (tile[..., 1] - tile[..., 0] > 128)
            assert compute_iou(figure, reference_tile[..., 0] < 128) > 0.93
            assert compute_iou(dot, reference_tile[..., 1] - reference_tile[..., 0] > 128) > 0.7
            assert compute_iou(figure, rasterize_path(card.locator(".tile .candidate"))) > 0.93
            reference, candidate = (
                parse_vertices(card.locator(f".chart .{role}"))[:, 1] for role in ("reference", "candidate")
            )
            assert np.abs(reference - candidate).mean() < 0.03 * np.ptp(reference)


def test_outlines_and_dropped_boxes_align_with_the_image(db, open_report, tmp_path):
    plate = Image.new("RGB", (1603, 1001), "white")
    for box in ((100, 200, 400, 500), (1200, 600, 1500, 900), (800, 100, 830, 130)):
        ImageDraw.Draw(plate).rectangle(box, "black")
    plate.save(tmp_path / "plate.png")
    page = open_report(db.create_collection("plates").add(tmp_path / "plate.png", min_size=50))
    assert "too small (1)" in page.inner_text(".overlay figcaption")
    assert page.locator(".number").all_text_contents() == ["1", "2"]
    frame = page.locator(".overlay > svg").bounding_box()
    for role, expected in (("candidate", (100, 200, 1401, 701)), ("dropped", (800, 100, 31, 31))):
        box = page.locator(f".overlay path.{role}").evaluate("path => path.getBoundingClientRect()")
        actual = np.array([box["x"] - frame["x"], box["y"] - frame["y"], box["width"], box["height"]])
        assert actual * 1603 / frame["width"] == pytest.approx(expected, abs=4)
    page.uncheck(".outline-toggle")
    rows, columns = np.nonzero(capture_pixels(page.locator(".overlay > svg"))[..., 0] < 128)
    assert np.array([columns.min(), columns.max()]) * 1603 / SIDE == pytest.approx((100, 1500), abs=8)
    assert rows.max() * 1001 / SIDE == pytest.approx(900, abs=8)


def test_markup_in_user_text_is_escaped(db, image_directory, save_flag, open_report):
    query = save_flag(image_directory / f"{MARKUP}.png", 10)
    (image_directory / f"{MARKUP}.jpg").write_text("not an image")
    metadata = {MARKUP: f"</style></svg><script>window.marker=1</script>{MARKUP}", "long": "x" * 5000 + "\u202e"}
    collection = db.create_collection("flags")
    added = collection.add(image_directory, metadata=metadata)
    where = "name != '" + MARKUP.replace("'", "''") + "'"
    results = [*run_all_queries(collection, added, query), collection.pairs(where=where)]
    # A notebook has no Content-Security-Policy, so it relies on escaping alone.
    for result in results + [item._repr_html_() for item in (added, collection.search(query), collection.shapes()[0])]:
        page = open_report(result, width=360)
        assert MARKUP in page.text_content(".shapedex")
        assert page.locator("script, #marker, [onerror]").count() == 0
        assert page.evaluate("window.marker") is None
        page.evaluate("document.querySelectorAll('details').forEach(item => item.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_every_result_type_is_styled_labelled_and_legible(db, image_directory, open_report):
    def compute_luminance(colour):
        channels = np.array(colour.strip("rgb()").split(","), float) / 255
        return np.where(channels < 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4) @ (0.21, 0.72, 0.07)

    collection = db.create_collection("flags")
    for result in run_all_queries(collection, collection.add(image_directory), image_directory / "a.png"):
        for scheme in ("light", "dark"):
            page = open_report(result, scheme=scheme)
            background = compute_luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            assert background > 0.8 if scheme == "light" else background < 0.05
            text_colours = page.eval_on_selector_all(
                "h1, h2, p, dt, dd, bdi, b, code", "all => all.map(item => getComputedStyle(item).color)"
            )
            for foreground in map(compute_luminance, set(text_colours)):
                assert (max(foreground, background) + 0.05) / (min(foreground, background) + 0.05) >= 4.5
        assert page.locator("h1").count() == 1
        assert page.locator("image, img").count() >= 2
        assert page.locator("img:not([alt]), :not(svg) > svg:not([role=img][aria-label])").count() == 0


def test_content_security_policy_blocks_scripts(flags, browser, tmp_path):
    path = flags.pairs().report(tmp_path / "report.html")
    path.write_text(path.read_text("utf-8").replace("<main>", "<main><script>window.marker=1</script>"), "utf-8")
    page = browser.new_page()
    page.goto(path.as_uri())
    assert page.locator("script").count() == 1
    assert page.evaluate("window.marker") is None


def test_fragment_does_not_restyle_the_notebook(flags, open_report):
    host = "<h2 class=name id=host>Notes</h2><p class=label id=more>Text</p>"
    styles = "[host, more].map(item => getComputedStyle(item)).map(style => [style.font, style.color, style.margin])"
    before = open_report(host).evaluate(styles)
    page = open_report(host + flags.motifs(threshold=0.1)._repr_html_())
    assert page.evaluate(styles) == before
    assert page.locator(".card image").count() == 4
