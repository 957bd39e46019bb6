"""Tells a table whose columns changed over time from several tables that lie in one folder."""

import re
from collections.abc import Mapping
from itertools import pairwise

from headrace._storage import urls

# What differs between the paths of one table: the values of partition folders, random ids, and numbers.
_VARYING = re.compile(r"=[^/]*(?=/)|[0-9a-f-]{16,}|\d+")


def require_one_table(columns_by_path: Mapping[str, set[str]]) -> None:
    """Files of one series may differ in any way. Of two series, one must have all the columns of the other."""
    columns: dict[str, set[str]] = {}
    examples: dict[str, str] = {}
    for path, names in columns_by_path.items():
        series = _VARYING.sub("#", path)
        columns.setdefault(series, set()).update(names)
        examples.setdefault(series, path)
    for narrow, wide in pairwise(sorted(columns, key=lambda series: len(columns[series]))):
        if not columns[narrow] <= columns[wide]:
            raise ValueError(
                f"{urls.shown(examples[narrow])} and {urls.shown(examples[wide])} seem to be different tables: only "
                f"the first has {sorted(columns[narrow] - columns[wide])!s:.200}, and only the second has "
                f"{sorted(columns[wide] - columns[narrow])!s:.200}. Name the one to read. To read them as one, with "
                "nulls for what each lacks, pass a list of the files."
            )
