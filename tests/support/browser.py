"""Drives the web UI in headless Chromium."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-background-networking",
    "--disable-component-update",
    # Even a headless Chromium renders its toolbar, in separate processes.
    "--disable-features=InitialWebUI,WebUIReloadButton,WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI",
]
TIMEOUT_MS = 240_000  # Kernels may have to compile, and models to download.

_TO_SCREEN_POINTS = """(svg, points) =>
    points.map(([x, y]) => new DOMPoint(x, y).matrixTransform(svg.getScreenCTM())).map(({x, y}) => [x, y])"""
# Observing mutations responds sooner than Playwright's polling, whose intervals grow to half a second.
_WAIT_FOR_SELECTOR = """([selector, text, timeout]) => new Promise((resolve, reject) => {
    const checkDocument = () => {
        if (![...document.querySelectorAll(selector)].some((element) => element.textContent.includes(text))) return;
        observer.disconnect();
        resolve();
    };
    const observer = new MutationObserver(checkDocument);
    observer.observe(document, {attributes: true, characterData: true, childList: true, subtree: true});
    setTimeout(() => reject(new Error(`no ${selector} with "${text}" in: ${document.body.innerText}`)), timeout);
    checkDocument();
})"""
_CURRENT_VIEW = "#view:not([aria-busy], :has([aria-busy], [data-stale]))"


@contextmanager
def open_page():
    """Yield a Playwright page, and assert afterwards that it threw no uncaught error."""
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    errors = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS).new_page(device_scale_factor=0.5)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


class UiDriver:
    """The actions of a user on the Playwright `page`, which is connected to the `UiServer` `server`."""

    def __init__(self, page, server):
        self.page, self.server, self.db = page, server, server.session.db
        page.goto(server.url)
        self.wait_for_element(_CURRENT_VIEW)

    def wait_for_element(self, selector, text=""):
        self.page.evaluate(_WAIT_FOR_SELECTOR, [selector, text, TIMEOUT_MS])

    @contextmanager
    def expect_rendering(self):
        """Wait, after the block, until the view or its editor has been rendered again."""
        self.page.evaluate("(document.querySelector('.editor') ?? view.lastElementChild).dataset.stale = ''")
        yield
        self.wait_for_element(_CURRENT_VIEW)

    def open_view(self, view, collection, **parameters):
        script = "hash => hash === location.hash ? dispatchEvent(new Event('reloadview')) : (location.hash = hash)"
        with self.expect_rendering():
            self.page.evaluate(script, f"#{view}?{urlencode({'collection': collection.name, **parameters})}")

    def press_key(self, key, expected_status=""):
        """Press `key`, which must render the view again."""
        with self.expect_rendering():
            self.page.keyboard.press(key)
        self.wait_for_element("#status", expected_status)

    def click_button(self, name):
        """Click the first button `name`, which must render the view again."""
        with self.expect_rendering():
            self.page.get_by_role("button", name=name, exact=True).first.click()

    def click_points(self, *points):
        """Click the editor at `points`, in the image's pixels."""
        for point in self._to_screen_points(points):
            self.page.mouse.click(*point)

    def drag_points(self, *points):
        """Drag the pointer through `points`, in the image's pixels."""
        self.drag_pointer(*self._to_screen_points(points))

    def drag_pointer(self, start, *points):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        for point in points:
            self.page.mouse.move(*point)
        self.page.mouse.up()

    def drop_paths(self, *paths):
        """Drop the files or directories `paths` on the window, as a file manager would."""
        session = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for event_type in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": event_type, "x": 600, "y": 300, "data": data})

    def get_card_ids(self):
        return self.page.locator(".card[data-id]").evaluate_all("cards => cards.map(card => Number(card.dataset.id))")

    def get_editor_shape_id(self):
        return int(self.page.locator(".editor").get_attribute("data-shape-id"))

    def _to_screen_points(self, points):
        return self.page.eval_on_selector(".canvas", _TO_SCREEN_POINTS, [list(map(float, point)) for point in points])
