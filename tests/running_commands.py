"""Runs `headrace` in this process."""

from typer.testing import CliRunner

from headrace._cli.app import app


def command(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output
