"""A zip of views reads and decodes once, and gives what the views give on their own."""

import numpy as np
import pytest
from support import encoded, picture, plain

import headrace as hr
import headrace.transforms as T
from headrace import _native
from headrace._ops import shared_decoding
from headrace._plan import plan
from headrace._plan.reference import reference_samples

HEIGHT, WIDTH = 48, 64
JPEGS = [encoded(picture(HEIGHT, WIDTH, seed=seed), quality=90) for seed in range(32)]
CROP = T.RandomResizedCrop(16)
_BYTES_READ, _DECODED_BYTES = 4, 7


def photos(files=JPEGS):
    return hr.from_arrays({"image": files, "label": np.arange(len(files))})


def zipped(*views):
    return hr.zip(view.rename_columns(image=f"image{n}", label=f"label{n}") for n, view in enumerate(views))


def reads_and_decodes(dataset):
    """In bytes, and in images of the usual size."""
    batches = dataset.batch(32)
    batches.explain()
    _native.take_counters()
    batches[0]
    counters = _native.take_counters()
    return counters[_BYTES_READ], counters[_DECODED_BYTES] / (HEIGHT * WIDTH * 3)


def assert_as_reference(dataset, count=8):
    batch = next(iter(dataset.batch(count).to_numpy(seed=5)))
    for row, expected in enumerate(reference_samples(dataset._node, count, seed=5)):
        assert list(batch) == list(expected)
        for name, value in expected.items():
            np.testing.assert_array_equal(batch[name][row], value)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    (folder / "a").mkdir()
    for number, file in enumerate(JPEGS):
        (folder / "a" / f"{number:02}.jpg").write_bytes(file)
    return folder


ORDERS = {
    "shuffle": lambda data: data.shuffle(),
    "split": lambda data: data.repeat(2).split(0.5, 0.5, allow_overlap=True)[0].shuffle().shard(0, 1),
    "concat": lambda data: hr.concat([data.take(16), data.skip(16)]).resample(np.ones(32)),
    "mix": lambda data: hr.mix([data, data], count=32, source_id=False),
}


@pytest.mark.parametrize("order", ORDERS)
def test_32_samples_cost_32_reads_and_32_decodes(folder, order):
    view = ORDERS[order](hr.read_images(folder).select_columns("image", "label")).transform(
        "image", T.DecodeImage(), CROP
    )
    bytes_read, decodes = reads_and_decodes(view)
    assert bytes_read > 0
    assert reads_and_decodes(zipped(view, view, view)) == (bytes_read, decodes) == (bytes_read, 32)
    assert_as_reference(zipped(view, view, view))


def test_views_that_keep_different_columns_of_a_concat(folder):
    part = hr.read_images(folder).with_classes(["other", "a"])
    view = hr.concat([part, part]).shuffle().transform("image", T.DecodeImage(), CROP)
    views = hr.zip([view.select_columns("image").rename_columns(image="second"), view])
    assert reads_and_decodes(views)[1] == 32
    assert_as_reference(views)


def test_files_that_an_op_reads_or_a_cache_holds(folder, tmp_path):
    names = hr.from_arrays({"image": [f"{number:02}.jpg" for number in range(32)], "label": np.arange(32)})
    view = names.transform("image", T.ReadFile(folder / "a"), T.DecodeImage(), CROP)
    assert reads_and_decodes(zipped(view, view)) == (sum(map(len, JPEGS)), 32)
    view = photos().cache(tmp_path).transform("image", T.DecodeImage(), CROP)
    assert reads_and_decodes(zipped(view, view))[1] == 32
    assert_as_reference(zipped(view, view))


def darker(image, rng):
    image //= np.uint8(rng.integers(1, 4))
    return image


RECIPES = [
    [T.Resize(24), T.RandomCrop(12), T.ColorJitter(0.4, 0.4), T.Normalize(), T.ChannelsFirst()],
    [T.RandomHorizontalFlip(), T.RandomCrop(56, pad_if_needed=True), T.RandomErasing(1)],
    [T.RandomCrop(40), T.RandomRot90(), T.Resize(8), darker, T.RandomVerticalFlip()],
    [T.RandomChoice([CROP, T.CenterCrop(16)]), T.ToDtype("float16")],
    [],
]


