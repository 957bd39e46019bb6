"""The `headrace` command."""

import os
import select
import signal
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from headrace import __version__
from headrace._cli.wording import plural
from headrace._core.failures import TRACEBACK_VARIABLE, is_expected, one_line, wants_traceback

if TYPE_CHECKING:
    from headrace._api.formats.found import Found


def _examples(*lines: str) -> str:
    # Help joins the lines of a paragraph, so each is one.
    return "\n\n".join([f"{plural('Example', len(lines))}:", *lines])


app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=_examples("headrace demo", "headrace inspect photos/train", "headrace bench 'train-*.tfrecord'"),
)

Paths = Annotated[list[str], typer.Argument(metavar="PATH", help="Files, a folder, a glob or a range; local or URLs.")]
Split = Annotated[str | None, typer.Option(metavar="NAME", help="For data that has splits: one of them, or all.")]
NoMetadata = Annotated[bool, typer.Option("--no-metadata", help="Ignore a metadata.csv or the like beside images.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Leave this out of a folder of images.")]
StorageOptions = Annotated[
    list[str] | None,
    typer.Option("--storage-option", "-o", metavar="NAME=VALUE", help="For URLs, as in -o skip_signature=true."),
]
ReaderOptions = Annotated[
    list[str] | None,
    typer.Option("--reader-option", "-r", metavar="NAME=VALUE", help="For the format's reader, as in -r label=kind."),
]


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"headrace {__version__}")
        raise typer.Exit


@app.callback()
def _headrace(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    traceback: Annotated[
        bool, typer.Option("--traceback", help=f"Show where a failure arose, as {TRACEBACK_VARIABLE}=1 does.")
    ] = False,
) -> None:
    """Headrace feeds training loops from the files you already have."""
    if traceback:
        os.environ[TRACEBACK_VARIABLE] = "1"


@app.command(epilog=_examples("headrace demo --seconds 10"))
def demo(seconds: Annotated[float, typer.Option(min=0, help="How long to measure for, in all.")] = 4) -> None:
    """Make two small TFRecord files, stream them through the native path, and print the rates."""
    from headrace._cli.commands.demo import run_demo

    run_demo(seconds, typer.echo)


def _found(
    paths: list[str],
    storage_options: list[str] | None,
    no_metadata: bool = False,
    exclude: list[str] | None = None,
    for_reader: list[str] | None = None,
) -> "Found":
    from headrace._api.formats.detection import detect
    from headrace._cli.reader_options import reader_options

    pairs = [option.partition("=") for option in storage_options or ()]
    if not all(sign for _, sign, _ in pairs):
        raise ValueError("A storage option is given as NAME=VALUE.")
    found = detect(paths, {name: value for name, _, value in pairs})
    if for_reader:
        found = found.with_reader_options(reader_options(for_reader, found.format))
    if exclude:
        found = found.excluding(exclude)
    return found.without_metadata() if no_metadata else found


@app.command(
    epilog=_examples("headrace inspect 'train-*.tfrecord'", "headrace inspect photos/train --preview sheet.png")
)
def inspect(
    paths: Paths,
    split: Split = None,
    preview: Annotated[Path | None, typer.Option(metavar="OUT.PNG", help="Draw some of the images.")] = None,
    no_metadata: NoMetadata = False,
    exclude: Exclude = None,
    for_reader: ReaderOptions = None,
    storage_options: StorageOptions = None,
) -> None:
    """Show the format, size, columns and classes of some data, and the Python that reads it."""
    from headrace._cli.commands.inspection import inspect_data

    inspect_data(_found(paths, storage_options, no_metadata, exclude, for_reader), split, preview)


@app.command(
    epilog=_examples(
        "headrace bench photos/train --plot rates.png",
        "headrace bench 'train-*.tfrecord' --peers tf.data --batch-size 256 --json",
    )
)
def bench(
    paths: Paths,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="OUT.PNG", help="Draw the rates. Needs matplotlib.")] = None,
    peers: Annotated[
        str | None, typer.Option(metavar="A,B", help="Of tf.data, DataLoader, WebDataset and datasets; or none.")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="Samples in a batch.")] = 64,
    image_size: Annotated[int, typer.Option(min=4, metavar="N", help="The side of a crop.")] = 224,
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="Turns for each loader.")] = 5,
    seconds: Annotated[float, typer.Option(min=0, metavar="S", help="The length of a turn.")] = 1,
    timeout: Annotated[float, typer.Option(min=1, metavar="S", help="Give up on a loader silent for so long.")] = 120,
    max_size: Annotated[str, typer.Option(metavar="SIZE", help="Use about this much of the data.")] = "2GB",
    split: Split = None,
    columns: Annotated[str | None, typer.Option(metavar="A,B", help="Load these columns.")] = None,
    exclude: Exclude = None,
    storage_options: StorageOptions = None,
) -> None:
    """Race Headrace against the other loaders that are installed, on your data and on the same work."""
    from headrace._cli.bench.survey import Wishes
    from headrace._cli.bench.turns import Timing
    from headrace._cli.commands import bench as command
    from headrace._storage.bounded import parse_size
    from headrace._storage.urls import is_url

    names = columns.split(",") if columns else None
    wishes = Wishes(split, names, batch_size, image_size, parse_size(max_size, "--max-size"))
    timing = Timing(rounds, seconds, timeout)
    chosen = peers.split(",") if peers else None
    find = partial(_found, paths, storage_options, exclude=exclude)
    command.bench(find, wishes, timing, chosen, as_json, plot, is_remote=any(map(is_url, paths)))


