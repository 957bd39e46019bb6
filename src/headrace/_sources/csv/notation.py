"""How cells write numbers, and which decimal mark a column has. It needs no pyarrow."""

from collections.abc import Set
from typing import NamedTuple

NO_VALUE = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none"})
# With a leading zero or a plus, or with more digits, it is an identifier, which a number would change.
INTEGER = r"-?(0|[1-9]\d{0,17})"
OTHER_MARK = {".": ",", ",": "."}
# Apostrophes, and spaces that do not break.
GROUP_MARKS = "'\u2019\u00a0\u202f"


def number_pattern(decimal: str, is_declared: bool = False) -> str:
    """A number with this decimal mark. Its digits may be grouped in threes."""
    mark = f"[{decimal}]"
    digits = r"\+?\d+" if is_declared else r"0|[1-9]\d{0,14}"
    grouped = rf"[1-9]\d{{0,2}}([{OTHER_MARK[decimal]}{GROUP_MARKS}]\d{{3}}){{1,4}}"
    with_mark = rf"[-+]?((0|[1-9]\d*|{grouped}){mark}\d*|{mark}\d+)"
    return rf"({with_mark}|-?({digits})({mark}\d*)?|-?{grouped})(e[-+]?\d+)?|[-+]?inf(inity)?"


class Spelling(NamedTuple):
    """What the cells of a column of numbers show."""

    decimals: str
    """The decimal marks with which all cells are numbers."""
    has_points: bool
    has_commas: bool

    def decimal_mark(self, separators: Set[str], shown: Set[str]) -> str | None:
        """None if the column can be read in several ways.

        Args:
            shown: The marks of the table's columns that can be read with only one of them.
        """
        if not self.has_points and not self.has_commas:
            return "."
        # Spreadsheets use semicolons where the comma is the decimal mark. Elsewhere `1,5` may list two labels.
        has_semicolons = separators == {";"}
        if self.decimals == "." and (has_semicolons or self.has_points):
            return "."
        if self.decimals == "," and (has_semicolons or (self.has_points and self.has_commas)):
            return ","
        if len(self.decimals) == 2:  # As `1.234` and `1,234` are.
            if separators == {","} and self.has_points and "," not in shown:
                return "."
            if len(shown) == 1 and (has_semicolons or self.has_points):
                return next(iter(shown))
        return None
