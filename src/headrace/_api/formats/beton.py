"""FFCV's files."""

from headrace._api.formats.format import Format
from headrace._api.readers.files import read_beton
from headrace._sources.beton import is_beton

BETON = Format("beton", "FFCV", read_beton, signature=is_beton, suffixes=(".beton",), reads_one_file=True)
