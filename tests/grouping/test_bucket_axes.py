"""`bucket` measures the axis that varies."""

import numpy as np
import pytest

import headrace as hr

TIMES = [50, 9, 48, 11, 7, 51]


@pytest.mark.parametrize("channels", [1, 2, 80])
@pytest.mark.parametrize("is_indexed", [True, False])
def test_audio_is_bucketed_by_its_time(channels, is_indexed):
    sounds = hr.from_arrays({"wave": [np.ones((channels, time), np.float32) for time in TIMES]})
    batches = list((sounds if is_indexed else sounds.map(dict)).bucket(3, multiple_of=8))
    assert sorted(batch["sequence_lengths"].tolist() for batch in batches) == [[11, 9, 7], [51, 50, 48]]
    assert sorted(batch["wave"].shape for batch in batches) == [(3, channels, 16), (3, channels, 56)]


def test_equally_long_sounds_count_their_time_too():
    sounds = hr.from_arrays({"wave": np.ones((4, 1, 30))})
    assert [batch["sequence_lengths"].tolist() for batch in sounds.bucket(by="wave", max_tokens=60)] == [[30, 30]] * 2


def test_two_varying_axes_after_the_channels_are_refused():
    images = hr.from_arrays({"image": [np.ones((3, time, time + 1)) for time in TIMES]})
    with pytest.raises(ValueError, match="which axis of 'image'"):
        images.bucket(2, "image")
