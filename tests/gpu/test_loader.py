"""The whole path of a loader that decodes on the GPU. Its batches are those of the CPU, bit for bit."""

import pickle
import re

import numpy as np
import pytest
import torch
from gpu_batches import assert_as_on_the_cpu, bits
from gpu_support import MEAN, STD
from PIL import Image
from support import ROOT, encoded, picture, write_files, write_tar

import headrace as hr
import headrace.transforms as T
from headrace._engine.meter import Meter
from headrace._engine.producer import Producer
from headrace._engine.sizing import CostModel, JobSize
from headrace._gpu import balance
from headrace._gpu.balance import Balance, Seconds

JPEGS = [encoded(picture(40 + n, 64 - n, seed=n), restart_marker_blocks=n % 3) for n in range(21)]
OTHERS = [encoded(picture(30, 40), progressive=True), encoded(picture(30, 40), "PNG")]
OTHERS += [encoded(Image.fromarray(picture(30, 40)).convert("CMYK"))]
CROP = T.DecodeImage(), T.RandomResizedCrop(24), T.RandomHorizontalFlip()
FINISH = T.Normalize(MEAN, STD), T.ChannelsFirst()
BOTH = ["image", "label"]
MIX = T.RandomApply([T.RandomChoice([T.MixUp(num_classes=30), T.CutMix(num_classes=30)])], p=0.8)


def photos(files=JPEGS):
    return hr.from_arrays({"image": files, "label": np.arange(len(files))})


@pytest.fixture(params=[JobSize(1, 1), JobSize(2, 1), JobSize(1, 3, width=3)], ids=["whole", "grouped", "split"])
def each_job_size(request, monkeypatch):
    monkeypatch.setattr(CostModel, "job_size", lambda *_: request.param)


@pytest.mark.usefixtures("gpu")
def test_the_readmes_first_example_runs_through_the_kernels(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {f"demo-photos/{n % 2}/{n}.jpg": file for n, file in enumerate(JPEGS)}))
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    names, call = {}, re.search(r"photos\.to_torch\((.*)\):", example)
    exec(example[: example.index("for images")], names)
    loader = eval(f'photos.to_torch({call[1]}, device="cuda")', names)
    ((images, labels),), ((expected, expected_labels),) = loader, eval(call[0][:-1], names)
    assert torch.equal(images.cpu(), expected)
    assert torch.equal(labels.cpu(), expected_labels)
    assert loader.report().gpu_share > 0.5


@pytest.mark.usefixtures("gpu", "each_job_size")
@pytest.mark.parametrize("decode", ["gpu", "auto", "cpu"])
def test_a_modern_recipe_with_rows_that_only_the_cpu_can_decode(decode):
    ops = *CROP, T.RandAugment(), *FINISH, T.RandomErasing(value="random"), T.ToDtype("bfloat16")
    dataset = photos(JPEGS + OTHERS).shuffle().transform("image", *ops).batch(7).transform(BOTH, MIX)
    share = assert_as_on_the_cpu(dataset, decode, threads=2).gpu_share
    assert share == {"gpu": 21 / 24, "cpu": 0}.get(decode, share)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
@pytest.mark.parametrize("decode", ["gpu", "cpu"])
@pytest.mark.parametrize(
    "ending", [[], [T.ChannelsFirst()], FINISH, [*FINISH, T.ToDtype("float16")], [T.ToDtype("float64")]], ids=str
)
def test_dtypes_and_layouts_with_mixing(ending, decode, memory_format):
    dataset = photos().repeat(2).transform("image", *CROP, *ending).batch(4).transform(BOTH, MIX)
    assert_as_on_the_cpu(dataset, decode, memory_format=memory_format)
    images = next(iter(dataset.to_torch("image", device="cuda", decode=decode, memory_format=memory_format)))
    assert images.is_contiguous(memory_format=memory_format or torch.contiguous_format)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("decode", ["gpu", "cpu"])
def test_timms_recipe_with_smoothed_labels(decode):
    smoothing = {"num_classes": 30, "label_smoothing": 0.1}
    mix = T.RandomApply([T.RandomChoice([T.MixUp(**smoothing), T.CutMix(**smoothing)])], p=0.7)
    ops = *CROP, T.TimmRandAugment("rand-m9-mstd0.5-inc1"), *FINISH, T.RandomErasing(value="random")
    dataset = photos().transform("image", *ops).batch(4).transform(BOTH, mix)
    assert assert_as_on_the_cpu(dataset, decode).gpu_share == {"gpu": 1, "cpu": 0}[decode]


