"""The `headrace` command."""

from typing import Annotated

import typer

from headrace import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"headrace {__version__}")
        raise typer.Exit


@app.callback()
def _headrace(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Headrace feeds training loops from the files you already have."""


@app.command()
def demo(seconds: Annotated[float, typer.Option(min=0, help="How long to measure for, in all.")] = 4) -> None:
    """Make two small TFRecord files, stream them through the native path, and print the rates."""
    from headrace._demo import run_demo

    run_demo(seconds, typer.echo)


def main() -> None:
    try:
        app(prog_name="headrace")
    except OSError as error:
        raise SystemExit(f"headrace: {error}") from None
