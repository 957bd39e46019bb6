"""What goes wrong only where two features meet."""

import pickle
import zipfile

import numpy as np
import pytest
from annotated_files import coco_document, write_coco, yolo_files
from array_record.python.array_record_module import ArrayRecordWriter
from deeplake_files import unpack_deeplake
from PIL import Image
from running_commands import command
from support import picture, plain, write_files

import headrace as hr
import headrace.transforms as T


def flipped(dataset):
    moved = dataset.transform("image", T.DecodeImage(), T.RandomHorizontalFlip(1), T.CenterCrop(12))
    return [plain(sample) for sample in moved]


@pytest.fixture
def coco(tmp_path):
    return hr.read_coco(write_coco(tmp_path / "coco", coco_document(4)), masks=True, keypoints=True)


@pytest.mark.parametrize("stream", [False, True])
def test_written_annotations_still_move_with_their_image(coco, tmp_path, stream):
    coco.write_tfrecord(tmp_path / "shards")
    assert flipped(hr.read_tfrecord(tmp_path / "shards", stream=stream)) == flipped(coco)


def test_a_role_in_doubt_stays_in_doubt_when_written(coco, tmp_path):
    coco.map(lambda sample: {**sample, "boxes": sample["boxes"] / 2}).write_tfrecord(tmp_path / "shards")
    with pytest.raises(ValueError, match=r"'boxes' must move.*in doubt"):
        flipped(hr.read_tfrecord(tmp_path / "shards"))


def test_converted_photos_of_yolo_are_still_decoded_upright(tmp_path):
    write_files(tmp_path / "yolo", yolo_files(4))
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(picture(24, 32)).save(tmp_path / "yolo/images/train/02.jpg", exif=exif)
    command("convert", tmp_path / "yolo", tmp_path / "shards", "--split", "train")
    assert flipped(hr.read(tmp_path / "shards")) == flipped(hr.read_yolo(tmp_path / "yolo", split="train"))


def test_boxes_in_pixels_do_not_move_with_shrunk_photos(coco, tmp_path):
    command("convert", tmp_path / "coco", tmp_path / "shards", "--max-side", 16, "--keep-positions")
    with pytest.raises(ValueError, match="has shrunk the images without it"):
        flipped(hr.read(tmp_path / "shards"))


def test_the_items_of_a_random_clip_are_not_split():
    sounds = hr.from_arrays({"audio": np.zeros((4, 8), np.float32)})
    assert list(map(len, sounds.unbatch().split(0.5, 0.5))) == [16, 16]
    with pytest.raises(ValueError, match="copies of one sample"):
        sounds.transform("audio", T.RandomClip(1, sample_rate=4)).unbatch().split(0.5, 0.5)


def write_notes(path, second):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("notes/1.txt", "one")
        archive.writestr("notes/2.txt", second)


@pytest.mark.parametrize(("pattern", "name"), [("", "./notes/{}.txt"), ("/notes", "{}.txt"), ("/notes/{}.txt", "{}")])
def test_read_file_takes_a_zip_for_a_folder(tmp_path, pattern, name):
    write_notes(tmp_path / "a.zip", "two")
    names = hr.from_arrays({"note": [name.format(number) for number in (2, 1, 3)]})
    notes = pickle.loads(pickle.dumps(names.transform("note", T.ReadFile(f"{tmp_path}/a.zip{pattern}"))))
    assert notes.batch(2)[0]["note"] == [b"two", b"one"]
    with pytest.raises(hr.RecordError, match=r"notes/3.txt, record 2.*no such file"):
        notes[2]


def test_a_cache_notices_a_changed_member_of_a_zip(tmp_path):
    for text in (b"two", b"too"):
        write_notes(tmp_path / "a.zip", text)
        notes = hr.from_arrays({"note": [1, 2]}).transform("note", T.ReadFile(tmp_path / "a.zip/notes/{}.txt"))
        assert [sample["note"] for sample in notes.cache(tmp_path / "cache")] == [b"one", text]


def test_verify_reads_array_records_that_are_no_examples(tmp_path):
    writer = ArrayRecordWriter(str(tmp_path / "lines.array_record"), "group_size:1")
    writer.write(b"one")
    writer.close()
    assert "Read 1 records: none damaged" in command("verify", tmp_path / "lines.array_record")


def test_verify_takes_no_null_beside_images_for_damage(tmp_path):
    assert "none damaged" in command("verify", unpack_deeplake(4, tmp_path, "types"))
