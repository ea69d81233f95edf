"""The `shapedex` command. Each subcommand is a thin call of the Python API.

Command modules import heavy libraries inside their functions, so that `--help` loads none of them.
"""

import io
import os
import sys
import warnings
from typing import Any

import click

from shapedex.cli import add, admin, annotations, demo, morphometrics, queries, store_commands, ui
from shapedex.cli.options import db_option
from shapedex.cli.terminal import print_stderr
from shapedex.formatting import escape_control_characters
from shapedex_proto.common.errors import Error

_COMMAND_MODULES = (add, queries, morphometrics, store_commands, annotations, ui, admin, demo)
_SIGINT_EXIT_STATUS = 130


class _CommandGroup(click.Group):
    """Lists commands in declaration order, and converts errors to a message and an exit status."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if sys.platform == "win32":  # Redirected output would be in the ANSI code page, which lacks most characters.
            for stream in (sys.stdout, sys.stderr):
                if isinstance(stream, io.TextIOWrapper):
                    stream.reconfigure(encoding="utf-8", errors=stream.errors)
        # Click would expand patterns and variables in every argument on Windows. Commands expand their own paths.
        kwargs["windows_expand_args"] = False
        return super().main(*args, **kwargs)

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, context: click.Context) -> Any:
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # The gRPC log would duplicate the error message.
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: print_stderr(f"Warning: {message}")
                return super().invoke(context)
        except Error as error:
            raise click.ClickException("\n".join(map(escape_control_characters, str(error).splitlines()))) from None
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            sys.exit(_SIGINT_EXIT_STATUS)


@click.group(
    cls=_CommandGroup,
    commands=[item for module in _COMMAND_MODULES for item in vars(module).values() if isinstance(item, click.Command)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="shapedex")
@db_option
def main(**_: object) -> None:
    """Find repeated shapes in image collections, at any rotation, size or mirroring.

    Try `shapedex demo`, or `shapedex motifs DIRECTORY`.
    """
