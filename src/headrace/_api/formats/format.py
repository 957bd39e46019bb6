"""All that detection and the commands know of one format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from headrace._api.arguments import require_keywords_of
from headrace._api.combining import concat
from headrace._api.dataset import Dataset
from headrace._sources.indexing import Indexer
from headrace._storage.file import File

if TYPE_CHECKING:
    from headrace._api.formats.found import Found
    from headrace._api.formats.overview import Overview
    from headrace._api.formats.place import Place

Keywords: TypeAlias = dict[str, Any]
Detector: TypeAlias = Callable[["Place"], "Found | None"]


class Framing(Protocol):
    """Checks one file without an index, and goes on past damage."""

    records: int
    is_broken: bool

    def damage(self) -> Iterator[str]: ...


class CountedClasses(NamedTuple):
    names: list[str] | None
    counts: dict[int, int]
    """The records of each label."""


@dataclass(frozen=True, eq=False, repr=False)
class Format:
    """The defaults describe shards that one call reads, as in `reader(paths, split=..., storage_options=...)`.

    A format of that kind gives only a signature and its suffixes:

        TOY = Format("toy", "Toy", read_toy, signature=lambda head: head.startswith(b"TOY"), suffixes=(".toy",))
    """

    name: str
    """What follows `read_` in the name of its reader."""
    title: str
    reader: Callable[..., Dataset]
    _: KW_ONLY

    # How it is detected. Each kind of evidence is tried for all formats before the next kind, in this order.
    by_layout: Detector | None = None
    """Goes by which files there are, such as a file of metadata."""
    marks: tuple[str, ...] = ()
    """The files that `by_layout` first looks for in a folder. A store is asked for those of all formats at once."""
    signature: Callable[[bytes], bool] | None = None
    """Whether a file's first bytes, inflated if they are compressed, are of this format."""
    suffixes: tuple[str, ...] = ()
    """They stand in for the signature of a damaged file, and for that of files in subfolders."""
    by_names_below: Detector | None = None
    """Goes by the names of the files at any depth, where the suffixes are not enough."""
    by_guess: Detector | None = None
    """For files that also lie beside other data, to describe it."""

    # How it is read.
    is_sharded: bool = True
    """Whether any of its files can be read without the others."""
    reads_one_file: bool = False
    """Whether the reader takes one file, and no `split`. Several files are then concatenated."""
    stored_as: "Format | None" = None
    """The format of its files, if it only adds metadata to them."""
    has_opaque_files: bool = False
    """Whether the reader of those files leaves their records unparsed, so that a race cannot use it."""
    records_are_files: bool = False
    """Whether each record is a file with a `path`, whose label is in the listing."""
    images_are_files: bool = False
    """Whether those files are images, given as the column `image`."""
    can_stream: bool = False
    """Whether the reader takes `stream=True`."""
    joins_splits: bool = True
    """Whether all splits can be read together."""
    select_split: Callable[["Found", str], "Found | None"] | None = None
    """Is asked for a split that detection did not find by that name."""
    arguments: Callable[["Found"], list[Any]] | None = None
    """The reader's positional arguments, if they are not the paths."""
    require_keywords: Callable[["Found", Keywords], None] | None = None
    """Raises if a keyword is absent that only the user can choose."""
    keywords_asked_by: Callable[[ValueError], Keywords | None] | None = None
    """The keywords that an error of the reader asks for, if they can be passed without the user's choice."""
    raw_keywords: Callable[[ValueError], Keywords | None] | None = None
    """After an error that says that the records cannot be parsed: the keywords that give them as bytes."""

    # What the commands need.
    indexer: Indexer | None = None
    """Makes what `headrace index` stores. None if the format needs no scan."""
    framing: Callable[[File], Framing] | None = None
    """Lets `headrace verify` go through a file that cannot be indexed."""
    file_damage: Callable[["Found"], Iterator[str]] | None = None
    """For `headrace verify`: a line for each file that fails a check which reading its records does not make."""
    refusal: str = ""
    """Why `verify`, `index` and `convert` do not take it."""
    overview: Callable[["Found"], "Overview"] | None = None
    """Opens it for `headrace inspect`, where opening some shards would not do."""
    counted_classes: Callable[["Found"], CountedClasses] | None = None
    """The classes of a split, if its metadata counts them."""
    trial_keywords: Callable[["Found"], tuple[Keywords, str]] | None = None
    """For `headrace bench`: values of the arguments that users must choose, and what they amount to in words."""
    is_readers_column: Callable[[str], bool] | None = None
    """Whether a column is one that only Headrace's reader makes, so that a race leaves it out."""
    others_decode_objects: bool = False
    """Whether other libraries decode the columns of objects too, so that a race includes them."""
    reads_in_blocks: bool = False
    """Whether reading one record costs as much as reading its neighbours too."""
    has_nulls: bool = False
    """Whether a sound record may lack a value that its column needs."""

    def __repr__(self) -> str:
        return f"Format({self.name!r})"

    @property
    def of_files(self) -> "Format":
        """The format that reads some of its files alone."""
        return self.stored_as or self

    def read_calls(self, calls: Sequence[Sequence[Any]], **keywords: Any) -> Dataset:
        """Calls the reader with each list of positional arguments, and concatenates the results."""
        require_keywords_of(self.reader, keywords)
        datasets = [self.reader(*arguments, **keywords) for arguments in calls]
        return concat(datasets) if self.reads_one_file else datasets[0]
