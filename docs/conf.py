"""The Sphinx configuration. The source directory is the repository's root, so that links work there and on the site."""

from sphinx.application import Sphinx

project = "shapedex"
root_doc = "docs/index"
include_patterns = ["*.md", "docs/**"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
myst_heading_anchors = 3
default_role = "code"
napoleon_numpy_docstring = False
autodoc_default_options = {"members": True, "inherited-members": "BaseException, tuple, list, Sequence"}
autodoc_member_order = "bysource"
maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"
html_theme = "furo"
html_title = "shapedex"
html_show_copyright = False
suppress_warnings = ["misc.highlighting_failure"]  # Examples abbreviate with "…".


def append_proto_files(app: Sphinx, document_name: str, source: list[str]) -> None:
    """Add a section for each `.proto` file to the protocol reference, with the service first."""
    if document_name == "docs/reference/protocol":
        for path in sorted(app.srcdir.glob("proto/**/*.proto"), key=lambda path: (path.stem != "service", path)):
            source[0] += f"\n{path.name}\n{'-' * len(path.name)}\n\n"
            source[0] += f".. literalinclude:: /{path.relative_to(app.srcdir)}\n   :language: protobuf\n"


def normalize_attribute_docstring(
    _app: Sphinx, kind: str, _name: str, _value: object, _options: object, lines: list[str]
) -> None:
    """Remove a named tuple's placeholder, and stop Napoleon from parsing the text before a colon as a type."""
    if kind in ("attribute", "property") and lines:
        lines[0] = "" if lines[0].startswith("Alias for field") else f": {lines[0]}"


def remove_constructor_signature(_app: Sphinx, kind: str, *_: object) -> tuple[str, None] | None:
    """Users receive instances of the public classes and never construct them."""
    return ("", None) if kind == "class" else None


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_proto_files)
    app.connect("autodoc-process-docstring", normalize_attribute_docstring, priority=0)
    app.connect("autodoc-process-signature", remove_constructor_signature)
