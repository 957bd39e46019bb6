"""The numbers among a column's cells, whatever else it holds. They serve to check sums, and reach no sample."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace._core.memory import Array
from headrace._sources.csv.plain_numbers import plain_numbers

_DECORATION = "[\\s\u00a0\u202f'\u2019%\\p{Sc}]"
_NUMBER = r"^[-+]?(\d{1,18}\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$"
_NEGATIVE_IN_ACCOUNTS = r"^\((.*)\)$"
_MOST_DECIMALS = 9


class Amounts(NamedTuple):
    values: Array
    """NaN where a cell holds no number."""
    step: float
    """The value of the last digit, to which a spreadsheet may have rounded them."""


def readings_of(cells: Any) -> list[Amounts]:
    """One for each decimal mark that the cells may have."""
    plain = plain_numbers(cells, allows_points=True)
    if plain is not None:
        return [_amounts(plain.astype(np.float64))]
    encoded = cells.combine_chunks().dictionary_encode()
    bare = pc.replace_substring(pc.replace_substring_regex(encoded.dictionary, _DECORATION, ""), "\u2212", "-")
    bare = pc.replace_substring_regex(bare, _NEGATIVE_IN_ACCOUNTS, r"-\1")
    spellings = [pc.replace_substring(bare, ",", "")]
    if pc.any(pc.match_substring_regex(bare, "[.,]")).as_py():
        spellings.append(pc.replace_substring(pc.replace_substring(bare, ".", ""), ",", "."))
    return [_amounts(_parsed(spelling)[encoded.indices.to_numpy()]) for spelling in spellings]


def _parsed(cells: Any) -> Array:
    numbers = pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None)
    return numbers.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _amounts(values: Array) -> Amounts:
    values = np.where(np.isfinite(values), values, np.nan)
    unexplained = values[~np.isnan(values)]
    for decimals in range(_MOST_DECIMALS):
        unexplained = unexplained[unexplained.round(decimals) != unexplained]
        if not len(unexplained):
            return Amounts(values, 10.0**-decimals)
    return Amounts(values, 10.0**-_MOST_DECIMALS)
