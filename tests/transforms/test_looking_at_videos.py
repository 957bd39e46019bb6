"""What `inspect`, `preview` and `explain` make of videos."""

import numpy as np
from video_files import all_frames, video

import headrace as hr
import headrace.transforms as T
from headrace._cli.commands.inspecting.contents import content_of
from headrace._preview.pixels import frames_of


def test_inspect_describes_videos_and_offers_a_clip_that_fits_all():
    files = [video(), video(8, "matroska", size=(32, 32)), video()[:200]]
    content = content_of("mp4", [{"mp4": file} for file in files])
    assert content.summary.startswith("video, h264, 32 x 32 to 64 x 48, 8 to 40 frames, 0.26")
    assert content.summary.endswith("1.333 s; 1 of 3 cannot be read")
    assert (repr(content.decoder), content.varies) == ("DecodeVideo(8, pad='last')", True)


def test_a_preview_has_frames_from_all_over_a_video(tmp_path):
    frames = frames_of(video(), False, 4)
    assert len(frames) == 4
    every = all_frames(video()).astype(int)
    numbers = [np.abs(every - frame).sum(axis=(1, 2, 3)).argmin() for frame in frames]
    assert numbers == sorted(numbers)
    assert numbers[-1] - numbers[0] >= 30

    files = hr.from_arrays({"video": [video(), video()[:200]]})
    files.preview(tmp_path / "files.png")
    files.subset([0]).transform("video", T.DecodeVideo(4), T.Normalize()).preview(tmp_path / "clips.png")
    assert (tmp_path / "files.png").stat().st_size > 1000
    assert (tmp_path / "clips.png").stat().st_size > 1000


def test_explain_says_what_is_converted():
    clips = hr.from_arrays({"video": [video()]}).transform("video", T.DecodeVideo(4), T.RandomResizedCrop(8))
    assert "only the crop of the clip's frames is converted" in str(clips.explain())
