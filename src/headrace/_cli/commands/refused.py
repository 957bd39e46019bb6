"""Commands that only look leave pickled and unsupported columns out, and say so. `convert` must be told to."""

import shlex
from collections.abc import Callable

import typer

from headrace._api.dataset import Dataset, plan_of
from headrace._plan.nodes import Read
from headrace._sources.refused import RefusedColumns, refusal_text


def readable_columns(dataset: Dataset, tell: Callable[[str], None]) -> list[str] | None:
    """None if all are. Otherwise `tell` gets a note that names the others."""
    refusal, others = _refusal_and_other_columns(dataset)
    if not refusal:
        return None
    tell(f"{refusal} Only the other columns are read.")
    return others


def without_refused_columns(dataset: Dataset) -> Dataset:
    columns = readable_columns(dataset, lambda note: typer.echo(note, err=True))
    return dataset if columns is None else dataset.select_columns(columns)


def require_no_refused_columns(dataset: Dataset) -> None:
    refusal, others = _refusal_and_other_columns(dataset)
    if refusal:
        raise RefusedColumns(f"{refusal} To keep only the others, pass --columns {shlex.quote(','.join(others))}.")


def _refusal_and_other_columns(dataset: Dataset) -> tuple[str, list[str]]:
    """The text is empty if no column is refused. Raises if all are."""
    root = plan_of(dataset).root
    names = list(root.schema or ())
    sources = [node.source for node in root.walk() if isinstance(node, Read)]
    others = names
    texts = []
    for source in sources:
        if reasons := source.refused_among(names):
            texts.append(refusal_text(source, reasons))
            others = [name for name in others if name not in reasons]
    refusal = " ".join(texts)
    if refusal and not others:
        raise RefusedColumns(refusal)
    return refusal, others
