import pickle

import numpy as np
import pytest
from meta_dataset_files import tag_of, tagged_image, write_meta_dataset
from support import plain

import headrace as hr
import headrace.transforms as T


def labelled(sizes, **columns):
    """The classes are interleaved, and their labels are not their numbers."""
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)) * 10, sizes))
    return hr.from_arrays({"id": np.arange(len(labels)), "label": labels, **columns}), labels


def images(count):
    return np.random.default_rng(1).integers(0, 256, (count, 8, 8, 3), np.uint8)


def ids_of(episodes, **options):
    return [[*e["support_id"].tolist(), *e["query_id"].tolist()] for e in episodes.to_numpy(**options)]


@pytest.mark.parametrize("sizes", [{"ways": 3, "shots": 2, "queries": 4}, {"ways": 3}, {"shots": (1, 3)}, {}])
def test_rows_are_grouped_by_class_relabelled_and_never_repeat(sizes):
    dataset, labels = labelled([7, 9, 300, 12, 8, 40, 6 + 1])
    for episode in dataset.episodes(50, **sizes):
        assert episode.keys() == {"support_id", "support_label", "query_id", "query_label", "class_ids"}
        for side in ("support", "query"):
            renumbered = episode[f"{side}_label"]
            assert np.array_equal(np.unique(renumbered), np.arange(len(episode["class_ids"])))
            assert (np.diff(renumbered) >= 0).all()
            assert np.array_equal(episode["class_ids"][renumbered], labels[episode[f"{side}_id"]])
        drawn = np.r_[episode["support_id"], episode["query_id"]]
        assert len(set(drawn)) == len(drawn)
        assert len(set(episode["class_ids"])) == len(episode["class_ids"])


def test_fixed_episodes_make_meta_batches():
    dataset, _ = labelled([20] * 6, image=images(120), name=list(map(str, range(120))))
    episodes = dataset.episodes(7, ways=4, shots=2)
    assert episodes.schema["query_image"] == hr.Feature("uint8", (40, 8, 8, 3))
    batch = next(iter(episodes.batch(3).to_torch()))
    assert (batch["support_image"].shape, batch["class_ids"].shape) == ((3, 8, 8, 8, 3), (3, 4))
    assert batch["query_name"][2] == [str(id) for id in episodes[2]["query_id"]]
    assert np.array_equal(batch["query_image"][2], images(120)[episodes[2]["query_id"]])


def test_variable_episodes_are_ragged_or_padded_in_a_batch():
    episodes = labelled([30] * 9)[0].episodes(4)
    assert episodes.batch(4)[0]["support_id"].tolist() == [episode["support_id"].tolist() for episode in episodes]
    assert isinstance(episodes.batch(1)[0]["class_ids"], hr.Ragged)
    assert (episodes.batch(4, pad=-1)[0]["query_label"] >= 0).sum() == sum(len(e["query_label"]) for e in episodes)


def test_an_episode_is_a_function_of_seed_epoch_and_number():
    dataset, _ = labelled([30] * 9)
    episodes = dataset.episodes(12)
    first = ids_of(episodes, seed=1, epoch=2)
    assert ids_of(dataset.episodes().take(12), seed=1, epoch=2, threads=0) == first
    assert ids_of(dataset.shuffle().episodes(12).skip(5), seed=1, epoch=2) == first[5:]
    assert ids_of(episodes, seed=1, epoch=2, rank=1, world_size=3) == first[1::3]
    assert ids_of(pickle.loads(pickle.dumps(episodes)), seed=1, epoch=2) == first
    others = ids_of(episodes, seed=2, epoch=1), ids_of(episodes, seed=1, epoch=3)
    assert len({tuple(ids) for run in (first, *others) for ids in run}) == 36
    assert len(dataset.episodes()[10**15]["class_ids"]) >= 5


def test_evaluation_episodes_can_be_pinned():
    dataset, _ = labelled([30] * 9)
    pinned = dataset.episodes(5, seed=7, reshuffle=False)
    assert (
        ids_of(pinned, seed=1, epoch=4)
        == ids_of(pinned, seed=2)
        == ids_of(dataset.episodes(5, reshuffle=False), seed=7)
    )
    loader = dataset.episodes(5).to_numpy(epoch=0)
    assert plain(list(loader)) == plain(list(loader))


def test_descriptions_can_be_reused_with_new_examples():
    dataset, _ = labelled([30] * 9)
    episodes = list(dataset.episodes(12, episode_description_switch_frequency=2, num_unique_descriptions=3))
    described = [(tuple(e["class_ids"]), tuple(e["support_label"])) for e in episodes]
    assert described == [described[number] for number in (0, 0, 2, 2, 4, 4) * 2]
    assert (len(set(described)), len({tuple(e["query_id"]) for e in episodes})) == (3, 12)


