"""The web UI: a JSON API over the Python API, and the ES modules in `static/` that call it."""
