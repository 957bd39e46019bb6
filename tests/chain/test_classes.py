"""Joined datasets give one class one label."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import write_files

import headrace as hr

JOINS = [hr.concat, partial(hr.mix, count=8)]


def named(*classes):
    return hr.from_arrays({"label": np.arange(len(classes))}).with_classes(classes)


@pytest.mark.parametrize("join", JOINS)
def test_folders_with_other_classes_are_refused_until_they_are_numbered_alike(tmp_path, join):
    write_files(tmp_path, dict.fromkeys(["a/cat/0.png", "a/dog/0.png", "b/dog/0.png", "b/fox/0.png"], b"x"))
    a, b = (hr.read_images(tmp_path / name) for name in "ab")
    for inputs in ([a, b], [each.map(dict).rename_columns(label="y") for each in (a, b)]):
        with pytest.raises(ValueError, match=r"different classes.*with_classes"):
            join(inputs)
    joined = join([each.shuffle().with_classes(sorted({*a.classes, *b.classes})) for each in (a, b)]).cache()
    assert joined.classes == ["cat", "dog", "fox"]
    assert all(joined.classes[sample["label"]] == Path(sample["path"]).parent.name for sample in joined)


@pytest.mark.parametrize("join", JOINS)
def test_labels_that_cannot_be_confused_are_joined(join):
    a, b = named("cat", "dog"), named("dog", "fox")
    assert join([a, named("cat", "dog", "fox")]).classes == ["cat", "dog", "fox"]
    offset = join([a, b.transform("label", lambda label: label + 2)])
    assert ({int(sample["label"]) for sample in offset}, offset.classes) == ({0, 1, 2, 3}, None)
    kept = join([a.with_classes(None), b.with_classes(None)])
    assert ({int(sample["label"]) for sample in kept}, kept.classes) == ({0, 1}, None)


def test_a_source_id_tells_classes_apart_but_cannot_join_them():
    assert hr.mix([named("cat", "dog"), named("ant", "bee")], source_id=True).classes is None
    with pytest.raises(ValueError, match="'dog' is both label 1 and label 0"):
        hr.mix([named("cat", "dog"), named("dog", "fox")], source_id=True)


def test_several_labels_and_missing_ones_are_numbered_too():
    tagged = hr.from_arrays({"label": hr.Ragged(np.array([0, 1, -1]), np.array([0, 2, 2, 3]))})
    renumbered = tagged.with_classes(["b", "a"]).rename_columns(label="y").with_classes(["a", "c", "b"])
    assert [row.tolist() for row in renumbered.batch(3)[0]["y"]] == [[2, 0], [], [-1]]
    with pytest.raises(hr.RecordError, match=r"record 1.*label 7"):
        hr.from_arrays({"label": [0, 7]}).with_classes(["a"]).with_classes(["b", "a"]).batch(2)[0]


@pytest.mark.parametrize(
    ("classes", "message"), [(["b"], "lacks 'a'"), (["b", "a", "b"], "'b' twice"), ({"a", "b"}, "in the order")]
)
def test_bad_lists_of_classes(classes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        named("a", "b").with_classes(classes)
