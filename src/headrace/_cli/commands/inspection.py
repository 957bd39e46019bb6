"""`headrace inspect`: what some data holds, and the Python that reads it."""

import sys
from collections.abc import Iterable
from pathlib import Path

import typer

import headrace.transforms as T
from headrace._api.formats.found import Found
from headrace._cli.commands.inspecting import report
from headrace._cli.commands.inspecting.recipe import recipe
from headrace._cli.commands.inspecting.survey import Survey, survey
from headrace._cli.wording import plural
from headrace._preview.sheet import format_for
from headrace._preview.text import printable
from headrace._storage import urls

_PREVIEWED = 16


def inspect_data(found: Found, split: str | None, preview: Path | None) -> None:
    """A split that cannot be read is an error only once the others have been shown."""
    if preview:
        format_for(preview)
    names: list[str | None] = [*found.splits] if found.splits and split is None else [split]
    parts = {name: found.part(name) for name in names}
    _echo(_headline(found), bold=True)

    surveys: list[Survey] = []
    failures: list[Exception] = []
    for name, part in parts.items():
        try:
            surveys.append(survey(name, part.part(None)))
        except (ValueError, FileNotFoundError) as error:
            failures.append(error)
            if len(parts) > 1:
                _section(f"Split {name}", [f"  Cannot be read: {error}"])
        else:
            _describe(surveys[-1], surveys[0])
    if surveys:
        _section("Python", ["", *recipe(surveys)])
    if preview and surveys:
        _draw(surveys[0], preview)
        _echo("")
        of_split = f", of the split {surveys[0].name}" if len(parts) > 1 else ""
        _echo(f"Wrote {preview}{of_split}.")
    if failures:
        raise failures[0]


def _headline(found: Found) -> str:
    line = urls.shown(found.paths[0])
    if len(found.paths) > 1:
        line += f" and {len(found.paths) - 1:,} more"
    line += f": {found.format.title}"
    if found.splits:
        line += f", with the {plural('split', len(found.splits))} {', '.join(found.splits)}"
    return line


def _describe(survey: Survey, first: Survey) -> None:
    _section("Size" if survey.name is None else f"Split {survey.name}", report.size_lines(survey))
    if survey.contents and (survey is first or survey.opened.dataset.schema != first.opened.dataset.schema):
        _section(report.columns_heading(survey), report.column_lines(survey))
    if balance := survey.balance:
        has_bars = sys.stdout.isatty() and _encoding().lower().startswith("utf")
        _section(report.classes_heading(balance), report.class_lines(survey, balance, has_bars))
    if survey.notes:
        _section("Notes", (f"  {note}" for note in survey.notes))


def _draw(survey: Survey, path: Path) -> None:
    """Encoded images stay so, as the sheet then shows a damaged one and does not stop at it."""
    dataset = survey.opened.dataset.subset(survey.ids).shuffle()
    for name, content in survey.contents.items():
        if isinstance(content.decoder, T.DecodeRaw):
            dataset = dataset.transform(name, content.decoder)
    dataset.preview(path, count=_PREVIEWED)


def _section(heading: str, lines: Iterable[str]) -> None:
    _echo("")
    _echo(heading, bold=True)
    for line in lines:
        _echo(line)


def _encoding() -> str:
    return sys.stdout.encoding or "utf-8"


def _echo(line: str, bold: bool = False) -> None:
    """Not through Rich, which would wrap code and take brackets in names for markup."""
    text = printable(line).encode(_encoding(), "backslashreplace").decode(_encoding())
    typer.echo(typer.style(text, bold=True) if bold else text)
