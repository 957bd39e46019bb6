"""The arguments of `read_tar` that indexed and streamed reading share."""

from collections.abc import Mapping

from headrace._core.errors import require_choice
from headrace._sources.tar.columns import ColumnMap


class TarOptions:
    def __init__(self, columns: Mapping[str, str] | None, decode: bool, dots: str | None, allow_unclosed: bool) -> None:
        require_choice("dots", dots, (None, "key", "column"))
        self.decodes = bool(decode)
        self.columns = ColumnMap(columns, self.decodes)
        self.checks_dots = dots is None
        self.at_last_dot = dots == "key"
        self.requires_closed = not allow_unclosed
