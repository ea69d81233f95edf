"""Runs the command line in this process."""

from click.testing import CliRunner

from shapedex.cli import main


def run_cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, f"{arguments}\n{result.output}"
    return result
