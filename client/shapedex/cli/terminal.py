"""Terminal output. Diagnostics and progress bars are written to stderr, so that stdout can be piped."""

import shlex
import subprocess
import sys
from typing import Any

import click

from shapedex.formatting import escape_control_characters

_PROGRESS_DELAY_SECONDS = 0.5  # A shorter stage shows no progress bar.
_PROGRESS_FORMAT = "{desc} {bar} {percentage:3.0f}% {remaining} left"


def quote_arguments(*arguments: str) -> str:
    """Return `arguments` as the user would type them. Windows's cmd does not treat single quotes as quotes."""
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)


class ProgressDisplay:
    """A progress callback that shows one bar at a time, for the current stage."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._stage_name = ""

    def __call__(self, stage_name: str, completed: int, total: int) -> None:
        if not sys.stderr.isatty():
            return
        if self._bar is None or stage_name != self._stage_name or completed < self._bar.n:
            from tqdm import tqdm

            self.clear()
            self._stage_name = stage_name
            self._bar = tqdm(
                desc=escape_control_characters(stage_name),
                total=total,
                initial=completed,
                leave=False,
                delay=_PROGRESS_DELAY_SECONDS,
                bar_format=_PROGRESS_FORMAT,
            )
        self._bar.total = total
        self._bar.update(completed - self._bar.n)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


progress_display = ProgressDisplay()


def print_stdout(line: str) -> None:
    progress_display.clear()
    click.echo(escape_control_characters(line))


def print_stderr(line: str) -> None:
    progress_display.clear()
    click.echo(escape_control_characters(line), err=True)
