"""Names from other libraries say what to write instead, signatures are real, and no error shows a private class."""

import copy
import errno
import inspect
import pickle
import pydoc
import re
import traceback

import numpy as np
import pytest

import headrace as hr
import headrace.transforms as T
from headrace._api.arguments import _OF_BACKENDS
from headrace._core.columns import MISSING
from headrace._core.errors import Origin, RowError
from headrace._core.habits import HABITS
from headrace._core.private_errors import without_private_class
from headrace._engine.options import OPTION_NAMES, Options
from headrace._ops.inputs import as_blobs
from headrace._ops.media import MediaError
from headrace._order.protocol import EpisodeLimits, EpisodeProtocol
from headrace._storage.bounded import CacheTooSmall

DELIVERIES = ("to_numpy", "to_torch", "to_jax", "to_tensorflow", "to_keras")
OPS = [getattr(T, name) for name in T.__all__ if name != "Op"]


@pytest.fixture
def dataset():
    return hr.from_arrays({"x": np.arange(6)})


def run(code, dataset):
    exec(code, {"hr": hr, "T": T, "dataset": dataset, "loader": dataset.to_numpy()})


def names_at(place):
    return [name for names in HABITS[place] for name in names.split()]


@pytest.mark.parametrize(
    ("code", "kind", "advice"),
    [
        ("dataset.prefetch(2)", AttributeError, "to_numpy(prefetch=2)"),
        ("dataset.transform = abs", AttributeError, 'dataset.transform("image", op'),
        ("loader.shuffle()", AttributeError, "Call it on the dataset"),
        ("loader.collate_fn = list", AttributeError, "collate=fn"),
        ("hr.zip(dataset, dataset)", TypeError, "hr.zip([first, second])"),
        ("hr.from_arrays(x=[1])", TypeError, 'hr.from_arrays({"x": x'),
        ("hr.from_arrays({}, name='x')", TypeError, "Did you mean 'names'?"),
        ("hr.DataLoader", AttributeError, "batch(size).to_torch()"),
        ("hr.Resize", AttributeError, "T.Resize"),
        ("hr.Dataset.from_tensor_slices", AttributeError, "hr.from_arrays"),
        ("T.ToTensor()", AttributeError, "T.Normalize(), T.ChannelsFirst()"),
        ("dataset.shuffle(buffer_size=9)", TypeError, "no buffer"),
        ("dataset.batch(2, drop_remainder=True)", TypeError, "drop_last=True"),
        ("dataset.map(abs, num_parallel_calls=2)", TypeError, "concurrent=True"),
        ("dataset.map(abs, batched=True)", TypeError, "map_batches"),
        ("dataset.to_numpy(thread=2)", TypeError, "Did you mean 'threads'?"),
        ("dataset.episodes(min_way=2)", TypeError, "Did you mean 'min_ways'?"),
        ("dataset.shard(8, 0)", ValueError, "The index comes first"),
        ("hr.read_images('photos', transform=abs)", TypeError, 'dataset.transform("image"'),
        ("hr.Loader(dataset, batch_size=2)", TypeError, "batch(size).to_torch()"),
        ("hr.Dataset([1, 2])", TypeError, "hr.from_sequence"),
        ("T.GaussianBlur(3, p=0.5)", TypeError, "T.RandomApply"),
        ("dataset.to_numpy(32)", TypeError, "dataset.batch(32)"),
        ("dataset.transform(T.Resize(4), T.Normalize())", TypeError, "transform('image', op)"),
        ("dataset.map(lambda image, label: 0)", TypeError, 'sample["image"]'),
        ("dataset.filter(lambda image, label, rng: 0)", TypeError, "needs (image, label)"),
        ("hr.read_images('.', T.Resize(4))", TypeError, 'dataset.transform("image", op)'),
        ("hr.read_tfds('mnist', 'train')", FileNotFoundError, "downloads nothing"),
        ("T.CenterCrop()", TypeError, "Its signature is T.CenterCrop(size)"),
    ],
)
def test_a_habit_says_what_to_write(dataset, code, kind, advice):
    with pytest.raises(kind, match=re.escape(advice)):
        run(code, dataset)


@pytest.mark.parametrize("method", DELIVERIES)
def test_each_of_a_dataloaders_keywords_gets_a_line(dataset, method):
    with pytest.raises(TypeError) as caught:
        getattr(dataset.batch(2), method)(num_workers=4, pin_memory=True)
    workers, pinning = str(caught.value).splitlines()
    assert re.match(rf"{method}\(\) has no argument 'num_workers'.*threads=", workers)
    assert re.match(rf"{method}\(\) has no argument 'pin_memory'.*device=", pinning)


def test_read_names_the_reader_that_lacks_a_keyword(dataset, tmp_path):
    dataset.write_tfrecord(tmp_path / "shards")
    with pytest.raises(TypeError, match=r"hr.read_tfrecord\(\) has no argument 'batch_size'. Write dataset.batch"):
        hr.read(tmp_path / "shards", batch_size=2)