@app.command(epilog=_examples("headrace index s3://bucket/train"))
def index(paths: Paths, storage_options: StorageOptions = None) -> None:
    """Write headrace.index beside TFRecord, tar or JSON Lines shards, so that reading starts without a scan."""
    from headrace._cli.commands.index import write_indexes

    for line in write_indexes(_found(paths, storage_options)):
        typer.echo(line)


@app.command(
    epilog=_examples(
        "headrace convert photos/train shards/train --tile-jpeg",
        "headrace convert photos/train shards/train --max-side 512 --shuffle",
    )
)
def convert(
    sources: Annotated[
        list[str], typer.Argument(metavar="SRC", help="Any data that `inspect` knows, except token files.")
    ],
    destination: Annotated[str, typer.Argument(metavar="DST", help="A local folder.")],
    max_side: Annotated[
        int | None, typer.Option(min=1, help="Shrink larger images. By default all keep their bytes.")
    ] = None,
    keep_positions: Annotated[
        bool, typer.Option("--keep-positions", help="Let --max-side leave boxes and points in pixels unscaled.")
    ] = False,
    tile_jpeg: Annotated[
        bool, typer.Option("--tile-jpeg", help="Rewrite JPEGs, losslessly, so that crops decode faster.")
    ] = False,
    check_jpeg: Annotated[
        bool, typer.Option("--check-jpeg", help="Note which JPEGs are sound, so that a first epoch need not check.")
    ] = False,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Store in random order, for shuffle(window=).")] = False,
    shard_size: Annotated[str, typer.Option(metavar="SIZE", help="A new shard is begun past this.")] = "128MB",
    split: Split = None,
    columns: Annotated[str | None, typer.Option(metavar="A,B", help="Keep only these columns.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier conversion.")] = False,
    no_metadata: NoMetadata = False,
    exclude: Exclude = None,
    for_reader: ReaderOptions = None,
    storage_options: StorageOptions = None,
) -> None:
    """Write data as standard TFRecord shards, with a sidecar of its columns, classes and offsets."""
    from headrace._api.dataset import plan_of
    from headrace._api.written_roles import roles_to_write
    from headrace._cli.commands.coordinates import require_no_pixel_positions, roles_after_shrinking
    from headrace._cli.commands.images import Shrink, image_columns
    from headrace._cli.commands.refused import require_no_refused_columns
    from headrace._cli.commands.sound_jpegs import note_sound_jpegs
    from headrace._cli.commands.tiling import Tile
    from headrace._storage.bounded import parse_size
    from headrace._storage.paths import absolute
    from headrace._writing.shards import write_shards

    shard_bytes = parse_size(shard_size, "--shard-size")
    found = _found(sources, storage_options, no_metadata, exclude, for_reader)
    dataset = found.dataset(split)
    if columns:
        dataset = dataset.select_columns(columns.split(","))
    require_no_refused_columns(dataset)
    tiling = Tile()
    given = {"--max-side": max_side, "--tile-jpeg": tile_jpeg, "--check-jpeg": check_jpeg}
    option = next((name for name, value in given.items() if value), None)
    images = image_columns(dataset, found.format) if option else []
    if option and not images:
        raise ValueError(f"{option} was given, but no column holds encoded images.")
    if max_side and not keep_positions:
        require_no_pixel_positions(dataset, images)
    ops: list[Shrink | Tile] = []
    if max_side:
        ops.append(Shrink(max_side))
    if tile_jpeg:
        ops.append(tiling)
    if ops:
        dataset = dataset.transform(images, *ops)
    if shuffle:
        dataset = dataset.shuffle()
    plan = plan_of(dataset)
    roles = roles_to_write(plan.chain)
    if roles and max_side:
        roles = roles_after_shrinking(roles)
    count = write_shards(plan, destination, shard_bytes, overwrite, roles)
    typer.echo(f"Wrote {count:,} samples to {destination}, with the columns {', '.join(dataset.schema)}.")
    if tile_jpeg:
        typer.echo(tiling.summary())
    if check_jpeg:
        typer.echo(note_sound_jpegs(Path(absolute(destination)), images))


