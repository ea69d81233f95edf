"""Runs the examples of the manual, in a working directory in which the demo has run."""

import re
import runpy
import shutil
from pathlib import Path

import duckdb

import shapedex

DOCS_DIRECTORY = Path(__file__).resolve().parents[2] / "docs"
VISION_GUIDE = DOCS_DIRECTORY / "guides/link-photographs.md"
SERVER_GUIDES = [DOCS_DIRECTORY / "guides/other-languages.md", DOCS_DIRECTORY / "guides/lab-server.md"]

_SCRIPT = runpy.run_path(str(DOCS_DIRECTORY / "update_guides.py"))
SESSION_PAGES = _SCRIPT["find_session_pages"]()


def mask_values(text):
    """Return the lines of `text` without the numbers, flags and SAX words that rounding can change."""
    text = re.sub(r"-?\d[\d.]*(e-\d+)?|\b(yes|no|true|false|[a-d]{20})\b", "#", text)
    return [" ".join(line.split()) for line in text.splitlines()]


def check_guide(path):
    """Run the page at `path`, after the demo, and compare the output with what the page shows."""
    expected = path.read_text()
    actual = _SCRIPT["run_page"](expected)
    differences = set(mask_values(actual)) ^ set(mask_values(expected))
    assert mask_values(actual) == mask_values(expected), f"run `python docs/update_guides.py {path}`: {differences}"


def read_python_blocks(path):
    return re.findall(r"^```python\n(.*?)^```", path.read_text(), re.MULTILINE | re.DOTALL)


def run_python_fragments(requires_vision):
    """Run the topic pages' Python blocks that do or do not need the extra, and return their number.

    These blocks assume a connection, collections and files, which the demo's first plate provides.
    """
    for name in ("query.jpg", "found.jpg", "field.jpg", "plates/1.jpg", "photos/1.jpg", "photos/copy.jpg"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy("shapedex-demo/plate-1.jpg", name)
    pages = sorted(path for path in DOCS_DIRECTORY.glob("*.md") if path.name != "python.md")
    blocks = [block for page in pages for block in read_python_blocks(page)]
    blocks = [block for block in blocks if bool(re.search(r'examples=|"combined"', block)) == requires_vision]
    with shapedex.connect("fragments.duckdb") as db:
        specimens = db.create_collection("specimens")
        specimens.add("plates/")
        namespace = {"db": db, "duckdb": duckdb, "fragment": specimens.shapes()[0].outline[:300]}
        namespace |= dict.fromkeys(("herbarium", "leaves", "moths", "plates", "wholes"), specimens)
        namespace |= {name: db.create_collection(name) for name in ("field", "reference")}
        for block in blocks:
            exec(block, namespace)
    return len(blocks)
