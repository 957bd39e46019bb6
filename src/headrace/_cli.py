"""The `headrace` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from headrace import __version__

if TYPE_CHECKING:
    from headrace._commands.detection import Found

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Paths = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Files, a folder, a glob or a range; local or URLs.")
]
StorageOptions = Annotated[
    list[str] | None,
    typer.Option("--storage-option", "-o", metavar="NAME=VALUE", help="For URLs, as in -o skip_signature=true."),
]


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"headrace {__version__}")
        raise typer.Exit


@app.callback()
def _headrace(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Headrace feeds training loops from the files you already have."""


@app.command()
def demo(seconds: Annotated[float, typer.Option(min=0, help="How long to measure for, in all.")] = 4) -> None:
    """Make two small TFRecord files, stream them through the native path, and print the rates."""
    from headrace._commands.demo import run_demo

    run_demo(seconds, typer.echo)


def _found(paths: list[str], storage_options: list[str] | None) -> "Found":
    from headrace._commands.detection import detect

    pairs = [option.partition("=") for option in storage_options or ()]
    if not all(sign for _, sign, _ in pairs):
        raise ValueError("A storage option is given as NAME=VALUE.")
    return detect(paths, {name: value for name, _, value in pairs})


@app.command(epilog="Example: headrace index s3://bucket/train")
def index(paths: Paths, storage_options: StorageOptions = None) -> None:
    """Write headrace.index beside TFRecord, tar or JSON Lines shards, so that reading starts without a scan."""
    from headrace._commands.index import write_indexes

    for line in write_indexes(_found(paths, storage_options)):
        typer.echo(line)


@app.command(epilog="Example: headrace convert photos/train shards/train --max-side 512 --shuffle")
def convert(
    sources: Annotated[
        list[str], typer.Argument(metavar="SRC...", help="Images, TFRecord, TFDS, tar, Parquet, JSON Lines or .beton.")
    ],
    destination: Annotated[str, typer.Argument(metavar="DST", help="A local folder.")],
    max_side: Annotated[
        int | None, typer.Option(min=1, help="Shrink larger images. By default all keep their bytes.")
    ] = None,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Store in random order, for shuffle(window=).")] = False,
    shard_size: Annotated[str, typer.Option(metavar="SIZE", help="A new shard is begun past this.")] = "128MB",
    split: Annotated[str | None, typer.Option(help="For a TFDS folder.")] = None,
    columns: Annotated[str | None, typer.Option(metavar="A,B", help="Keep only these columns.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier conversion.")] = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write data as standard TFRecord shards, with a sidecar of its columns, classes and offsets."""
    from headrace._commands.images import Shrink, image_columns
    from headrace._storage.bounded import parse_size

    shard_bytes, found = parse_size(shard_size, "--shard-size"), _found(sources, storage_options)
    dataset = found.dataset(split)
    dataset = dataset.select_columns(columns.split(",")) if columns else dataset
    if max_side:
        if not (images := image_columns(dataset, found.format)):
            raise ValueError("--max-side was given, but no column holds encoded images.")
        dataset = dataset.transform(images, Shrink(max_side))
    count = (dataset.shuffle() if shuffle else dataset).write_tfrecord(
        destination, shard_bytes=shard_bytes, overwrite=overwrite
    )
    typer.echo(f"Wrote {count:,} samples to {destination}, with the columns {', '.join(dataset.schema)}.")


@app.command(epilog="Example: headrace verify 'shards/train-*.tfrecord'")
def verify(paths: Paths, storage_options: StorageOptions = None) -> None:
    """Read every record, decode every image, and list the damaged ones. Exits with 1 if there are any."""
    from headrace._commands.verify import Verification

    verification, faults = Verification(_found(paths, storage_options)), 0
    for line in verification.damage():
        typer.echo(line)
        faults += 1
    typer.echo(f"Read {verification.records:,} records: {f'{faults:,}' if faults else 'none'} damaged.")
    raise typer.Exit(int(faults > 0))


@app.command(epilog="Example: HEADRACE_CACHE=/scratch/headrace headrace cache --clear")
def cache(clear: Annotated[bool, typer.Option("--clear", help="Delete all of it.")] = False) -> None:
    """Show what the cache folder holds, or clear it. That is safe while jobs run."""
    from headrace._commands import cache as command

    typer.echo(command.clear() if clear else "\n".join(command.describe()))


def main() -> None:
    try:
        app(prog_name="headrace")
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise SystemExit(f"headrace: {error}") from None
