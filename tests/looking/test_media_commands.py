"""`inspect` and `verify` on folders and tars of sound and video."""

import io
import sys
import tarfile

import av
import numpy as np
import pytest
from sound_files import encoded_by_pyav, signal, sound_file
from support import write_files
from typer.testing import CliRunner

from headrace._cli.app import app


def headrace(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def video(format="mp4", codec="libx264"):
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        stream = container.add_stream(codec, 25, width=32, height=32)
        for pixels in np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode(None))
    return file.getvalue()


def sound_in_plain_mp4():
    return encoded_by_pyav(signal(4000), 16000, "mp4", "aac")


def stored(folder, layout, files):
    if layout == "folder":
        write_files(folder / "data", {f"class/{name}": file for name, file in files.items()})
        return folder / "data"
    with tarfile.open(folder / "data.tar", "w") as tar:
        for name, file in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(file)
            tar.addfile(member, io.BytesIO(file))
    return folder / "data.tar"


@pytest.mark.parametrize(
    ("layout", "suffix", "make", "shape"),
    [
        ("folder", "flac", lambda: sound_file("flac"), (16000, 1)),
        ("tar", "mp3", lambda: sound_file("mp3"), (16000, 1)),
        ("folder", "m4a", sound_in_plain_mp4, (16000, 1)),
        ("tar", "mp4", video, (4, 32, 32, 3)),
        ("folder", "wmv", lambda: video("asf", "wmv2"), (4, 32, 32, 3)),
    ],
)
def test_the_recipe_decodes_and_nothing_is_damaged(tmp_path, layout, suffix, make, shape):
    path = stored(tmp_path, layout, {f"{number}.{suffix}": make() for number in range(2)})
    output = headrace("inspect", path).output
    names = {}
    exec(output[output.index("import headrace as") :], names)
    assert names["data"][0]["file" if layout == "folder" else suffix].shape == (2, *shape)
    assert headrace("verify", path).output == "Read 2 records: none damaged.\n"


@pytest.mark.parametrize("layout", ["folder", "tar"])
@pytest.mark.parametrize("suffix", ["flac", "mp4"])
def test_verify_names_damaged_and_empty_files(tmp_path, layout, suffix):
    whole = sound_file("flac") if suffix == "flac" else video()
    middle = len(whole) // 2
    files = [whole, whole[:middle] + b"\xff" * 400 + whole[middle + 400 :], b""]
    result = headrace("verify", stored(tmp_path, layout, {f"{n}.{suffix}": file for n, file in enumerate(files)}))
    assert result.exit_code == 1
    first, second, summary = result.output.splitlines()
    assert "record 1" in first
    assert "record 2" in second
    assert summary == "Read 3 records: 2 damaged."


def test_verify_says_what_it_could_not_decode_without_the_extra(tmp_path, monkeypatch):
    path = stored(tmp_path, "tar", {"0.mp4": video()})
    monkeypatch.setitem(sys.modules, "av", None)
    result = headrace("verify", path)
    assert result.exit_code == 0
    assert "read but not decoded" in result.output
    assert "extra 'video'" in result.output