def test_any_column_of_numbers_or_text_can_give_the_classes():
    dataset = hr.from_arrays({"word": list("cab" * 4), "label": np.arange(12)})
    episode = dataset.episodes(ways=3, shots=1, queries=2, by="word")[0]
    assert episode["query_word"] == [word for word in episode["class_ids"] for _ in range(2)]
    assert episode["query_label"].tolist() == [0, 0, 1, 1, 2, 2]
    derived = dataset.map(lambda sample: {"id": sample["label"], "label": sample["label"] % 2})
    assert set(derived.episodes(ways=2, shots=3, queries=3)[0]["support_id"][:3] % 2) in ({0}, {1})


def test_each_example_is_augmented_on_its_own_and_one_side_can_be():
    dataset, _ = labelled([10] * 2, noise=np.zeros(20), image=images(20))
    episodes = dataset.transform("noise", lambda _, rng: rng.random()).episodes(6, ways=2, shots=4, queries=4)
    assert len({value for e in episodes for side in ("support", "query") for value in e[f"{side}_noise"]}) == 96
    mixed = hr.mix([episodes, episodes], count=6).rename_columns(support_image="x")
    cropped = mixed.transform("x", T.RandomCrop(4), T.ChannelsFirst()).transform("query_image", T.Normalize())
    assert (cropped[0]["x"].shape, cropped[0]["query_image"].dtype) == ((8, 3, 4, 4), np.float32)
    both = episodes.transform(["support_image", "query_image"], lambda image: image[0])
    assert both[0]["support_image"].shape == both[0]["query_image"].shape == (8, 8, 3)


def test_finding_the_classes_and_unused_columns_decode_nothing():
    calls = []
    dataset = labelled([5] * 4, x=np.zeros(20))[0].transform("x", lambda x: calls.append(x) or x)
    dataset.cache().episodes(ways=2, shots=1, queries=3)
    assert not calls
    list(dataset.episodes(1, ways=2, shots=1, queries=3).to_numpy(("support_x", "query_label")))
    assert len(calls) == 2


def test_a_mix_draws_whole_episodes_and_says_from_where(tmp_path):
    folders = [
        write_meta_dataset(tmp_path / str(n), [6] * n, image=lambda c, i, n=n: tagged_image(c, n)) for n in (5, 7)
    ]
    sources = [hr.read_meta_dataset(folder, "train").transform("image", T.DecodeImage()) for folder in folders]
    episodes = list(hr.mix([source.episodes(2) for source in sources], [3, 1], 20))
    assert np.bincount([episode["source_id"] for episode in episodes]).tolist() == [15, 5]
    for episode in episodes:
        expected = [(episode["class_ids"][label], (5, 7)[episode["source_id"]]) for label in episode["query_label"]]
        assert list(map(tag_of, episode["query_image"])) == expected
    assert len({episode["support_image"].tobytes() for episode in episodes}) > 4


def test_a_hierarchy_is_used_when_the_ways_vary(tmp_path):
    dataset = hr.read_meta_dataset(write_meta_dataset(tmp_path, [4] * 11, superclasses=[5, 6]), "train")

    def mixes(episodes):
        return any(len(set(episode["class_ids"] < 5)) == 2 for episode in episodes.select_columns("class_ids").take(30))

    assert not mixes(dataset.episodes())
    assert not mixes(dataset.map(lambda sample: {"label": sample["label"]}).shuffle().episodes())
    assert mixes(dataset.episodes(hierarchy=False))
    assert mixes(dataset.episodes(ways=5))
    with pytest.raises(ValueError, match="'super0' has 5 classes, fewer than min_ways=6"):
        dataset.episodes(min_ways=6)
    with pytest.raises(ValueError, match="no longer those"):
        dataset.transform("label", lambda label: 10 - label).episodes()


@pytest.fixture
def damaged(tmp_path):
    def image(label, number):
        return b"broken" if (label, number) in ((1, 2), (1, 5)) else tagged_image(label, number)

    return hr.read_meta_dataset(write_meta_dataset(tmp_path, [8, 8], image=image), "train")


def test_an_error_names_the_example_and_comes_at_its_episode(damaged):
    sound = damaged.episodes(40, ways=2, shots=1, queries=1)
    first = next(n for n, e in enumerate(sound) if b"broken" in e["support_image"] + e["query_image"])
    delivered = []
    with pytest.raises(hr.RecordError, match=r"1\.tfrecords, record [25] .*column 'image'"):
        delivered.extend(damaged.transform("image", T.DecodeImage()).episodes(40, ways=2, shots=1, queries=1))
    assert len(delivered) == first


