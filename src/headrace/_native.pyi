"""The C++ core. A failure in one row of a chunk is raised as `RowError`."""

from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Blobs: TypeAlias = tuple[_Array, _Array, _Array]

MAX_PIXELS: int
HAS_ISAL: bool
COMPILER: str
LIBRARIES: dict[str, str]

def use_simd() -> bool: ...
def allow_simd(allowed: bool, /) -> None: ...
def take_counters() -> tuple[float, ...]:
    """What this thread has counted since it last asked, in the order of `take_counters` in bindings/module.cpp."""

def helpers_seconds() -> tuple[float, float]:
    """The CPU time and wall time that other threads have given to this one's loops since `take_counters`."""

class Crew:
    """Counts a loader's threads and its waiting tasks, and lets idle threads help with the loops of the others."""

    def add_tasks(self, tasks: int, width: int, limit: int, spare: int, /) -> int:
        """Returns how many new threads to start. `width` is how many threads these tasks can keep busy."""

    def take_task(self, idle_seconds: float, /) -> bool:
        """Helps until there is a task. False tells the thread to end."""

    def share_loops(self, shares: bool, /) -> None:
        """Whether the calling thread's loops are open to this crew from now on."""

    def stop(self) -> None:
        """Shared loops then raise `Cancelled`."""

# Keyed randomness. An array of one value stands for all rows.
def fold(keys: _Array, values: _Array, /) -> _Array: ...
def uniform(keys: _Array, count: int, /) -> _Array: ...
def permute(keys: _Array, positions: _Array, length: int, /) -> _Array: ...
def first_of_permutations(keys: _Array, counts: _Array, lengths: _Array, /) -> _Array:
    """Returns, end to end, `counts[i]` different numbers below `lengths[i]` for each key."""

def blend_packs(lengths: _Array, offsets: _Array, capacity: int, key: int, /) -> tuple[_Array, _Array]:
    """Takes the sequences pack by pack. Returns their indices in the new packs, and where each of those starts."""

def count_packs(kinds: _Array, lengths: _Array, capacity: int, /) -> int:
    """Sequence `i` has the length `lengths[kinds[i]]`, and `lengths` rises."""

def lay_out_packs(kinds: _Array, lengths: _Array, capacity: int, members: _Array, scratch: _Array, /) -> _Array:
    """Writes the positions of each pack's sequences to `members`, and returns where each pack starts."""

def number_tokens(lengths: _Array, offsets: _Array, positions: _Array, segments: _Array, /) -> None:
    """Writes the `position_ids` and the `segment_ids` of packs."""

# Storage.
class FileSet:
    def __init__(self, paths: _Blobs, sizes: list[int], modified_ns: list[int], mapped: bool, /) -> None: ...
    def read(self, starts: _Array, first_bytes: _Array, files: _Array, offsets: _Array, into: _Blobs, /) -> None:
        """The first two are as in `FilesAtHand`."""

def deal_groups(offsets: _Array, classes: _Array, counts: _Array, class_count: int, part_sizes: _Array, /) -> _Array:
    """The part of each group. Its cells, from its offset on, say how many samples it has of which classes."""

def take_polygons(json: bytes, /) -> tuple[bytes, _Array, _Array]:
    """COCO's JSON without its plain polygons, the words of their records, and the bytes of each record."""

def zip_directory(tail: _Array, tail_start: int, /) -> tuple[int, int, int, int]:
    """Returns the directory's start, size and count of members, and the number of bytes before the archive."""

def zip_members(entries: _Array, start: int, count: int, prefix: int, /) -> tuple[_Array, list[tuple[bytes, bool]]]:
    """Returns the flat table of members, and each one's name with whether that is marked as UTF-8."""

def require_readable_members(table: _Array, /) -> None: ...
def unzip(framed: _Blobs, table: _Array, into: _Blobs, /) -> None: ...
def npz_members(files: _Blobs, key: str | None, /) -> _Array: ...
def file_sizes(paths: _Blobs, /) -> _Array: ...
def file_stamps(paths: _Blobs, /) -> _Array:
    """Returns three numbers a file: its size, and its times of modification and of change. Zeros if it is missing."""

def write_ranges(descriptor: int, offsets: _Array, blobs: _Blobs, /) -> None: ...
def copy_blobs(blobs: _Blobs, into: _Blobs, /) -> None: ...
def join_blobs(heads: _Blobs, tails: _Blobs, /) -> tuple[_Array, _Array]:
    """Puts each tail after its head. Returns the rows end to end, and their lengths."""

def checksums(blobs: _Blobs, /) -> _Array:
    """Returns each row's masked CRC-32C."""

def read_files(paths: _Blobs, into: _Blobs, /) -> None: ...
def gather(blobs: _Blobs, into: _Array, /) -> None: ...
def gather_rows(array: _Array, rows: _Array, into: _Array, /) -> None: ...
def running_total(lengths: _Array, /) -> _Array:
    """Returns 0, then each partial sum."""

def locate_records(offsets: _Array, first_records: _Array, ids: _Array, /) -> tuple[_Array, _Array, _Array]:
    """Returns each record's file, offset in it, and length."""

def to_bytes_objects(blobs: _Blobs, /) -> list[bytes]: ...

