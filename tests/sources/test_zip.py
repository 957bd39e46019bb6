"""A zip is read in place, as the folder that unpacking it would give."""

import io
import pickle
import shutil
import struct
import subprocess
import zipfile
import zlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import write_files

import headrace as hr

PHOTOS = {"cat/1.jpg": b"one" * 50, "cat/deep/2.JPG": b"two", "dog/3.png": b"", "dog/notes.txt": b"text"}
EXPECTED = [(b"one" * 50, 0), (b"two", 0), (b"", 1)]


class Unseekable(io.BytesIO):
    """Makes zipfile put sizes and checksums after the data, as streaming writers do."""

    def seek(self, *arguments):
        raise OSError


def zipped(members, method=zipfile.ZIP_DEFLATED, file=None, comment=b""):
    file = file or io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.comment = comment
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def written(folder, content, name="a.zip"):
    return write_files(folder, {name: content}) / name


def patched(content, offset, value):
    """In the directory's first entry."""
    start = content.index(b"PK\1\2") + offset
    return content[:start] + value + content[start + len(value) :]


def labelled(dataset):
    return [(sample["image"], sample["label"]) for sample in dataset]


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_what_writers_write_is_read(tmp_path, method, monkeypatch):
    contents = [
        zipped(PHOTOS, method),
        zipped(PHOTOS, method, Unseekable()),
        zipped(PHOTOS, method, comment=b"PK\5\6" + bytes(40)),
        b"#!/bin/sh\n" + zipped(PHOTOS, method) + bytes(100),
        zipped({name.replace("/", "\\"): content for name, content in PHOTOS.items()}, method),
        zipped({f"./Pets/{name}": content for name, content in PHOTOS.items()} | {"__MACOSX/Pets/._1.jpg": b"x"}),
    ]
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 20)
    contents.append(zipped(PHOTOS, method))
    for number, content in enumerate(contents):
        photos = hr.read_images(written(tmp_path, content, f"{number}.ZIP"))
        assert (photos.classes, labelled(photos)) == (["cat", "dog"], EXPECTED)


@pytest.mark.skipif(not shutil.which("zip"), reason="Info-ZIP is not installed")
def test_what_info_zip_writes(tmp_path):
    def archive(name, *options):
        subprocess.run(["zip", "-qr", *options, name, "pets"], cwd=tmp_path, check=True)
        return tmp_path / name

    write_files(tmp_path / "pets", PHOTOS)
    for number, option in enumerate(["-9", "-0", "-fz", "-fd"]):
        assert labelled(hr.read_images(archive(f"{number}.zip", option))) == EXPECTED
    with pytest.raises(ValueError, match="encrypted"):
        hr.read_images(archive("locked.zip", "-P", "word"))


@settings(max_examples=20, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.text("abé猫 [", min_size=1, max_size=5), st.binary(max_size=300), min_size=1), st.booleans())
def test_members_equal_what_was_written(tmp_path, members, is_deflated):
    path = written(tmp_path, zipped(members, zipfile.ZIP_DEFLATED if is_deflated else zipfile.ZIP_STORED))
    read = {sample["x_path"]: sample["x"] for sample in hr.read_files({"x": path}, with_paths=True)}
    assert read == {f"{path}/{name}": content for name, content in members.items()}


def test_names_in_each_encoding(tmp_path):
    with_field = zipfile.ZipInfo("zz/1.jpg")
    field = b"\1" + struct.pack("<I", zlib.crc32(b"zz/1.jpg")) + "猫/1.jpg".encode()
    with_field.extra = struct.pack("<HH", 0x7075, len(field)) + field
    content = zipped({"ö/1.jpg": b"", "QQQ/1.jpg": b"", "caf_/1.jpg": b"", with_field: b""})
    content = content.replace(b"QQQ/", "犬/".encode()).replace(b"caf_/", "café/".encode("cp437"))
    assert hr.read_images(written(tmp_path, content)).classes == ["café", "ö", "犬", "猫"]


