"""Divides a dataset so that its parts share nothing, or refuses."""

import numpy as np

from headrace._core.memory import Array
from headrace._order.repeat import Repeat
from headrace._order.selection import Skip, Take
from headrace._order.shuffle import Shuffle
from headrace._order.split import SplitPart
from headrace._order.survivors import Survivors
from headrace._plan.cache_node import Cache
from headrace._plan.combining import Concat, Zip
from headrace._plan.copies import repeats_records, shares_records
from headrace._plan.episodes import Episodes
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.partners import WithPartners
from headrace._plan.streamed import stream_of
from headrace._plan.unindexed import UnindexedStream

_IF_MEANT = "If that is meant, pass allow_overlap=True."


def random_parts(chain: Node, sizes: tuple[int, ...], seed: int) -> list[Node]:
    return [Reorder(chain, SplitPart(sizes, part, seed)) for part in range(len(sizes))]


def separate_parts(chain: Node, sizes: tuple[int, ...], seed: int) -> list[Node]:
    _require_stable_order(chain, "split")
    if repeats_records(chain):
        raise _copies_error("split")
    if gap := overlapping_neighbours(chain):
        return _stretches(chain, sizes, gap)
    return random_parts(chain, sizes, seed)


def require_separable_samples(chain: Node, method: str) -> None:
    """For parts that may take any samples, wherever those lie."""
    _require_stable_order(chain, method)
    if repeats_records(chain):
        raise _copies_error(method)
    if overlapping_neighbours(chain):
        raise ValueError(
            f"The windows of read_tokens overlap, so the parts of this {method}() would share tokens. Use split() "
            f"without by and group, which leaves a gap between its parts. {_IF_MEANT}"
        )


def _stretches(chain: Node, sizes: tuple[int, ...], gap: int) -> list[Node]:
    """Each part after the first does without its first `gap` windows, which reach back into the part before it."""
    if not all(map(_keeps_neighbours, chain.walk())):
        raise ValueError(
            f"The windows of read_tokens overlap, so split() needs them in their stored order, or its parts would "
            f"share tokens. Call it straight after read_tokens(). {_IF_MEANT}"
        )
    parts: list[Node] = []
    start = 0
    for size in sizes:
        left_out = gap if start and size else 0
        if size and size <= left_out:
            raise ValueError(
                f"A part of {size:,} overlapping windows is too small: {gap:,} of them share tokens with the part "
                f"before it. Give it a larger share."
            )
        parts.append(Reorder(Reorder(chain, Take(start + size)), Skip(start + left_out)))
        start += size
    return parts


def _keeps_neighbours(node: Node) -> bool:
    if isinstance(node, Reorder):
        return isinstance(node.order, Take | Skip | Survivors)
    return isinstance(node, Read | Apply | Cache | Concat | Zip)


def require_separate_subset(chain: Node, indices: Array) -> None:
    """Refuses a subset that shares data with the samples that it leaves out."""
    if len(indices) == 0 or _are_all(indices, chain.length) or _is_stream_of_draws(chain):
        return
    _require_stable_order(chain, "subset")
    if overlapping_neighbours(chain):
        raise _windows_error("subset")
    if shares_records(chain, indices):
        raise _copies_error("subset")


def require_separate_rest(chain: Node, count: int) -> None:
    """Refuses a `skip` that keeps some of the data that it skips. After a repeat, that is plainly meant."""
    _require_stable_order(chain, "skip")
    repeats = any(isinstance(node, Reorder) and isinstance(node.order, Repeat) for node in chain.walk())
    if count == 0 or repeats or chain.length is None or _is_stream_of_draws(chain):
        return
    # One cut between windows of the default stride makes no token a target on both sides.
    if any(node.source.repeats_targets for node in chain.walk() if isinstance(node, Read)):
        raise _windows_error("skip")
    if shares_records(chain, slice(count)):
        raise _copies_error("skip")


def _are_all(indices: Array, length: int | None) -> bool:
    return length is not None and len(indices) >= length and bool(np.bincount(indices, minlength=length).all())


def _is_stream_of_draws(chain: Node) -> bool:
    """Nobody takes stretches of episodes or of an endless mixture for parts."""
    draws = [node for node in chain.walk() if node.draws is not None]
    return bool(draws) and all(isinstance(node, Episodes) or node.length is None for node in draws)


def _require_stable_order(chain: Node, method: str) -> None:
    if culprit := _changing_part(chain, content_matters=False):
        raise ValueError(
            f"{method}() after {culprit} would keep other samples each epoch, so training and validation parts "
            f"would leak into each other. Split first and shuffle afterwards: "
            f"train, validation = dataset.split(0.9, 0.1), then train.shuffle(). To resume, use Loader.seek(). "
            f"{_IF_MEANT}"
        )


def _changing_part(chain: Node, content_matters: bool) -> object:
    """Episodes and endless mixtures are streams of draws, which nobody takes for parts."""
    for node in chain.walk():
        if isinstance(node, Reorder) and isinstance(node.order, Shuffle) and node.order.reshuffle:
            return "shuffle()"
        if isinstance(node, WithPartners):
            return "T.Mosaic"
        if node.draws is not None and node.length is not None and not isinstance(node, Episodes):
            return node
        if content_matters and isinstance(node, Apply) and (random := node.stage.random_part):
            return random
    stream = stream_of(chain)
    if isinstance(stream, UnindexedStream):
        return _changing_part(stream.upstream, content_matters=True)
    return None


def overlapping_neighbours(chain: Node) -> int:
    """How many of the records after one hold some of its data. Only windows of tokens have any."""
    sources = [node.source for node in chain.walk() if isinstance(node, Read)]
    return max((source.overlapping_neighbours for source in sources), default=0)


def _windows_error(method: str) -> ValueError:
    return ValueError(
        f"The windows of read_tokens overlap, so those that {method}() keeps share tokens with the others. For "
        f"training and validation parts, use split(), which leaves a gap between them. {_IF_MEANT}"
    )


def _copies_error(method: str) -> ValueError:
    return ValueError(
        f"{method}() of repeated data would put copies of one sample in several parts. Split first, and then repeat "
        f"or oversample the training part. {_IF_MEANT}"
    )
