"""`convert --check-jpeg`."""

import numpy as np
import pytest
from support import encoded, headrace_command, picture, write_files

import headrace as hr
import headrace.transforms as T
from headrace import _native
from headrace._sources.sidecar import SOUND_JPEGS, Sidecar
from headrace._writing.publishing import write_sidecar


def identity_of(file):
    return (len(file) + 1) << 32 | _native.masked_crc32c(file)


def test_the_sidecar_vouches_for_sound_jpegs_alone(tmp_path):
    sound = encoded(picture(200, 60, seed=71))
    cut = sound[:-200].rstrip(b"\xff") + b"\xff\xd9"
    files = {"a/1.jpg": sound, "a/2.png": encoded(picture(9, 9), "PNG"), "a/3.jpg": cut}
    photos, shards = write_files(tmp_path / "photos", files), tmp_path / "shards"
    code, output = headrace_command("convert", photos, shards, "--check-jpeg", "--shard-size", "1kB")
    assert (code, output.splitlines()[-1]) == (
        0,
        "Noted 1 JPEGs as sound. 1 are damaged, and `headrace verify` lists them.",
    )
    written = Sidecar.decode((shards / "headrace.index").read_bytes())
    noted = [shard.index.arrays[SOUND_JPEGS].tolist() for shard in written.shards.values()]
    assert noted == [[identity_of(sound)], []]

    def last_crop():
        return hr.read_tfrecord(shards).transform("image", T.DecodeImage(), T.CenterCrop(9))[2]["image"]

    with pytest.raises(hr.RecordError, match="cannot be decoded"):
        last_crop()
    # Only a false note can show that a noted file is not checked again.
    [*written.shards.values()][-1].index.arrays[SOUND_JPEGS] = np.array([identity_of(cut)])
    write_sidecar(shards, written)
    assert last_crop().shape == (9, 9, 3)
