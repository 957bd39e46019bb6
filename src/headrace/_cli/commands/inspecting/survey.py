"""All that is found out about one split."""

import warnings
from typing import NamedTuple

import headrace as hr
import headrace.transforms as T
from headrace._api.formats.found import Found
from headrace._api.formats.overview import Overview
from headrace._cli.commands.inspecting.contents import Content, content_of
from headrace._cli.commands.inspecting.opening import opened
from headrace._cli.commands.inspecting.sampling import Balance, class_balance, sampled
from headrace._cli.commands.refused import readable_columns
from headrace._core.memory import Array

RESIZE = T.Resize((224, 224))


class Survey(NamedTuple):
    name: str | None
    found: Found
    opened: Overview
    ids: Array
    """The records that were looked at."""
    contents: dict[str, Content]
    balance: Balance | None
    can_batch: bool
    notes: list[str]


def survey(name: str | None, found: Found) -> Survey:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        data = opened(found)
        if columns := readable_columns(data.dataset, warnings.warn):
            data = data._replace(dataset=data.dataset.select_columns(columns), columns=columns)
        samples, ids = sampled(found, data)
        contents = {column: content_of(column, samples) for column in data.dataset.schema}
        balance = class_balance(found, data, samples)
        can_batch = _can_batch(data.dataset, ids, contents)
    notes = list(dict.fromkeys(str(warning.message) for warning in caught if warning.category is UserWarning))
    if damaged := len(ids) - len(samples):
        fault = "are damaged"
        if found.format.has_nulls:
            fault += " or hold a null that cannot be read"
        notes.append(f"{damaged} of {len(ids)} records that were read {fault}. `headrace verify` checks them all.")
    return Survey(name, found, data, ids, contents, balance, can_batch, notes)


def _can_batch(dataset: hr.Dataset, ids: Array, contents: dict[str, Content]) -> bool:
    """Columns may be absent, or of shapes that do not stack. Media are left out, as their ops give them one size."""
    fitted = (T.DecodeImage, T.DecodeAudio, T.DecodeVideo)
    names = [name for name, content in contents.items() if not isinstance(content.decoder, fitted)]
    if not (names and len(ids)):
        return bool(len(ids))
    tried = dataset.subset(ids).select_columns(names)
    for name in names:
        if decoder := contents[name].decoder:
            tried = tried.transform(name, decoder)
    try:
        tried.batch(len(ids))[0]
    except hr.RecordError:
        return False
    return True