def test_habits_stay_absent(dataset):
    owners = {"headrace": hr, "headrace.transforms": T, "Dataset": dataset, "Loader": dataset.to_numpy()}
    for place, owner in owners.items():
        assert [name for name in names_at(place) if hasattr(owner, name) or name in dir(owner)] == []


def test_no_name_has_two_pieces_of_advice_in_one_place():
    for place in HABITS:
        assert len(names_at(place)) == len(set(names_at(place)))


def test_all_advice_names_things_that_exist():
    owners = {"hr": hr, "T": T, "dataset": hr.Dataset, "loader": hr.Loader}
    text = "\n".join(advice for habits in HABITS.values() for advice in habits.values())
    uses = re.findall(r"\b(hr|T|dataset|loader)\.(\w+)(?=(\([^()]*)?)", text)
    assert len(uses) > 100
    for owner, name, arguments in uses:
        member = getattr(owners[owner], name)
        keywords = re.findall(r"(\w+)=", arguments)
        if keywords and name != "rename_columns":
            assert set(keywords) <= inspect.signature(member).parameters.keys()


def test_errors_from_inside_are_not_reworded(dataset, monkeypatch):
    with pytest.raises(TypeError, match=r"^size must be a whole number"):
        dataset.batch("2")
    monkeypatch.setattr(hr.Dataset, "classes", property(lambda self: self.lost))
    with pytest.raises(AttributeError, match="'lost'"):
        _ = dataset.classes


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_and_pickles_work(duplicate):
    images = hr.from_arrays({"image": np.zeros((2, 4, 4, 3), np.uint8)})
    chain = images.transform({"image": hr.Image()}, duplicate(T.CenterCrop(2))).batch(2)
    assert duplicate(chain)[0]["image"].shape == (2, 2, 2, 3)
    assert next(iter(duplicate(chain.to_numpy("image", threads=0)))).shape == (2, 2, 2, 3)
    assert duplicate(hr.read_tar) is hr.read_tar


def test_pickles_with_private_module_names_still_load():
    assert pickle.loads(b"cheadrace._ops.crops\nResize\n.") is T.Resize
    assert pickle.loads(b"cheadrace._core.schema\nFeature\n.") is hr.Feature


def test_public_names_show_their_public_module():
    assert {getattr(T, name).__module__ for name in T.__all__} == {"headrace.transforms"}
    assert {getattr(hr, name).__module__ for name in hr.__all__ if name != "transforms"} == {"headrace"}


@pytest.mark.parametrize("public", [hr.Dataset, hr.Loader, hr.Dataset.to_torch, hr.Loader.seek])
def test_help_names_no_private_module(public):
    assert "headrace._" not in pydoc.render_doc(public, renderer=pydoc.plaintext)


@pytest.mark.parametrize("method", DELIVERIES)
def test_help_shows_each_option_with_its_default(method):
    parameters = inspect.signature(getattr(hr.Dataset, method)).parameters
    assert [parameters[name].default for name in OPTION_NAMES] == [getattr(Options, name) for name in OPTION_NAMES]
    assert "seed: int = 0," in pydoc.render_doc(getattr(hr.Dataset, method))


def test_keras_passes_on_all_that_its_backends_take():
    taken = {*inspect.signature(hr.Dataset.to_torch).parameters, *inspect.signature(hr.Dataset.to_jax).parameters}
    assert taken - {"self", "columns", *OPTION_NAMES} == set(_OF_BACKENDS)


def test_episodes_shows_each_limit_with_its_default():
    parameters = inspect.signature(hr.Dataset.episodes).parameters
    for name in EpisodeLimits.__annotations__:
        assert parameters[name].default == getattr(EpisodeProtocol, name)


@pytest.mark.parametrize("op", OPS)
def test_a_wrong_call_of_an_op_names_that_op(op):
    with pytest.raises(TypeError, match=rf"^T\.{op.__name__}\(\)"):
        op(unheard_of=1)
    with pytest.raises(TypeError, match=rf"^T\.{op.__name__}\(\): too many"):
        op(*range(30))


def test_a_traceback_ends_with_a_built_in_class(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        hr.read_tfrecord(tmp_path / "*.tfrecord")
    assert type(caught.value) is FileNotFoundError
    assert "NothingFound:" not in "".join(traceback.format_exception(caught.value))


def test_a_built_in_error_keeps_the_number_and_the_text():
    private = CacheTooSmall("A shard", 1000)
    plain = without_private_class(private)
    assert (type(plain), plain.errno, str(plain)) == (OSError, errno.ENOSPC, str(private))


def test_a_damaged_record_names_no_private_class():
    with pytest.raises(MediaError) as caught:
        raise MediaError("it ends early")
    error = RowError(0, caught.value).naming([Origin("clips", 3)])
    assert str(error) == "clips, record 3: ValueError: it ends early"
    assert type(error.__cause__) is ValueError
    assert error.__cause__.__traceback__ is None


def test_a_column_that_a_sample_lacks_is_called_missing():
    with pytest.raises(RowError, match="decoding needs bytes, not missing"):
        as_blobs([b"", MISSING])


def test_reprs_name_no_private_module(dataset):
    assert repr(dataset.to_numpy().sampler) == "<the sampler of <headrace.Loader of from_arrays(x)[6 records]>>"
