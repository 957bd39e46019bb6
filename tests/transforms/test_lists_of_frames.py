"""`DecodeImage` on a list of files for each sample."""

import numpy as np
import pytest
from support import encoded, example, picture, write_records

import headrace as hr
import headrace.transforms as T

CLIPS = [np.stack([picture(20, 24, seed=10 * count + n) for n in range(count)]) for count in (3, 1, 2)]
FILES = [[encoded(frame, "PNG") for frame in clip] for clip in CLIPS]


@pytest.fixture(params=["arrays", "tfrecord"])
def frames(request, tmp_path):
    if request.param == "arrays":
        return hr.from_arrays({"video": FILES})
    return hr.read_tfrecord(write_records(tmp_path / "a.tfrecord", [example(video=files) for files in FILES]))


def test_lists_become_clips_with_one_draw(frames):
    ops = T.RandomResizedCrop(8), T.RandomHorizontalFlip(), T.ColorJitter(0.5)
    clips = frames.transform("video", T.DecodeImage(), *ops)
    assert clips.schema["video"] == hr.Feature("uint8", (None, 8, 8, 3), axes="time height width channel")
    expected = hr.from_arrays({"video": CLIPS}).with_axes(video="time height width channel").transform("video", *ops)
    (ours,), (theirs,) = (each.batch(3).to_numpy(seed=0) for each in (clips, expected))
    assert all(np.array_equal(ours["video"][row], theirs["video"][row]) for row in range(3))


def test_a_fixed_number_of_frames_with_masks(tmp_path):
    masks = [encoded(frame[..., 0], "PNG") for frame in CLIPS[0]]
    path = write_records(tmp_path / "a.tfrecord", [example(video=FILES[0], mask=masks)] * 2)
    roles = {"video": hr.Image(), "mask": hr.Mask()}
    batch = hr.read_tfrecord(path).transform(roles, T.DecodeImage(), T.RandomCrop(9)).batch(2)[0]
    assert batch["video"].shape == (2, 3, 9, 9, 3)
    assert np.array_equal(batch["mask"], batch["video"][..., 0])


def test_frames_are_never_drafts():
    clips = hr.from_arrays({"video": [[encoded(picture(64, 64))] * 2]})
    ops = T.CenterCrop(70), T.Resize(8)
    drafted, plain = (clips.transform("video", T.DecodeImage(draft=draft), *ops)[0] for draft in (True, False))
    assert np.array_equal(drafted["video"], plain["video"])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([], "list of frames is empty"),
        ([FILES[0][0], FILES[0][1][:80]], ""),
        ([FILES[0][0], encoded(picture(8, 9))], "frame 1 is 8 x 9, but the first is 20 x 24"),
    ],
    ids=["empty", "cut", "two sizes"],
)
def test_errors_name_the_record(files, cause):
    with pytest.raises(hr.RecordError, match=f"record 1.*{cause}"):
        hr.from_arrays({"video": [FILES[0], files]}).transform("video", T.DecodeImage()).batch(2)[0]


def test_a_function_must_declare_its_lists(frames):
    def first_frame(sample):
        return {"video": list(sample["video"])[:1]}

    with pytest.raises(hr.RecordError, match=r"hr.Feature\('bytes', \(None,\)\)"):
        frames.map(first_frame).transform("video", T.DecodeImage())[0]
    declared = frames.map(first_frame, features={"video": hr.Feature("bytes", (None,))})
    assert np.array_equal(declared.transform("video", T.DecodeImage())[0]["video"], CLIPS[0][:1])
