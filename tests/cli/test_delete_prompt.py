"""`delete` removes the number of shapes that its prompt states, and `export` writes no empty file."""

import sys
from pathlib import Path
from types import SimpleNamespace

import click
import pytest

import shapedex
from shapedex.cli import store_commands
from support.commands import run_cli
from support.synthetic_shapes import FIGURES


@pytest.fixture
def collection(working_directory, monkeypatch):
    monkeypatch.setattr(
        store_commands, "sys", SimpleNamespace(**vars(sys) | {"stdin": SimpleNamespace(isatty=lambda: True)})
    )
    with shapedex.connect("shapedex.duckdb") as db:
        collection = db.create_collection("c")
        collection.add_outlines(FIGURES[:5], metadata={"grade": range(5)})
        yield collection


def test_the_prompt_counts_every_selector(collection, monkeypatch):
    prompts = []
    monkeypatch.setattr(click, "confirm", lambda text, **_: prompts.append(text))
    run_cli("delete", "c", "--id", 1, "--id", 3, "--where", "grade < 2")
    assert (prompts, len(collection)) == (["Delete 3 of 5 shapes?"], 2)


@pytest.mark.parametrize("selection", [("--where", "grade < 2"), ("--all",)])
def test_nothing_is_deleted_if_the_count_changes_during_the_prompt(collection, monkeypatch, selection):
    monkeypatch.setattr(click, "confirm", lambda *_, **__: collection.add_outlines(FIGURES[:1], metadata={"grade": 0}))
    assert "nothing was deleted" in run_cli("delete", "c", *selection, status=1).stderr
    assert len(collection) == 6


def test_a_newick_export_without_images_fails(collection):
    assert "no images" in run_cli("export", "c", "tree.nwk", "--what", "newick", status=1).stderr
    assert not Path("tree.nwk").exists()
