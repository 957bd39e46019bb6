"""JSON Lines. Such files often lie beside shards or images to describe them, so they count only where those lack."""

import re
from contextlib import suppress

from headrace._api.formats.format import Format
from headrace._api.formats.found import Found
from headrace._api.formats.place import Place, heads_of
from headrace._api.readers.shards import read_jsonl
from headrace._sources.jsonl.index import JsonlIndexer
from headrace._storage.file import File
from headrace._storage.listing import NothingFound
from headrace._storage.splits import ALL

_NAME = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)
_START = re.compile(rb'(\xef\xbb\xbf)?\s*{\s*"')


def _is_jsonl(file: File) -> bool:
    return bool(_NAME.search(file.name) or _START.match(heads_of(file)[-1]))


def _by_names_below(place: Place) -> Found | None:
    if place.has_names_below(JSONL):
        with suppress(NothingFound):  # Each `.json` file may be metadata.
            if any(map(_is_jsonl, place.storage.reading(JSONL.name, ALL).shards(place.first))):
                return place.shards(JSONL)
    return None


def _by_guess(place: Place) -> Found | None:
    return place.shards(JSONL) if any(map(_is_jsonl, place.one_of_each_suffix)) else None


JSONL = Format(
    "jsonl",
    "JSON Lines",
    read_jsonl,
    by_names_below=_by_names_below,
    by_guess=_by_guess,
    can_stream=True,
    indexer=JsonlIndexer(),
)