@pytest.mark.parametrize("draft", [False, True])
def test_any_recipes_and_formats(monkeypatch, draft):
    monkeypatch.setattr(shared_decoding, "_GROUP_BYTES", 20_000)
    formats = ["JPEG", "PNG", "BMP", "JPEG"] * 2
    files = [encoded(picture(HEIGHT, WIDTH, seed=seed), format) for seed, format in enumerate(formats)]
    source = photos(files)
    recipes = [*RECIPES, [T.RandomResizedCrop(16, (0.1, 0.9))]]
    views = [source.transform("image", T.DecodeImage(draft=draft), *ops) for ops in recipes]
    assert_as_reference(zipped(*views))
    assert_as_reference(zipped(views[-1], views[-1], views[1]).shuffle())


def test_ops_after_the_recipe_leave_the_decode_shared():
    source = photos()
    views = [source.transform("image", T.DecodeImage(), *ops) for ops in RECIPES]
    assert reads_and_decodes(zipped(*views))[1] == 32


def test_masks_and_boxes():
    masks = [encoded(picture(HEIGHT, WIDTH, 1, seed) // 64, "PNG") for seed in range(8)]
    columns = {"image": JPEGS[:8], "mask": masks, "boxes": np.tile([[8.0, 8, 40, 40]], (8, 1, 1))}
    roles = {"image": hr.Image(), "mask": hr.Mask(), "boxes": hr.Boxes()}
    view = hr.from_arrays(columns).transform(roles, T.DecodeImage(), CROP, T.RandomHorizontalFlip())
    assert_as_reference(hr.zip([view, view.rename_columns({name: f"other {name}" for name in columns})]))


def test_small_crops_far_apart_are_decoded_on_their_own():
    large = _native.tiled_jpeg(encoded(picture(480, 640)), tile_width=32, fewest_columns=2, most_bytes=2**20)
    view = photos([large] * 32).transform("image", T.DecodeImage(), T.RandomCrop(8))
    assert reads_and_decodes(zipped(view, view))[1] > 60 * 100


def test_only_the_same_records_are_shared():
    source = photos()
    decoded = source.transform("image", T.DecodeImage(), CROP)
    grey = source.transform("image", T.DecodeImage("GRAY"), CROP)
    assert_as_reference(zipped(decoded.shuffle(), decoded.shuffle(), decoded, grey, decoded.subset(range(31, -1, -1))))

    class Counting:
        calls = 0

        def __len__(self):
            return 4

        def __getitem__(self, index):
            self.calls += 1
            return {"image": self.calls, "label": index}

    own = hr.from_sequence(Counting())
    sample = zipped(own, own)[0]
    assert sample["image0"] != sample["image1"]


def test_columns_share_no_memory():
    source = hr.from_arrays({"image": [np.zeros(2), np.zeros(3)], "label": np.arange(2)})
    batch = zipped(source, source).batch(2)[0]
    assert not np.shares_memory(batch["label0"], batch["label1"])
    assert not np.shares_memory(batch["image0"].values, batch["image1"].values)


@pytest.mark.parametrize("on_error", ["raise", "replace"])
@pytest.mark.filterwarnings("ignore")
def test_errors_and_states_are_those_of_separate_views(monkeypatch, on_error):
    files = [*JPEGS[:3], JPEGS[3][:900], encoded(picture(8, 8)), b"no image", *JPEGS[6:12]]
    source = photos(files)
    views = [source.transform("image", T.DecodeImage(), op) for op in (CROP, T.RandomCrop(16))]

    def outcomes(start):
        with zipped(*views).skip(start).batch(4).to_numpy(on_error=on_error) as loader:
            try:
                return [plain(batch) for batch in loader], loader.state_dict()
            except hr.RecordError as error:
                return str(error), error.column, error.record

    shared = [outcomes(start) for start in (0, 4, 5)]
    monkeypatch.setattr(plan, "with_shared_views", lambda node: node)
    assert shared == [outcomes(start) for start in (0, 4, 5)]


@pytest.mark.parametrize("decode", ["cpu", "gpu"])
def test_a_gpu_gives_the_same_views(simulated, decode):
    view = photos(JPEGS[:4]).transform("image", T.DecodeImage(), CROP, T.Normalize(), T.ChannelsFirst())
    batches = zipped(view, view).batch(4)
    assert "2 views share this read" in batches.explain(device="cuda", decode=decode)
    (batch,) = batches.to_torch(device="cuda", decode=decode)
    for name, expected in batches[0].items():
        np.testing.assert_array_equal(batch[name].cpu().numpy(), expected)
