"""The latency of the web UI in Chromium: the first screen, a sorted page, a search, and the next outline in review.

python benchmarks/ui.py [--count 100000]
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

import shapedex
from harness import format_duration, measure_seconds, print_row
from shapedex.demo.plates import render_plates
from shapedex.ui.server import UiServer
from shapedex.ui.session import Session

ROUND_COUNT = 6
VIEWS = {"first screen": "browse?round=", "page sorted by size": "browse?sort=largest&page=", "search": "search?id="}
"""The address of each timed view, to which the round's number is appended."""
REVIEW_PAUSE_SECONDS = 0.4  # A fast reviewer's time per outline.
CONFIRM_AND_WAIT = """async () => {
    const getId = () => document.querySelector(".editor").dataset.shapeId;
    const [id, start] = [getId(), performance.now()];
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "c", bubbles: true}));
    while (getId() === id) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return (performance.now() - start) / 1000;
}"""


def fill_collection(collection: shapedex.Collection, directory: Path, count: int) -> None:
    """Add the demo's plates, which fill the first screen and the review queue, and random outlines up to `count`."""
    for name, content in render_plates():
        (directory / name).write_bytes(content)
    collection.add(directory / "*.jpg")
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    weights = np.random.default_rng(0).normal(0, 0.05, (max(count - len(collection), 1), 6, 2)) @ (1, 1j)
    radii = 100 * (1 + (weights @ np.exp(1j * np.outer(np.arange(2, 8), angles))).real)
    collection.add_outlines(np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=-1))


def load_view(page: Page, url: str) -> None:
    page.goto(url)  # The token in `url` forces a full page load.
    page.evaluate("async () => { while (!document.querySelector('.card')) await new Promise(requestAnimationFrame) }")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="shapes in the collection")
    count = parser.parse_args().count
    os.environ["SHAPEDEX_MODEL_FALLBACK"] = "off"
    with tempfile.TemporaryDirectory() as name, shapedex.connect(Path(name, "store.duckdb")) as db:
        fill_collection(db.create_collection("shapes"), Path(name), count)
        with UiServer(Session(db, Path(name, "uploads")), port=0) as server, sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            timings = {
                title: [
                    measure_seconds(partial(load_view, page, f"{server.url}#{view}{index + 1}"))
                    for index in range(ROUND_COUNT)
                ]
                for title, view in VIEWS.items()
            }
            page.goto(f"{server.url}#review")
            page.wait_for_selector(".editor")
            for _ in range(ROUND_COUNT):
                time.sleep(REVIEW_PAUSE_SECONDS)
                timings.setdefault("next outline", []).append(page.evaluate(CONFIRM_AND_WAIT))
    print(f"| {count:,} shapes | first time | median of the later ones |\n| --- | --- | --- |")
    for title, (first, *later) in timings.items():
        print_row(title, format_duration(first), format_duration(statistics.median(later)))


if __name__ == "__main__":
    main()
