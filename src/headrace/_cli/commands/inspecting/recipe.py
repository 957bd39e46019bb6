"""The Python that reads some data, ready to paste."""

import keyword
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from headrace._cli.commands.detection import Found
from headrace._cli.commands.inspecting.survey import RESIZE, Survey
from headrace._cli.commands.splits import is_for_training
from headrace._storage import urls
from headrace._storage.finding import Storage

_BATCH_SIZE = 32
_LINE_WIDTH = 100
_SECRET_OPTION = re.compile(r"secret|token|password|key|credential|header|sas", re.IGNORECASE)


def recipe(surveys: Sequence[Survey]) -> Iterator[str]:
    chains = {survey.name: [_reader(survey), *_steps(survey)] for survey in surveys}
    options = surveys[0].found.options or {}
    if any(map(_SECRET_OPTION.search, options)):
        yield from ("import os", "")
    yield "import headrace as hr"
    if any(content.decoder for survey in surveys for content in survey.contents.values()):
        yield "import headrace.transforms as T"
    yield ""
    if any(urls.shown(path) != path for path in surveys[0].found.paths):
        yield "# Put back the URL's password or query, which is not shown."
    if options:
        pairs = (f"{name!r}: {_option(name, value)}" for name, value in options.items())
        yield f"options = {{{', '.join(pairs)}}}"
    for name, chain in chains.items():
        line = f"{_variable(name)} = {''.join(chain)}"
        is_short = len(line) <= _LINE_WIDTH or len(chain) == 1
        yield from [line] if is_short else [f"{_variable(name)} = (", *(f"    {call}" for call in chain), ")"]


def _option(name: str, value: Any) -> str:
    """Output gets pasted into bug reports, so a secret is taken from the environment."""
    return f"os.environ[{name.upper()!r}]" if _SECRET_OPTION.search(name) else repr(value)


def _variable(split: str | None) -> str:
    name = re.sub(r"\W+", "_", split or "", flags=re.ASCII).strip("_").lower()
    is_usable = name.isidentifier() and not keyword.iskeyword(name) and name not in ("all", "eval", "hr", "os")
    return name if is_usable else f"data_{name}".rstrip("_")


def _reader(survey: Survey) -> str:
    found = survey.found
    keywords = [f"{name}={value!r}" for name, value in {**survey.opened.keywords, **found.keywords()}.items()]
    keywords += ["storage_options=options"] * bool(found.options)
    given, *others = found.arguments()
    if found.format == "beton":
        calls = [f"hr.read_beton({', '.join([repr(_short(file.path)), *keywords])})" for file in found.files]
        return calls[0] if len(calls) == 1 else f"hr.concat([{', '.join(calls)}])"
    if isinstance(given, dict):
        given = {name: _short(path) for name, path in given.items()}
    else:
        given = _short(given) if isinstance(given, str) else _pattern(found) or list(map(_short, given))
    return f"hr.read_{found.format}({', '.join([*map(repr, [given, *others]), *keywords])})"


def _short(path: str) -> str:
    return urls.shown(path).removeprefix(os.path.join(os.getcwd(), ""))


def _pattern(found: Found) -> str | None:
    """One glob in place of the list that a shell made of it, if it finds the same files."""
    paths = [file.path for file in found.files]
    if len(paths) < 2 or any(map(urls.is_http, paths)):
        return None
    start = _common_start(paths).rstrip("0123456789")
    end = _common_start([path[len(start) :][::-1] for path in paths])[::-1]
    pattern = f"{start}*{end}"
    with suppress(FileNotFoundError, ValueError):
        if [file.path for file in Storage(found.options, found.chosen, found.format).shards(pattern)] == paths:
            return _short(pattern)
    return None


def _common_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071  Letter by letter is what is meant.


def _steps(survey: Survey) -> Iterator[str]:
    if is_for_training(survey.name) and survey.opened.records != 0:
        yield ".shuffle()"
    for name, content in survey.contents.items():
        if content.decoder:
            ops = [content.decoder, *[RESIZE] * content.varies]
            yield f".transform({name!r}, {', '.join(f'T.{op!r}' for op in ops)})"
    if survey.can_batch:
        yield f".batch({_BATCH_SIZE})"
