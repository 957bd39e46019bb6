"""Finds the cells that name a total, such as `Subtotal`, `cats Total` and `Total cats`. Records have them too."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace._core.memory import Array
from headrace._sources.csv import summary_words

Summary = Literal["sum", "mean", "count", "maximum", "minimum", "deviation", "variance"]

_WORDS_OF: dict[Summary, tuple[str, ...]] = {
    "sum": summary_words.OF_SUMS,
    "mean": summary_words.OF_MEANS,
    "count": summary_words.OF_COUNTS,
    "maximum": summary_words.OF_MAXIMA,
    "minimum": summary_words.OF_MINIMA,
    "deviation": summary_words.OF_DEVIATIONS,
    "variance": summary_words.OF_VARIANCES,
}
_WORDS = tuple(chain(*_WORDS_OF.values()))
_LONGEST_LABEL_BYTES = 200
_NINE = ord("9")


def _at_an_end(words: Iterable[str]) -> str:
    """A pattern for one of the words at the start or the end of a cell, with the space that sets it apart."""
    word = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return rf"(?i)^\s*({word})([\s:]+(-\s+)?|$)|(\s+-)?\s+({word})[\s:]*$"


def _slots(fours: Array) -> Array:
    """A hash of 16 bits for each four bytes, which is the same for both cases of an ASCII letter."""
    return ((fours | np.uint32(0x20202020)) * np.uint32(0x9E3779B1)) >> 16


def _table_of(fours: Iterable[bytes]) -> Array:
    table = np.zeros(2**16, np.bool_)
    table[_slots(np.frombuffer(b"".join(fours), np.uint32))] = True
    return table


_SPELLINGS = [spelling.encode() for word in _WORDS for spelling in (word, word.capitalize(), word.upper())]
_HEADS = (b"", b" ", b"  ", b"   ", b"    ")
_TAILS = (b"", b" ", b"  ", b":", b": ", b" :")
_STARTS = _table_of((head + word + tail)[:4] for word in _SPELLINGS for head in _HEADS for tail in (b" ", b":"))
_ENDS = _table_of((b" " + word + tail)[-4:] for word in _SPELLINGS for tail in _TAILS)


class Labels(NamedTuple):
    """The cells of one column that have such a word."""

    rows: Array
    is_typical: Array
    """Whether it has a word that only tables use, or names a group of its column, as `cats Total` does with `cats`."""
    has_word_of_tables: Array
    summaries: dict[Summary, Array]
    """Whether its word stands for that."""

    def where(self, chosen: Array | slice) -> "Labels":
        summaries = {summary: is_meant[chosen] for summary, is_meant in self.summaries.items()}
        return Labels(self.rows[chosen], self.is_typical[chosen], self.has_word_of_tables[chosen], summaries)


def labels_in(cells: Any) -> Labels | None:
    """None if there are none."""
    if not len(cells):
        return None
    may_be_label = np.concatenate([_may_be_labels(chunk) for chunk in cells.chunks if len(chunk)])
    if not may_be_label.any():
        return None
    encoded = cells.filter(may_be_label).combine_chunks().dictionary_encode()
    is_label = _have(encoded.dictionary, _WORDS)
    if not is_label.any():
        return None

    texts = encoded.dictionary.filter(is_label)
    indices = encoded.indices.to_numpy()
    is_kept = is_label[indices]
    rows = np.flatnonzero(may_be_label)[is_kept]
    text_of_row = (np.cumsum(is_label) - 1)[indices[is_kept]]

    summaries, names_group = _summaries_of(texts, cells)
    has_word_of_tables = _have(texts, summary_words.OF_TABLES)
    # `Max`, `Min` and `Var` are common names, which must not split the groups between other subtotals.
    is_name = ~(names_group | summaries["sum"] | summaries["mean"] | summaries["count"])
    is_name |= ~summaries["sum"] & _are_classes(texts, rows, text_of_row)
    labels = Labels(
        rows,
        (has_word_of_tables | names_group)[text_of_row],
        has_word_of_tables[text_of_row],
        {summary: is_meant[text_of_row] for summary, is_meant in summaries.items()},
    )
    return None if is_name.all() else labels.where(~is_name[text_of_row])


def _summaries_of(texts: Any, cells: Any) -> tuple[dict[Summary, Array], Array]:
    """Which texts may stand for each summary, and which of them name a group of the column."""
    has_word = {summary: _have(texts, words) for summary, words in _WORDS_OF.items()}
    of_group = {
        summary: has_word[summary] & _name_groups(texts, words, cells) if has_word[summary].any() else has_word[summary]
        for summary, words in _WORDS_OF.items()
    }
    names_group = np.any(list(of_group.values()), axis=0)
    # `Max Total` has two words. It is a sum if there is a group `Max`.
    summaries = {summary: np.where(names_group, of_group[summary], has_word[summary]) for summary in _WORDS_OF}
    return summaries, names_group


def _are_classes(texts: Any, rows: Array, text_of_row: Array) -> Array:
    """`Pro Max` is no maximum of `Pro` if it stands in two rows running, or if there is a `Pro Max Total`."""
    is_repeat = (np.diff(rows) == 1) & (np.diff(text_of_row) == 0)
    sums = texts.filter(_have(texts, summary_words.OF_SUMS))
    is_class = pc.is_in(texts, _without(summary_words.OF_SUMS, sums)).to_numpy(zero_copy_only=False)
    is_class[text_of_row[1:][is_repeat]] = True
    return is_class


def _may_be_labels(cells: Any) -> Array:
    """Goes by the four bytes at each end of a cell, at a small part of a pattern's cost."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int64)[cells.offset :][: len(cells) + 1]
    text = np.frombuffer(data or b"", np.uint8)
    if text[bounds[0] : bounds[-1]].max(initial=0) <= _NINE:  # There are no letters.
        return np.zeros(len(cells), np.bool_)
    if len(text) < 4:
        return np.ones(len(cells), np.bool_)
    fours = np.ndarray(len(text) - 3, np.uint32, text, strides=(1,))
    firsts = fours[np.minimum(bounds[:-1], len(fours) - 1)]
    lasts = fours[np.maximum(bounds[1:] - 4, 0)]
    lengths = np.diff(bounds)
    # A bare `sum` has only three bytes, so its neighbour's is cleared. The hash takes that for a space.
    is_short = lengths == 3
    lasts[is_short] &= np.uint32(0xFFFFFF00)
    may_have_word = _STARTS.take(_slots(firsts)) | _ENDS.take(_slots(lasts))
    may_have_word |= bounds[1:] < 4  # No four bytes end where these cells do.
    return may_have_word & (lengths <= _LONGEST_LABEL_BYTES)


def _have(texts: Any, words: Iterable[str]) -> Array:
    return pc.match_substring_regex(texts, _at_an_end(words)).to_numpy(zero_copy_only=False)


def _without(words: Iterable[str], texts: Any) -> Any:
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, _at_an_end(words), "", max_replacements=1))


def _name_groups(texts: Any, words: Iterable[str], cells: Any) -> Array:
    names = _without(words, texts)
    wanted = names.filter(pc.not_equal(names, ""))
    groups = pc.unique(cells.filter(pc.is_in(cells, wanted))) if len(wanted) else pa.array([], names.type)
    # `Grand Average` names all groups.
    return pc.or_(pc.is_in(names, groups), pc.equal(names, "Grand")).to_numpy(zero_copy_only=False)