@app.command(epilog=_examples("headrace verify 'shards/train-*.tfrecord'"))
def verify(
    paths: Paths, exclude: Exclude = None, for_reader: ReaderOptions = None, storage_options: StorageOptions = None
) -> None:
    """Read every record, decode every image, and list the damaged ones. Exits with 1 if there are any."""
    from headrace._cli.commands.verify import Verification

    found = _found(paths, storage_options, no_metadata=True, exclude=exclude, for_reader=for_reader)
    verification = Verification(found)
    faults = 0
    for line in verification.damage():
        typer.echo(line)
        faults += 1
    damaged = f"{faults:,}" if faults else "none"
    typer.echo(f"Read {verification.records:,} records: {damaged} damaged.")
    raise typer.Exit(int(faults > 0))


@app.command(
    "check-gpu", epilog=_examples("headrace check-gpu photos/val", "headrace check-gpu photos/train --count 5000")
)
def check_gpu(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Photos, as read_images takes them.")],
    emulate: Annotated[bool, typer.Option("--emulate", help="Run the kernels on the host, with no GPU.")] = False,
    count: Annotated[int | None, typer.Option(min=1, metavar="N", help="Take this many photos, at random.")] = None,
) -> None:
    """Compare each photo's pixels between the CPU and the GPU's kernels. Exits with 1 unless they agree."""
    from headrace._cli.commands import check_gpu as command

    raise typer.Exit(0 if command.check_gpu(folder, emulate, count, typer.echo) else 1)


@app.command(epilog=_examples("HEADRACE_CACHE=/scratch/headrace headrace cache --clear"))
def cache(clear: Annotated[bool, typer.Option("--clear", help="Delete all of it.")] = False) -> None:
    """Show what the cache folder holds, or clear it. That is safe while jobs run."""
    from headrace._cli.commands import cache as command

    typer.echo(command.clear() if clear else "\n".join(command.describe()))


@app.command(epilog=_examples("headrace info"))
def info() -> None:
    """Show the versions, the kernels in use, the GPUs and the cache, for a bug report. It shows no credentials."""
    from headrace._cli.commands.info import describe

    for line in describe():
        typer.echo(line)


# What a shell reports for a tool that SIGPIPE ends. The signal itself would skip all cleaning up.
_CLOSED_PIPE = 128 + signal.SIGPIPE


class _Stopped(KeyboardInterrupt):
    """A signal unwinds the stack, so that files and processes are cleaned up."""

    def __init__(self, number: int) -> None:
        self.number = number


def _stop(number: int, frame: object) -> None:
    raise _Stopped(number)


def _run(arguments: list[str]) -> int:
    """Without Typer's own `main`, which draws usage errors in a box and exits with 1 on a broken pipe."""
    command = typer.main.get_command(app)
    try:
        with command.make_context("headrace", arguments or ["--help"]) as context:
            command.invoke(context)
    except typer.Exit as exit:
        return exit.exit_code if arguments else 2
    except SystemExit as exit:
        if isinstance(exit.__context__, BrokenPipeError):  # Rich, which draws help and tables, exits with 1 too.
            return _CLOSED_PIPE
        raise
    finally:
        sys.stdout.flush()
    return 0


def _explained(error: BaseException) -> tuple[str, int]:
    """The line to print, and the exit code."""
    if isinstance(error, _Stopped):
        line = "Interrupted." if error.number == signal.SIGINT else "Terminated."
        return line, 128 + error.number
    if usage := getattr(error, "format_message", None):
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "headrace"
        sentence = usage()
        if not sentence.endswith((".", "?")):
            sentence += "."
        return f"{sentence} See `{command} --help`.", 2
    if is_expected(error):
        return one_line(error), 1
    return f"{one_line(error)} ({TRACEBACK_VARIABLE}=1 shows where)", 1


def _is_closed(output: TextIO) -> bool:
    """A socket or the pipe to a worker may break too, and that is a failure to report."""
    poller = select.poll()
    poller.register(output, select.POLLERR | select.POLLHUP)
    return bool(poller.poll(0))


def _discard(output: TextIO) -> None:
    """Python flushes at exit, and would report a closed or full output a second time."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())


def _report(error: BaseException) -> int:
    """Returns the exit code."""
    closed = list(filter(_is_closed, (sys.stdout, sys.stderr)))
    for output in closed:
        _discard(output)
    if closed and isinstance(error, BrokenPipeError):
        return _CLOSED_PIPE
    if wants_traceback():
        raise error
    line, code = _explained(error)
    _discard(sys.stdout)
    print(f"headrace: {line}", file=sys.stderr)
    return code


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _stop)
    try:
        code = _run(sys.argv[1:])
    except (Exception, _Stopped) as error:
        code = _report(error)
    sys.exit(code)