def test_mixing_a_batch_in_several_blocks(simulated, monkeypatch):
    monkeypatch.setattr("headrace._frameworks.torch_ops._MIXED_VALUES", 24 * 24 * 3 * 2)
    mixes = T.MixUp(num_classes=30), T.CutMix(num_classes=30)
    assert_as_on_the_cpu(photos().transform("image", *CROP, *FINISH).batch(7).transform(BOTH, *mixes))


def chains(folder):
    masks = [encoded(picture(40 + n, 64 - n, 1) // 64, "PNG") for n in range(21)]
    scenes = hr.from_arrays({"image": JPEGS, "mask": masks, "boxes": [[[1, 2, 20, 30]] * (n % 3) for n in range(21)]})
    roles = {"image": hr.Image(), "mask": hr.Mask(255), "boxes": hr.Boxes()}
    photos().write_tfrecord(folder / "records")
    tar = write_tar(folder / "0.tar", {f"{n}.jpg": file for n, file in enumerate(JPEGS)})
    cropped, centred = (
        photos().transform("image", *CROP),
        photos().transform("image", T.DecodeImage(), T.CenterCrop(24)),
    )
    pair = hr.from_arrays({"image": JPEGS, "other": JPEGS})
    return {
        "records": hr.read_tfrecord(folder / "records").shuffle().transform("image", *CROP),
        "tar": hr.read_tar(tar).transform("jpg", *CROP).rename_columns(jpg="image"),
        "stream": hr.from_iterable([{"image": file} for file in JPEGS]).transform("image", *CROP),
        "filter": photos().filter(lambda sample: sample["label"] % 3).transform("image", *CROP),
        "function": photos().map(dict).transform("image", *CROP),
        "cache": photos().transform("image", T.DecodeImage()).cache().transform("image", *CROP[1:]),
        "concat": hr.concat([cropped, centred]).shuffle(),
        "mix": hr.mix(
            [cropped.transform("image", *FINISH), centred.transform("image", T.Normalize(), FINISH[1])], count=30
        ),
        "zip": hr.zip([cropped.shuffle(), centred.rename_columns(image="second", label="id")]),
        "roles": scenes.transform(roles, *CROP, T.RandAugment(), *FINISH, T.RandomErasing()),
        "roles, then the image": scenes.transform(roles, *CROP).transform("image", T.ColorJitter(0.3), *FINISH),
        "pair": pair.transform(["image", "other"], *CROP, T.RandomErasing(0.9)),
    }


@pytest.mark.usefixtures("gpu", "each_job_size")
def test_sources_and_chains(tmp_path):
    for name, chain in chains(tmp_path).items():
        assert assert_as_on_the_cpu(chain.batch(5), threads=2).gpu_share == 1, name


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("decode", ["gpu", "cpu"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_last_ops_of_a_renamed_column_are_not_done_to_its_namesake_in_a_zip(order, decode):
    renamed = photos().transform("image", *CROP, *FINISH).rename_columns(image="second", label="id")
    both = hr.zip([renamed, photos().transform("image", *CROP)][::order]).batch(4)
    assert_as_on_the_cpu(both, decode)
    assert_as_on_the_cpu(both.transform(["second", "label"], MIX), decode)


@pytest.mark.usefixtures("gpu", "each_job_size")
def test_branches_with_different_channels_share_no_batch():
    both = hr.concat([photos().transform("image", *CROP, T.Grayscale()), photos().transform("image", *CROP)])
    assert_as_on_the_cpu(both.batch(7))
    with pytest.raises(hr.RecordError, match=r"its shape is \(24, 24, 3\), but the batch began"):
        list(both.batch(4).to_torch(device="cuda"))


@pytest.mark.parametrize("is_indexed", [True, False])
def test_batches_ahead_are_bounded_by_their_bytes(simulated, monkeypatch, is_indexed):
    monkeypatch.setattr("headrace._frameworks.cuda.CudaTarget.most_bytes_ahead", 1)
    monkeypatch.setattr(CostModel, "job_size", lambda *_: JobSize(1, 1))
    started, request = [], Producer.request
    monkeypatch.setattr(Producer, "request", lambda self, *a: started.append(self.batch_size) or request(self, *a))
    source = photos().repeat(8) if is_indexed else hr.from_iterable([{"image": file} for file in JPEGS * 8])
    loader = source.transform("image", *CROP).batch(2).to_torch(device="cuda", threads=16)
    ahead = [started.count(2) - step for step, _ in enumerate(loader, 1)]
    assert max(ahead[40:]) <= 3  # The first jobs start before a batch's size is known.


@pytest.mark.usefixtures("gpu")
def test_erasing_keeps_the_last_ops_on_the_device_even_if_there_is_nothing_to_decode():
    arrays = hr.from_arrays({"image": np.stack([picture(12, 14, seed=seed) for seed in range(9)])})
    dataset = arrays.transform("image", T.RandomCrop(8), *FINISH, T.RandomErasing()).batch(4)
    assert "ChannelsFirst() + RandomErasing() of image, for every sample" in dataset.explain(device="cuda")
    assert assert_as_on_the_cpu(dataset).gpu_seconds > 0


@pytest.mark.parametrize(
    "dataset",
    [
        photos().transform("image", *CROP).map(dict).batch(4),
        photos().transform("image", *CROP, np.copy).batch(4),
        photos().transform("image", *CROP).batch(4, pad=0),
        photos().transform("image", *CROP).batch(4).map_batches(dict),
        photos().transform("image", T.DecodeImage(dtype="uint16"), *CROP[1:]).batch(4),
        photos().transform("image", *CROP, T.Normalize(), T.GaussianBlur(3)).batch(4),
        hr.concat([photos().transform("image", *CROP), photos().transform("image", *CROP).map(dict)]).batch(4),
        photos().transform("image", *CROP),
    ],
    ids=["map", "function", "pad", "map_batches", "uint16", "floats", "one branch", "unbatched"],
)
def test_chains_that_stay_on_the_cpu(simulated, dataset):
    assert_as_on_the_cpu(dataset)
    assert "on the device" not in dataset.explain(device="cuda")
    assert not simulated.launches


@pytest.mark.usefixtures("gpu", "each_job_size")
def test_sizes_may_differ_between_batches_but_not_within_one():
    decoded = photos().transform("image", T.DecodeImage(), *FINISH)
    assert assert_as_on_the_cpu(decoded.batch(1)).gpu_share == 1
    with pytest.raises(hr.RecordError, match=r"record 1, column 'image': its shape is \(3, 41, 63\), but the batch"):
        list(decoded.batch(3).to_torch(device="cuda", decode="gpu"))


def with_damage():
    """Only the kernels find what is wrong with 4, 5 and 17. The host finds 9, and 12 is sound on the CPU alone."""
    files = list(JPEGS)
    for row in (4, 5, 17):
        files[row] = JPEGS[0][: JPEGS[0].index(b"\xff\xda") + 20].rstrip(b"\xff") + b"\xff\xd9"
    files[9] = b"no image"
    table = JPEGS[0].index(b"\xff\xdb") + 5
    files[12] = JPEGS[0][:table] + b"\xfa" * 64 + JPEGS[0][table + 64 :]
    return photos(files).transform("image", *CROP, *FINISH)


@pytest.mark.usefixtures("gpu", "each_job_size")
@pytest.mark.parametrize("on_error", ["replace", "mask"])
def test_damage_is_replaced_or_masked_as_on_the_cpu(on_error):
    for seed in range(4):  # Some replacements are damaged in turn.
        report = assert_as_on_the_cpu(with_damage().batch(6), on_error=on_error, threads=2, seed=seed)
        assert len(report.errors) == 4
        assert report.gpu_share > 0.6


@pytest.mark.usefixtures("gpu", "each_job_size")
@pytest.mark.parametrize("size", [2, 12])
def test_damage_is_raised_at_its_own_step_as_on_the_cpu(size):
    def until_error(loader):
        batches = []
        with pytest.raises(hr.RecordError, match="record 4, column 'image': the JPEG cannot be decoded") as error:
            batches.extend(loader)
        return bits(batches), str(error.value)

    dataset = with_damage().batch(size)
    assert until_error(dataset.to_torch(device="cuda", decode="gpu", threads=2)) == until_error(dataset.to_torch())


@pytest.mark.usefixtures("gpu")
def test_resuming_ranks_and_a_copy_for_another_process():
    dataset = photos().shuffle().transform("image", *CROP, *FINISH).batch(4)
    assert_as_on_the_cpu(dataset, rank=1, world_size=2, remainder="mask")
    loader, whole = dataset.to_torch(device="cuda", seed=3), bits(dataset.to_torch(seed=3))
    loader.seek(2)
    assert bits(pickle.loads(pickle.dumps(loader))) == whole[2:]


@pytest.mark.usefixtures("gpu")
def test_a_pass_in_inference_mode_leaves_the_loader_fit_for_training():
    dataset = photos().transform("image", T.DecodeImage(), T.CenterCrop(8)).batch(7)
    loader = dataset.to_torch(device="cuda", threads=0)
    with torch.inference_mode():
        list(loader)
    assert bits(loader) == bits(dataset.to_torch())


@pytest.mark.usefixtures("gpu")
def test_worker_processes_render_on_their_cores_and_the_device_still_finishes_and_mixes():
    pytest.importorskip("cloudpickle")
    dataset = photos().transform("image", *CROP, *FINISH).batch(7).transform(BOTH, MIX)
    with dataset.to_torch(device="cuda", executor="processes", threads=1) as loader:
        assert bits(loader) == bits(dataset.to_torch())


@pytest.mark.parametrize(("limit", "share"), [(200_000, 1), (1000, 0)])
def test_scratch_memory_is_bounded(simulated, limit, share):
    dataset = photos().transform("image", *CROP).batch(21)
    assert assert_as_on_the_cpu(dataset, gpu_scratch_bytes=limit).gpu_share == share
    batch_bytes, one_rendered_image = 21 * 24 * 24 * 3, 4000
    assert max(set(simulated.allocations) - {batch_bytes}) <= max(limit, one_rendered_image)


@pytest.mark.parametrize(("room", "shares"), [(150_000, (1, 1)), (12_000, (0, 0.5))])
def test_a_full_device_moves_work_to_the_cpu(simulated, monkeypatch, room, shares):
    monkeypatch.setattr(CostModel, "job_size", lambda *_: JobSize(1, 2))
    simulated.largest_allocation = room
    share = assert_as_on_the_cpu(photos().repeat(2).transform("image", *CROP).batch(6), threads=2).gpu_share
    assert shares[0] <= share <= shares[1]


def test_a_device_with_no_room_for_a_batch_says_so(simulated):
    simulated.largest_allocation = 100
    with pytest.raises(torch.cuda.OutOfMemoryError, match="CUDA out of memory"):
        list(photos().transform("image", *CROP).batch(6).to_torch(device="cuda"))


@pytest.mark.parametrize(
    ("cores", "threads", "step", "share"),
    [(16, 16, 0.06, 0), (2, 2, 0.06, 0.8), (4, 4, 0.02, 0.8), (1, 1, 9, 1), (16, 0, 9, 1), (16, 1, 0.06, 0.8)],
)
def test_the_share_is_what_the_cores_cannot_deliver_in_time(cores, threads, step, share):
    """256 photos of 700 µs, and 15 ms of other work. One core, and 15% of the time, are kept free."""
    shares = Balance(cores, threads)
    shares.record(1, 256, Seconds(0.085, 0.085), 100, Seconds(0.07, 0.07))
    assert shares.share(step) == pytest.approx(share, abs=0.01)


def test_the_share_follows_the_step(simulated, monkeypatch):
    """The steps' times are given, so that nothing depends on this machine's speed."""
    monkeypatch.setattr("headrace._frameworks.cuda.available_cpus", lambda: 8)
    monkeypatch.setattr(balance, "_SMOOTHING", 1)
    for step_seconds, share in ((1000, 0), (1e-9, 1)):
        monkeypatch.setattr("headrace._engine.meter.Meter.step_seconds", lambda _, given=step_seconds: given)
        loader = photos().repeat(10).transform("image", *CROP).batch(10).to_torch(device="cuda", threads=1, prefetch=1)
        list(loader)
        assert loader.report().gpu_share == pytest.approx(share, abs=0.1)


def test_the_steps_time_leaves_out_waits_and_one_long_pause():
    meter = Meter()
    for given, asked in ((0, 0.25), (5, 5.25), (6, 60), (61, 61.25)):
        meter.note(given, asked, asked + 3, 1)
    assert meter.step_seconds() == 0.25


def test_explain_and_report_show_the_share_and_the_devices_time(simulated):
    dataset = (
        photos(JPEGS + OTHERS).transform("image", *CROP, *FINISH).batch(8).transform(BOTH, T.MixUp(num_classes=30))
    )
    assert [line for line in dataset.explain(device="cuda").splitlines() if "device" in line] == [
        "on the device: DecodeImage() + RandomResizedCrop(24) + RandomHorizontalFlip() of image, for the share that "
        "the cores cannot do in time",
        f"on the device: Normalize({MEAN}, {STD}) + ChannelsFirst() + MixUp(num_classes=30) of image, for every sample",
    ]
    assert "DecodeImage() + RandomResizedCrop(24) + RandomHorizontalFlip() of" not in dataset.explain(
        device=0, decode="cpu"
    )
    loader = dataset.to_torch(device="cuda", decode="gpu")
    list(loader)
    for text in (loader.explain(), str(loader.report())):
        assert re.search(r"The GPU rendered 88% of 24 images, and worked \d+\.\d\d s for the loader", text)
    assert loader.report().as_dict()["gpu_share"] == 21 / 24


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decode": "mixed"}, "decode must be one of 'auto', 'cpu', 'gpu'"),
        ({"decode": "gpu"}, "needs a CUDA device"),
        ({"decode": "gpu", "device": "cuda", "executor": "processes"}, "cannot go with executor='processes'"),
        ({"gpu_scratch_bytes": "1GB"}, "a number of bytes"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ValueError, match=message):
        photos().batch(2).to_torch(**options)
