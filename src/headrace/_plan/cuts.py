"""Refuses a `take` and a `skip` that are plainly meant as two parts, but share samples.

Either is harmless alone, as for a quick look or a resume. So it takes both, with one count, on the same data.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from headrace._order.repeat import Repeat
from headrace._order.selection import Skip, Take
from headrace._order.shuffle import Shuffle
from headrace._plan.cache_node import Cache
from headrace._plan.nodes import Apply, Node, Reorder


class _Arrangement(NamedTuple):
    data: Node
    """The chain before its last shuffles and repeats."""
    shuffles: list[str]
    repeats: bool


# The latest of each cut that is still in use. It keeps its data alive, so that `id` is not given out again.
_parts: "WeakValueDictionary[tuple[int, Take | Skip], Reorder]" = WeakValueDictionary()
# Two such cuts of one repeated chain always overlap, so these are remembered after their parts have gone.
_cuts_of_repeats: "WeakKeyDictionary[Node, set[Take | Skip]]" = WeakKeyDictionary()
_REPEATED = "the data is repeated before them"


def require_separate_cut(part: Node) -> None:
    """Takes the result of `take` or `skip`, and remembers it for the other of the two."""
    if not (isinstance(part, Reorder) and isinstance(cut := part.order, Take | Skip)):
        return
    if not 0 < cut.count < (part.below.length or 0):
        return
    arrangement = _arrangement(part.below)
    data = id(arrangement.data)
    counterpart = Skip(cut.count) if isinstance(cut, Take) else Take(cut.count)
    if counterpart in _cuts_of_repeats.get(part.below, ()):
        raise _error(cut.count, _REPEATED)
    other = _parts.get((data, counterpart))
    if other is not None and (cause := _cause_of_overlap(part, other)):
        earlier = _parts.get((data, cut))
        if earlier is None or _cause_of_overlap(earlier, other):
            raise _error(cut.count, cause)
        return  # The data has its two parts already, so this one is for something else.
    _parts[data, cut] = part
    if arrangement.repeats:
        _cuts_of_repeats.setdefault(part.below, set()).add(cut)


def _cause_of_overlap(part: Reorder, other: Reorder) -> str | None:
    ours, theirs = _arrangement(part.below), _arrangement(other.below)
    if ours.shuffles != theirs.shuffles:
        return "they cut different shuffles of the same data"
    if ours.repeats or theirs.repeats:
        return _REPEATED
    return None


def _arrangement(chain: Node) -> _Arrangement:
    shuffles, repeats = [], False
    while True:
        order = chain.order if isinstance(chain, Reorder) else None
        if isinstance(order, Shuffle):
            shuffles.append(str(order))
        elif isinstance(order, Repeat):
            repeats |= order.count != 1
        elif not isinstance(chain, Apply | Cache):
            return _Arrangement(chain, shuffles, repeats)
        chain = chain.inputs[0]


def _error(count: int, cause: str) -> ValueError:
    return ValueError(
        f"The parts that take() and skip() cut at sample {count:,} would share samples, as {cause}. Use "
        f"train, validation = dataset.split(0.9, 0.1), and then shuffle or repeat the training part. If sharing is "
        f"meant, pass allow_overlap=True to skip()."
    )
