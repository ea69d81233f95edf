"""The manual's examples run, its links resolve, and its commands and options are those of the command line."""

import contextlib
import re
import shutil

import pytest

from shapedex.cli import main
from support.commands import run_cli
from support.guides import (
    DOCS_DIRECTORY,
    SERVER_GUIDES,
    SESSION_PAGES,
    VISION_GUIDE,
    check_guide,
    read_python_blocks,
    run_python_fragments,
)

PAGES = sorted([*DOCS_DIRECTORY.parent.glob("*.md"), *DOCS_DIRECTORY.glob("**/*.md")])


@pytest.fixture(scope="module")
def demo_template(tmp_path_factory):
    with contextlib.chdir(directory := tmp_path_factory.mktemp("demo")):
        run_cli("demo")
    return directory / "shapedex-demo"


@pytest.fixture
def demo_directory(demo_template, working_directory, tmp_path):
    return shutil.copytree(demo_template, tmp_path / "shapedex-demo")


@pytest.mark.parametrize("path", sorted({*SESSION_PAGES} - {VISION_GUIDE, *SERVER_GUIDES}), ids=lambda path: path.stem)
def test_guide_shows_the_current_output(demo_directory, path):
    check_guide(path)


@pytest.mark.parametrize("page", ["../README.md", "python.md"])
def test_complete_python_examples_run(demo_directory, page, capsys):
    exec("".join(read_python_blocks(DOCS_DIRECTORY / page)), {})
    assert capsys.readouterr().out


def test_python_fragments_run(demo_directory):
    assert run_python_fragments(requires_vision=False) >= 8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)(.+?)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_commands_and_options_exist(page):
    text = page.read_text()
    commands = re.findall(r"`shapedex ([a-z-]+)([^`]*)`", text)
    for block in re.findall(r"^```(?:console|sh)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        commands += re.findall(r"^shapedex ([a-z-]+)([^#\n]*)", block, re.MULTILINE)
    for name, arguments in commands:
        command = main if name.startswith("-") else main.commands[name]
        options = {"--help", *(flag for option in command.params for flag in option.opts + option.secondary_opts)}
        assert set(re.findall(r" (--[a-z-]+)", arguments)) <= options, f"shapedex {name}{arguments}"


@pytest.mark.parametrize("page", ["architecture.md", "papers.md"])
def test_documented_modules_exist(page):
    roots = [DOCS_DIRECTORY.parent / name for name in ("", "client", "client/shapedex", "server/shapedex_server")]
    paths = re.findall(r"`([a-z_/]+(?:/|\.py))`", (DOCS_DIRECTORY / page).read_text())
    assert paths
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_every_command_and_option_is_in_the_manual():
    manual = (DOCS_DIRECTORY / "cli.md").read_text() + (DOCS_DIRECTORY / "operations.md").read_text()
    for name in main.list_commands(None):
        assert f"shapedex {name}" in manual
        options = [max(option.opts + option.secondary_opts, key=len) for option in main.get_command(None, name).params]
        assert [option for option in options if option.startswith("-") and option not in manual] == []