# Records.
def masked_crc32c(data: bytes, /) -> int: ...
def scan_records(path: bytes, offset: int, pause: int, size: int, digest: int, /) -> tuple[_Array, int, str]:
    """Returns the records' ends, the updated digest, and what is wrong with the next record, if anything."""

def scan_buffer(buffer: _Array, digest: int, /) -> tuple[_Array, int, str]: ...
def unframe(frames: _Blobs, verify_payloads: bool, /) -> tuple[_Array, _Array]:
    """Returns the payloads' starts and lengths."""

def parse_examples(
    records: _Blobs, columns: list[tuple[bytes, bytes, int, _Array | None]], /
) -> tuple[list[tuple[int, _Array, _Array, _Array, _Array]], _Array]:
    """Takes each column's context key, feature-list key, kind, and destination if its size is fixed.

    Returns each column's rows filled, counts, value bytes, steps and step counts; and the rows that hold other keys.
    """

def read_examples(
    files: tuple[FileSet, _Array, _Array],
    offsets: _Array,
    first_records: _Array,
    ids: _Array,
    verifies: bool,
    allows_other_keys: bool,
    wanted: list[tuple[bytes, bytes, int, _Array, Any]],
    /,
) -> bool:
    """Fills the wanted columns, bytes by way of their `Pixels`. False if any record is not just as expected."""

def read_tokens(
    files: tuple[FileSet, _Array, _Array],
    numbers: _Array,
    offsets: _Array,
    window: int,
    width: int,
    is_signed: bool,
    columns: list[tuple[_Array, int]],
    /,
) -> bool:
    """Widens each window to int64, from its first or second token on. False if a read fails."""

def survey_examples(records: _Blobs, /) -> tuple[int, list[tuple[bytes, bool, int, int, int, int]]]:
    """Returns how many records parsed, and each feature's key, is-list, kind, records, fewest and most."""

def tensor_headers(tensors: _Blobs, /) -> _Array:
    """Returns 20 numbers a tensor: dtype code, content start, content bytes, rank, and 16 sizes."""

def repeated_numbers(message: bytes, field: int, wire_type: int, /) -> _Array: ...
def repeated_bytes(message: bytes, field: int, /) -> list[bytes]: ...

# Images.
def image_headers(files: _Blobs, upright: bool, /) -> _Array:
    """Returns four numbers an image: format (0 if not JPEG or PNG), orientation, height and width."""

def check_jpegs(files: _Blobs, /) -> _Array:
    """Returns a positive identity for each sound JPEG, -1 for each damaged one, and 0 for other files."""

def remember_sound_jpegs(identities: _Array, /) -> None: ...
def tiled_jpeg(file: bytes, *, tile_width: int, fewest_columns: int, most_bytes: int) -> bytes | None:
    """Returns the file itself if it is tiled already, and None if it cannot be. Raises ValueError if it is damaged."""

def render_images(pixels: Any, into: _Blobs, /) -> None:
    """Takes a `Pixels`."""

# The masks of instances, and mosaics.
def count_masks(records: _Blobs, sizes: _Array, /) -> _Array: ...
def move_masks(records: _Blobs, moves: _Array, kept: _Array, /) -> tuple[_Array, _Array]: ...
def draw_masks(records: _Blobs, sizes: _Array, into: _Blobs, /) -> None: ...
def runs_of_masks(masks: _Array, /) -> _Array: ...
def paste_tiles(tiles: _Blobs, places: _Array, firsts: _Array, fill: bytes, width: int, into: _Blobs, /) -> None: ...

# Sound. `libsndfile` has the addresses of that library's functions.
def audio_headers(libsndfile: tuple[int, ...], files: _Blobs, /) -> _Array:
    """Four numbers for each file: its format, which is 0 if the core leaves it to FFmpeg, rate, channels and length."""

def decode_sounds(libsndfile: tuple[int, ...], files: _Blobs, starts: _Array, mono: bool, into: _Blobs, /) -> None: ...
def uses_libflac() -> bool: ...
def allow_libflac(allowed: bool, /) -> None: ...
def yuv_to_rgb(
    planes: list[tuple[Any, int]],
    layout: tuple[int, bool, bool],
    matrix: tuple[int, ...],
    top: int,
    left: int,
    into: Any,
    /,
) -> None:
    """Converts the box of a frame that has this corner and the size of `into`. Each plane comes with its stride."""

# The GPU's renderer.
KERNEL_SOURCES: dict[str, str]
KERNEL_THREADS: dict[str, int]

def stage_recipes(
    pixels: Any, ending: Any, rows: _Array, allocate: Callable[[int], _Array], most_bytes: int, /
) -> tuple[_Array, _Array]:
    """Takes a `Pixels` and an `Ending`. Returns the block with the rows' programs, and seven facts about each."""

def stage_rendered(
    pixels: Any, ending: Any, rows: _Array, allocate: Callable[[int], _Array], /
) -> tuple[_Array, _Array]:
    """The same, with the pixels that the CPU renders in place of each recipe."""

def emulate_launch(kernel: str, slots: int, rows: int, tiles: int, threads: int, step: int, order: int, /) -> None:
    """Takes the address of the slots, and trusts it."""