@pytest.mark.parametrize("on_error", ["replace", "mask"])
def test_a_damaged_example_gives_way_to_another_of_its_class(damaged, on_error):
    sizes = {"count": 30, "ways": 2, "shots": 2, "queries": 3}
    episodes = damaged.transform("image", T.DecodeImage()).episodes(**sizes)
    loader = episodes.to_numpy(on_error=on_error)
    mended = list(loader)
    assert plain(mended) == plain(list(episodes.to_numpy(on_error=on_error, threads=0)))
    for episode, stored in zip(mended, damaged.episodes(**sizes), strict=True):
        tags = list(map(tag_of, [*episode["support_image"], *episode["query_image"]]))
        files = stored["support_image"] + stored["query_image"]
        assert [label for label, _ in tags] == episode["class_ids"].repeat(2).tolist() + episode["class_ids"].repeat(
            3
        ).tolist()
        assert len(set(tags)) == 10
        assert all(file in (b"broken", tagged_image(*tag)) for file, tag in zip(files, tags, strict=True))
        assert episode.get("valid", b"broken" not in files) == (b"broken" not in files)
    assert len(loader.report().errors) == 2


def test_a_class_without_a_spare_example_costs_its_episode(tmp_path):
    folder = write_meta_dataset(tmp_path, [2] * 4, image=lambda c, n: b"" if (c, n) == (0, 0) else tagged_image(c, n))
    episodes = hr.read_meta_dataset(folder, "train").transform("image", T.DecodeImage()).episodes(20, 2, 1, 1)
    assert {int(label) for e in episodes.to_numpy(on_error="replace") for label in e["class_ids"]} == {1, 2, 3}


def test_a_source_that_cannot_say_which_record_failed():
    class Flawed(hr.Source):
        schema = {"label": hr.Feature("int64"), "x": hr.Feature("int64")}  # noqa: RUF012
        length, fingerprint = 8, "flawed"

        def read(self, ids, columns):
            if "x" in columns and 5 in ids:
                raise KeyError("planted")
            return {"label": ids % 2, "x": ids}

    with pytest.raises(hr.RecordError, match="Flawed, record 5: KeyError"):
        list(hr.from_source(Flawed()).episodes(4, ways=2, shots=2, queries=2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: d.episodes(ways=7), "ways=7 need more classes than the 6"),
        (lambda d: d.episodes(min_examples_in_class=10), "than the 2 that there are with min_examples_in_class=10"),
        (lambda d: d.episodes(ways=2, shots=3, queries=2), "class 10 has 4 examples.*min_examples_in_class=5"),
        (lambda d: d.episodes(shots=(1, 4)), "class 10 has 4 examples"),
        (lambda d: d.episodes(max_support_set_size=5), "each of 6 ways"),
        (lambda d: d.episodes(by="lable"), "Did you mean 'label'"),
        (lambda d: d.episodes(shots=(3, 2)), "at least 3"),
        (lambda d: d.episodes(max_ways=3), "max_ways_upper_bound"),
        (lambda d: d.episodes(min_ways=4, max_ways_upper_bound=3), "is above"),
        (lambda d: d.episodes(ignore_hierarchy_probability=2), "from 0 to 1"),
        (lambda d: d.episodes(hierarchy=True), "has no hierarchy"),
        (lambda d: d.episodes(ways=2, hierarchy=True), "decides the number of ways"),
        (lambda d: d.shuffle().take(30).episodes(), "same samples in every epoch"),
        (lambda d: d.repeat(2).episodes(), "twice in an episode"),
        (lambda d: d.transform("label", lambda x, rng: x).episodes(), "random function"),
        (lambda d: d.transform("label", lambda x: np.ones(3)).episodes(), "one number or one text"),
        (lambda d: d.take(0).episodes(), "empty"),
        (lambda d: d.batch(2).episodes(), "before batch"),
        (lambda d: d.episodes(3).cache(), "Cache before episodes"),
        (lambda d: d.episodes(4).split(0.5, 0.5), "Split first"),
        (lambda d: hr.from_iterable([{"label": 1}]).episodes(), "needs an index"),
    ],
)
def test_what_cannot_work_is_refused_before_training(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(labelled([9, 4, 30, 9, 9, 12])[0])


def test_a_state_from_other_labels_is_refused():
    def episodes(modulus):
        return hr.from_arrays({"label": np.arange(60)}).transform("label", lambda n: n % modulus).episodes(9).to_numpy()

    with pytest.raises(ValueError, match="different dataset"):
        episodes(5).load_state_dict(episodes(6).state_dict())
