"""A folder that Deep Lake 3 or 4 wrote."""

from headrace._api.formats.format import Format
from headrace._api.formats.found import Found
from headrace._api.formats.place import Place
from headrace._api.readers.deeplake import read_deeplake
from headrace._sources.deeplake.log import FIRST_ENTRY
from headrace._sources.deeplake.source import files_of, open_layout
from headrace._sources.deeplake.version3 import DATASET_META


def _by_layout(place: Place) -> Found | None:
    # Other tools also write a file of that name, but none of Deep Lake 3's histories.
    is_version_3 = place.holds(DATASET_META) and (
        place.holds("version_control_info.json") or place.holds("version_control_info")
    )
    if not is_version_3 and not place.holds(FIRST_ENTRY):
        return None
    layout = open_layout(place.first, place.storage, columns=None, branch=None, version=None)
    return place.found(DEEPLAKE)._replace(files=files_of(list(layout.columns.values())))


DEEPLAKE = Format(
    "deeplake", "Deep Lake", read_deeplake, by_layout=_by_layout, marks=(FIRST_ENTRY,), is_sharded=False, has_nulls=True
)
