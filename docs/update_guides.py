"""Run the manual's console sessions, and rewrite their output and images.

With no arguments it updates every page that has a session; otherwise, the pages that are named. Updating all of them
requires the `vision` and `test` extras, Chromium, OpenSSL, grpcurl, and `npm install` in `examples/node`.
"""

import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from click.testing import CliRunner
from PIL import Image

from shapedex.cli import main
from shapedex_proto.common.wire import DEFAULT_PORT

type CommandRunner = Callable[[str], tuple[int, str]]
"""Runs a command, and returns its exit status and its output."""

DOCS_DIRECTORY = Path(__file__).resolve().parent
_CODE_BLOCK = re.compile(r"^```(console(?=\n\$ )|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A command continues on the next line inside quotes and after a backslash. The remaining lines are its output.
_COMMAND = re.compile(r"""^\$ ((?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|[^\n])*)\n(Error:)?""", re.MULTILINE | re.DOTALL)
_EXIT_MARKER = "<exit status>"
_SERVER_TIMEOUT = 120  # seconds


def run_in_process(command: str) -> tuple[int, str]:
    """Run a `shapedex` command without the cost of starting Python."""
    runner = CliRunner(env={"HF_HUB_DISABLE_PROGRESS_BARS": "1"})
    _, *arguments = shlex.split(command.replace("\\\n", ""))
    result = runner.invoke(main, arguments, prog_name="shapedex", catch_exceptions=False)
    return result.exit_code, result.output


def wait_for_port(port: int) -> None:
    deadline = time.monotonic() + _SERVER_TIMEOUT
    while time.monotonic() < deadline:
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError(f"no server listened on port {port} within {_SERVER_TIMEOUT} s")


@contextlib.contextmanager
def open_shell() -> Iterator[CommandRunner]:
    """Yield a runner whose commands share one Bash process, in which a free port replaces the default port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SHAPEDEX_")} | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CLONE": str(DOCS_DIRECTORY.parent),
        "SHAPEDEX_LISTEN": f"127.0.0.1:{port}",
        "SHAPEDEX_WARM": "false",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["bash"], env=environment, text=True, **pipes) as shell:

        def run_in_shell(command: str) -> tuple[int, str]:
            script = command.replace(f":{DEFAULT_PORT}", f":{port}")
            print(f"{script}\necho '{_EXIT_MARKER}' $?", file=shell.stdin, flush=True)
            output = ""
            while _EXIT_MARKER not in output:
                output += next(shell.stdout)
            if command.endswith("&"):
                wait_for_port(port)
            output, _, status = output.partition(_EXIT_MARKER)
            return int(status), output.replace(f":{port}", f":{DEFAULT_PORT}")

        try:
            yield run_in_shell
        finally:
            shell.communicate("kill $(jobs -p); wait")


def run_page(text: str) -> str:
    """Run the sessions and Python blocks of `text` in the working directory, and return it with the current output."""

    def format_command(match: re.Match) -> str:
        status, output = run_command(match[1])
        if bool(status) != bool(match[2]):
            raise RuntimeError(f"{match[1]}\nhad the unexpected exit status {status}:\n{output}")
        lines = output.replace(f"file://{Path.cwd()}/", "file:///…/").replace(f"{Path.cwd()}/", "").splitlines()
        return f"$ {match[1]}\n" + "".join(f"{line.rstrip()}\n" for line in lines if "Compiling kernels" not in line)

    def run_block(block: re.Match) -> str:
        if block[1] == "python":
            exec(block[2], {})
            return block[0]
        return f"```console\n{''.join(map(format_command, _COMMAND.finditer(block[2])))}```"

    with open_shell() if "$ shapedex serve" in text else contextlib.nullcontext(run_in_process) as run_command:
        return _CODE_BLOCK.sub(run_block, text)


def save_image(path: Path) -> None:
    """Copy the plot that has the name of `path`, or take a screenshot of the report that has its stem."""
    from playwright.sync_api import sync_playwright

    if path.suffix == ".svg":
        shutil.copyfile(path.name, path)
    elif path.suffix == ".png":
        Image.open(path.name).reduce(2).convert("RGB").quantize().save(path)
    else:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1200, "height": 660})
            page.goto(Path(f"{path.stem}.html").resolve().as_uri())
            page.screenshot(path=path, quality=70)


def find_session_pages() -> list[Path]:
    return [path for path in sorted(DOCS_DIRECTORY.rglob("*.md")) if "```console\n$ " in path.read_text()]


if __name__ == "__main__":
    for page_path in [Path(name).resolve() for name in sys.argv[1:]] or find_session_pages():
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            run_in_process("shapedex demo")
            page_path.write_text(updated_text := run_page(page_path.read_text()))
            for image_name in re.findall(r"!\[.*?\]\((images/.+?)\)", updated_text):
                save_image(page_path.parent / image_name)
