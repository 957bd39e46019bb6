"""The Python that reads some data, ready to paste."""

import keyword
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import headrace.transforms as T
from headrace._api.formats.found import Found
from headrace._cli.commands.inspecting.survey import RESIZE, Survey
from headrace._storage import urls
from headrace._storage.finding import Storage
from headrace._storage.splits import meaning_of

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
        if len(line) <= _LINE_WIDTH or len(chain) == 1:
            yield line
        else:
            yield f"{_variable(name)} = ("
            yield from (f"    {call}" for call in chain)
            yield ")"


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
    if found.options:
        keywords.append("storage_options=options")
    calls = []
    for paths, *others in found.calls():
        arguments = [repr(_short_paths(paths, found)), *map(repr, others), *keywords]
        calls.append(f"hr.read_{found.format.name}({', '.join(arguments)})")
    return calls[0] if len(calls) == 1 else f"hr.concat([{', '.join(calls)}])"


def _short_paths(paths: str | list[str] | dict[str, str], found: Found) -> object:
    if isinstance(paths, str):
        return _short(paths)
    if isinstance(paths, dict):
        return {name: _short(path) for name, path in paths.items()}
    return _pattern(found) or list(map(_short, paths))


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
        if [file.path for file in Storage(found.options, found.chosen, found.format.name).shards(pattern)] == paths:
            return _short(pattern)
    return None


def _common_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071  Letter by letter is what is meant.


def _steps(survey: Survey) -> Iterator[str]:
    if survey.opened.columns:
        yield f".select_columns({survey.opened.columns!r})"
    is_for_training = meaning_of(survey.name or "") in (None, "train", "trainval")
    if is_for_training and survey.opened.records != 0:
        yield ".shuffle()"
    for name, content in survey.contents.items():
        if content.decoder:
            ops = [content.decoder, RESIZE] if content.varies else [content.decoder]
            if isinstance(content.decoder, T.DecodeAudio):
                clip = T.RandomClip if is_for_training else T.CenterClip
                ops.append(clip(1, pad_if_needed=True))
            yield f".transform({name!r}, {', '.join(f'T.{op!r}' for op in ops)})"
    if survey.can_batch:
        yield f".batch({_BATCH_SIZE})"