def test_splits_metadata_and_inner_folders(tmp_path):
    members = {"x/train/cat/1.jpg": b"1", "x/train/dog/2.jpg": b"2", "x/val/dog/3.jpg": b"3"}
    path = written(tmp_path, zipped(members | {"x/val/metadata.csv": b"file_name,age\ndog/3.jpg,4\n"}))
    for photos in (hr.read_images(path, split="val"), hr.read_images(path / "x/val")):
        assert (labelled(pickle.loads(pickle.dumps(photos))), photos[0]["age"]) == ([(b"3", 1)], 4)
    with pytest.raises(ValueError, match="split"):
        hr.read_images(path)
    with pytest.raises(FileNotFoundError, match=r"no folder 'val'.*\['x'\]"):
        hr.read_images(path / "val")


def test_a_held_out_zip_has_the_labels_of_the_training_zip(tmp_path):
    written(tmp_path, zipped(PHOTOS), "train.zip")
    assert labelled(hr.read_images(written(tmp_path, zipped({"val/dog/1.jpg": b"1"}), "val.zip"))) == [(b"1", 1)]


def test_partners_in_zips_and_folders(tmp_path):
    images = written(tmp_path, zipped({"images/1.jpg": b"a", "images/2.jpg": b"b"}), "images.zip")
    masks = written(tmp_path, zipped({"masks/2.png": b"B", "masks/1.png": b"A"}), "masks.zip")
    write_files(tmp_path, {"loose/1.png": b"A", "loose/2.png": b"B"})
    for partners in (masks, masks / "*/*.png", masks / "masks", tmp_path / "loose", masks / "masks/{1..2}.png"):
        pairs = hr.read_files({"x": images, "y": partners}, key=lambda path: path.stem)
        assert [sample["x"] + sample["y"] for sample in pairs] == [b"aA", b"bB"]
    assert len(hr.read_files({"x": images, "y": masks})) == 2
    listed = hr.read_files({"x": [masks / "masks/2.png", images / "images/1.jpg"]})
    assert [sample["x"] for sample in listed] == [b"B", b"a"]
    assert hr.read_files({"x": [masks]})[0]["x"] == masks.read_bytes()


def overlapping():
    content = zipped({"1.jpg": b"x" * 99, "2.jpg": b"x" * 99})
    second = content.rindex(b"PK\1\2") + 42
    return content[:second] + bytes(4) + content[second + 4 :]


ONE = zipped({"1.jpg": b"x" * 99})
REFUSED = {
    r"a.zip/1.jpg.*encrypted": patched(ONE, 8, b"\1"),
    r"a.zip/1.jpg.*bzip2": zipped({"1.jpg": b"x"}, zipfile.ZIP_BZIP2),
    r"a.zip/1.jpg.*Deflate64": patched(ONE, 10, b"\x09"),
    r"a.zip/1.jpg.*symbolic link": patched(ONE, 40, b"\xff\xa1"),
    r"a.zip/1.jpg.*cannot hold": patched(ONE, 24, struct.pack("<I", 2**30)),
    r"a.zip/1.jpg.*2 GiB": patched(ONE, 24, struct.pack("<I", 2**31 + 1)),
    r"a.zip.*overlap": overlapping(),
    r"a.zip.*truncated": ONE[:-5],
    r"a.zip.*no zip": b"",
    r"a.zip.*split archive": ONE[:-18] + b"\1" + ONE[-17:],
    r"a.zip.*100 levels": zipped({"a/" * 101 + "1.jpg": b""}),
    r"a.zip.*both be unpacked": zipped({"1.jpg": b"a", "../1.jpg": b"b"}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, message):
    with pytest.raises(ValueError, match=message):
        hr.read_images(written(tmp_path, REFUSED[message]))


def test_damage_names_the_member_and_spares_the_others(tmp_path):
    photos = hr.read_images(written(tmp_path, zipped(PHOTOS, zipfile.ZIP_STORED).replace(b"two", b"twO")))
    with pytest.raises(hr.RecordError, match=r"a.zip/cat/deep/2.JPG, record 1, column 'image'.*checksum"):
        photos[1]
    assert photos[0]["image"] == b"one" * 50


def test_no_changed_byte_gives_a_wrong_name_or_content(tmp_path):
    for at in range(len(ONE)):
        path = written(tmp_path, ONE[:at] + bytes([ONE[at] ^ 0x10]) + ONE[at + 1 :])
        try:
            sample = hr.read_files({"x": path}, with_paths=True)[0]
        except (ValueError, FileNotFoundError):
            continue
        assert sample == {"x": b"x" * 99, "x_path": f"{path}/1.jpg"}
