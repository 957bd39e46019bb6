"""Which column each member of a tar goes to."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

from headrace._sources.tar.fields import Field
from headrace._sources.tar.json_keys import JsonKey

KEY = "__key__"

_KINDS = {
    **dict.fromkeys(("jpg", "jpeg", "png", "webp", "bmp", "gif", "tif", "tiff", "ppm", "pgm", "avif", "jp2"), "image"),
    **dict.fromkeys(("wav", "flac", "mp3", "ogg", "opus", "m4a"), "audio"),
    **dict.fromkeys(("mp4", "webm", "mkv", "avi", "mov"), "video"),
}


class MixedFormats(ValueError):
    """Samples hold one thing in different formats. `columns` is what makes one column of them."""

    columns: dict[str, str]


class ColumnMap:
    """A field is a column of its own, unless the argument `columns` of `read_tar` names it."""

    def __init__(self, given: Mapping[str, str] | None, decodes: bool) -> None:
        self._decodes = decodes
        self.given = _parsed(given)
        """The fields of each named column, of which a sample's first counts."""
        self.keys = {name: JsonKey(text.partition(":")[2]) for name, text in (given or {}).items() if ":" in text}
        """For the columns that take one key of a JSON member. That member stays a column too."""
        self._named_fields = {field for name, fields in self.given.items() if name not in self.keys for field in fields}
        for name, fields in self.given.items():
            if len({self.decoder(name, field).feature for field in fields}) > 1:
                raise ValueError(f"The extensions {list(fields)} of the column {name!r} decode to different types.")

    def decoder(self, name: str, field: str) -> Field:
        """What makes a value of this column out of a member with this field."""
        return Field(field, self._decodes, self.keys.get(name))

    def of(self, fields: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """The columns that these fields make, each with those of the fields that it takes."""
        present = dict.fromkeys(fields)
        columns: dict[str, tuple[str, ...]] = {field: (field,) for field in present if field not in self._named_fields}
        for name, choices in self.given.items():
            if name in columns:
                raise ValueError(f"columns names {name!r}, but members end in .{name} too. Add {name!r} to its list.")
            if found := tuple(field for field in choices if field in present):
                columns[name] = found
        return columns

    def holds_objects(self, name: str) -> bool:
        field = self.given.get(name, (name,))[0]
        return self.decoder(name, field).feature.dtype == "object"

    def rivals(self, names: Iterable[str]) -> list[tuple[str, str]]:
        """The pairs of columns that could be one thing in two formats, unless the argument names them both."""
        by_kind: dict[str, list[str]] = {}
        for name in sorted(names):
            if kind := self._kind_of(name):
                by_kind.setdefault(kind, []).append(name)
        pairs = (pair for alike in by_kind.values() for pair in combinations(alike, 2))
        return [pair for pair in pairs if not self.given.keys() >= set(pair)]

    def _kind_of(self, name: str) -> str | None:
        """Such as `image` for `jpg`, and `left_image` for `left.jpg`."""
        middle, _, extension = self.given.get(name, (name,))[0].rpartition(".")
        if extension not in _KINDS:
            return None
        return f"{middle}_{_KINDS[extension]}" if middle else _KINDS[extension]

    def mixed(self, source: object, pairs: Sequence[tuple[str, str]]) -> MixedFormats:
        """For the first kind among these rivals."""
        kind = self._kind_of(pairs[0][0])
        names = sorted({name for pair in pairs for name in pair if self._kind_of(name) == kind})
        target = next((name for name in names if name in self.given), str(kind))
        columns = {name: ";".join(fields) for name, fields in self.given.items()}
        for name, key in self.keys.items():
            columns[name] += f":{key.text}"
        columns[target] = ";".join([*self.given.get(target, ()), *(name for name in names if name not in self.given)])
        error = MixedFormats(
            f"The samples of {source} differ in their format: each has one of {names}, so every such column "
            f"would lack some samples. To make one column of them, pass read_tar(..., columns={columns})."
        )
        error.columns = columns
        return error


def _parsed(given: Mapping[str, str] | None) -> dict[str, Sequence[str]]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(text, str) for pair in given.items() for text in pair):
        raise TypeError(f"columns must map names to extensions, as in {{'image': 'jpg;png;webp'}}; got {given!r}.")
    parsed: dict[str, Sequence[str]] = {}
    for name, text in given.items():
        extensions = text.partition(":")[0]
        parsed[name] = tuple(extension.strip().removeprefix(".").lower() for extension in extensions.split(";"))
        if name == KEY or not all(parsed[name]):
            raise ValueError(f"columns cannot map {name!r} to {text!r}.")
    return parsed
