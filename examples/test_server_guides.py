"""Runs the guides that start a server, in a real shell."""

import shutil

import pytest

from support.commands import run_cli
from support.guides import SERVER_GUIDES, check_guide


@pytest.mark.parametrize("path", SERVER_GUIDES, ids=lambda path: path.stem)
def test_guide_shows_the_current_output(path, tmp_path, monkeypatch):
    if "grpcurl" in path.read_text() and not shutil.which("grpcurl"):
        pytest.skip("grpcurl is not installed")
    monkeypatch.chdir(tmp_path)
    run_cli("demo")
    check_guide(path)
