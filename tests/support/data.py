"""The location of the optional public data sets."""

from pathlib import Path

import pytest

DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"

needs_data = pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="the public data sets are not in ../shared/data")
