"""`read_coco`, against pycocotools."""

import gzip
import json
import os
import shutil

import numpy as np
import pytest
from annotated_files import HEIGHT, WIDTH, brightest, coco_document, photo, spot, write_coco
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from support import ROOT, plain, write_files

import headrace as hr
import headrace.transforms as T
from headrace._cli import app
from headrace._sources.annotated import coco
from headrace._sources.annotated.table import read_table

pytestmark = pytest.mark.usefixtures("cache")


def labels_of(dataset):
    return [sample["labels"].tolist() for sample in dataset]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_values_are_those_of_pycocotools(tmp_path):
    document = coco_document(12)
    crowd = next(each for each in document["annotations"] if each["iscrowd"])
    pixels = np.asfortranarray(np.random.default_rng(0).random((HEIGHT, WIDTH)) < 0.3, np.uint8)
    crowd["segmentation"]["counts"] = coco_masks.encode(pixels)["counts"].decode()
    path = write_coco(tmp_path, document)
    theirs = COCO(path)
    for _ in ("parsed", "stored"):
        ours = hr.read_coco(path, tmp_path / "val2017", masks=True, keypoints=True)
        assert ours.classes == [theirs.cats[id]["name"] for id in sorted(theirs.cats)]
        drawn = ours.transform("image", T.DecodeImage(), T.DrawMasks())
        assert [sample["image_id"] for sample in ours] == theirs.getImgIds()
        assert ours[5]["image"] == photo(5)
        for sample in drawn:
            objects = theirs.loadAnns(theirs.getAnnIds(int(sample["image_id"])))
            assert sample["annotation_ids"].tolist() == [each["id"] for each in objects]
            assert sample["category_ids"].tolist() == [each["category_id"] for each in objects]
            assert sample["labels"].tolist() == [sorted(theirs.cats).index(each["category_id"]) for each in objects]
            assert sample["iscrowd"].tolist() == [each["iscrowd"] for each in objects]
            assert sample["boxes"].tolist() == [np.float32(each["bbox"]).tolist() for each in objects]
            assert sample["masks"].tolist() == [theirs.annToMask(each).tolist() for each in objects]
            points = [each.get("keypoints", [0] * 9) for each in objects]
            assert sample["keypoints"].reshape(-1, 9).tolist() == points


def test_all_columns_move_and_vanish_with_their_boxes(tmp_path):
    document = coco_document(3)
    dog, person = sorted((a for a in document["annotations"] if a["image_id"] == 886), key=lambda a: a["id"])
    dog["bbox"], person["bbox"] = [0, 0, 2, 2], [8, 4, 6, 6]
    person["keypoints"] = [10, 6, 2, 0, 0, 0, 12, 8, 1]
    dataset = hr.read_coco(write_coco(tmp_path, document), masks=True, keypoints=True)
    sample = dataset.transform("image", T.DecodeImage(), T.CenterCrop(24), T.RandomHorizontalFlip(1))[2]
    assert sample["boxes"].tolist() == [[14, 4, 6, 6]]
    assert (sample["annotation_ids"].tolist(), sample["masks"].shape) == ([person["id"]], (1, 24, 24))
    assert sample["keypoints"].tolist() == [[[17, 6, 2], [15, 8, 1], [0, 0, 0]]]


def test_a_point_stays_on_its_spot_through_a_resize_and_a_flip(tmp_path):
    path = write_coco(tmp_path, coco_document(3))
    (tmp_path / "val2017/2.jpg").write_bytes(spot(5, 6))
    moves = T.DecodeImage(), T.Resize(3 * HEIGHT), T.RandomHorizontalFlip(1)
    sample = hr.read_coco(path, keypoints=True).transform("image", *moves)[2]
    [nose] = sample["keypoints"][sample["labels"] == 0, 0]
    assert nose[:2].tolist() == brightest(sample["image"])


def test_crowds_and_images_without_objects_can_be_left_out(tmp_path):
    path = write_coco(tmp_path, coco_document(8))
    dataset = hr.read_coco(path, masks=True, keep_crowds=False, keep_empty=False)
    assert [sorted(labels) for labels in labels_of(dataset)] == [[2], [0, 2], [0, 2]] * 2
    assert [sample["image"] for sample in dataset] == [photo(number) for number in (1, 2, 3, 5, 6, 7)]
    whole = hr.read_coco(path, masks=True).transform("image", T.DecodeImage(), T.DrawMasks())[7]
    drawn = dataset.transform("image", T.DecodeImage(), T.DrawMasks())[5]
    assert np.array_equal(drawn["masks"], whole["masks"][~whole["iscrowd"]])


def test_a_class_has_one_label_in_all_splits(tmp_path):
    few = coco_document(2) | {"categories": [{"id": 18, "name": "dog"}]}
    path = write_coco(tmp_path, few)
    alone = hr.read_coco(path)
    assert labels_of(alone) == [[], [0]]
    train = hr.read_coco(write_coco(tmp_path, coco_document(4), "train2017"))
    assert (hr.read_coco(path).classes, labels_of(hr.read_coco(path))) == (train.classes, [[], [2]])
    assert labels_of(hr.read_coco(path, classes=["cat", "dog"])) == [[], [1]]
    assert labels_of(alone.with_classes(train.classes)) == [[], [2]]
    with pytest.raises(ValueError, match="different classes"):
        hr.concat([train, alone])
    with pytest.raises(ValueError, match="lacks its name 'dog'"):
        hr.read_coco(path, classes=["cat"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, 3]}, r"has the bbox \[1, 2, 3\]"),
        ({"bbox": [1, 2, -3, 4]}, "no negative size"),
        ({"bbox": [1, None, 3, 4]}, "has the bbox"),
        ({"image_id": 5}, "has the image_id 5, but needs the id of one of the file's images"),
        ({"category_id": [1]}, "one of the file's categories"),
        ({"iscrowd": "yes"}, "0 or 1"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "pairs of x and y"),
        ({"segmentation": [1, 2, 3, 4, 5, 6]}, "not one flat list"),
        ({"segmentation": [[1, 2, 3, 4, 5, float("nan")]]}, "not finite"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": [5]}}, "add up to 5"),
        ({"segmentation": {"size": [WIDTH, HEIGHT], "counts": [HEIGHT * WIDTH]}}, "but its image has the size"),
        ({"keypoints": [1, 2, 2], "category_id": 1}, "its category names 3"),
        ({"keypoints": [1, "x", 2]}, "finite numbers"),
    ],
)
def test_a_bad_annotation_is_named(tmp_path, change, message):
    document = coco_document(4)
    document["annotations"][3] |= change | {"id": 77}
    with pytest.raises(ValueError, match=rf"instances_val2017.json, the annotation with the id 77 .*{message}"):
        hr.read_coco(write_coco(tmp_path, document), masks=True, keypoints=True)


def test_bad_files_and_folders_are_named(tmp_path):
    document = coco_document(3)
    path = write_coco(tmp_path, document)
    with pytest.raises(FileNotFoundError, match=r"such as 0.jpg, which are not in .*annotations"):
        hr.read_coco(path, path.parent)
    (tmp_path / "val2017/1.jpg").unlink()
    with pytest.raises((hr.RecordError, OSError), match=r"1\.jpg"):
        hr.read_coco(path)[1]
    outside = [document["images"][0], {"id": 1, "file_name": "../secret.jpg"}]
    for text, message in [
        (json.dumps(document)[:-9], "not valid JSON"),
        (json.dumps(document["annotations"]), "list of results"),
        (json.dumps(document | {"images": document["images"] * 2}), "image with the id 900 is listed twice"),
        (json.dumps(document | {"images": outside, "annotations": []}), "which is outside"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            hr.read_coco(path)


def test_the_forms_of_other_writers(tmp_path):
    images = [{"id": "a", "file_name": "x\\0.jpg"}, {"id": "b", "coco_url": "http://localhost/x/1.jpg"}]
    images.append({"id": "c", "file_name": str(tmp_path / "x/2.jpg")})
    annotations = [{"image_id": "b", "category_id": 3.0, "bbox": ["1", 2, 3, 4]}]
    text = json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 3, "name": "é"}]})
    write_files(tmp_path, {f"x/{n}.jpg": photo(n) for n in range(3)})
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    dataset = hr.read_coco(tmp_path / "a.json.gz", tmp_path)
    assert [(sample["image_id"], sample["image"]) for sample in dataset] == [("abc"[n], photo(n)) for n in range(3)]
    assert (dataset.classes, dataset[1]["boxes"].tolist()) == (["é"], [[1, 2, 3, 4]])


def test_polygons_are_packed_alike_however_they_are_written(tmp_path):
    outlines = [[], [[]], [[-1.5, 0.1 + 0.2, 1 / 3, 12, 1e-7, 1e22]], [[[1, 2], [3, 4], [5, 6]]], [[1, 2], [3.25, -4]]]
    outlines += (np.random.default_rng(0).normal(size=(50, 2, 8)) * 300).tolist()
    document = coco_document(1) | {"info": 'not a key: "segmentation": [[1, 2]]'}
    common = {"image_id": 900, "category_id": 1, "bbox": [0, 0, 1, 1]}
    document["annotations"] = [common | {"segmentation": outline} for outline in outlines]
    path = write_coco(tmp_path, document)
    for layout in ({"indent": "\t"}, {"separators": (",", ":")}, {"separators": (" , ", " : ")}):
        path.write_text(json.dumps(document, **layout))
        assert hr.read_coco(path, masks=True)[0]["masks"] == hr.Masks.encode(outlines)


def test_the_stored_table_is_used_until_it_or_the_file_changes(tmp_path, monkeypatch):
    parsed, parse = [], coco.parse_coco
    monkeypatch.setattr(coco, "parse_coco", lambda *arguments: parsed.append(1) or parse(*arguments))
    path = write_coco(tmp_path, coco_document(4))
    expected = [plain(sample) for sample in hr.read_coco(path, masks=True)]
    (entry,) = (tmp_path / "cache").glob("coco-indexes-v1/*.index")
    sound = entry.read_bytes()
    flipped = [sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in (7, 60, 120, len(sound) - 20)]
    for count, content in enumerate([sound, b"", sound[:-30], *flipped], 1):
        entry.unlink()
        entry.write_bytes(content)
        assert [plain(sample) for sample in hr.read_coco(path, masks=True)] == expected
        assert len(parsed) == count
    status = path.stat()
    path.write_text(path.read_text().replace("dog", "fox"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert hr.read_coco(path, masks=True).classes[-1] == "fox"


def test_a_table_of_the_first_version_opens():
    table = read_table(ROOT / "tests/golden/annotations_v1.index", bytes(32))
    assert (table.classes, table.flip_pairs) == (["person", "train", "dog"], [[1, 2]])
    assert (table.object_offsets.tolist(), table.of_images["image_id"].tolist()) == ([0, 0, 1, 3], [900, 893, 886])
    assert sorted(table.of_objects["labels"].tolist()) == [0, 2, 2]
    assert table.blobs["file_name"].as_paths() == ["0.jpg", "1.jpg", "2.jpg"]


def test_read_and_the_commands_find_the_splits(tmp_path, capsys):
    root = tmp_path / "coco"
    write_coco(root, coco_document(8), "train2017")
    path = write_coco(root, coco_document(3))
    shutil.copy(path, path.with_name("person_keypoints_val2017.json"))
    archive = shutil.make_archive(tmp_path / "coco", "zip", tmp_path, "coco")
    for place in (root, archive):
        assert len(hr.read(place, split="train")) == 8
        assert [sample["image"] for sample in hr.read(place, split="val", masks=True)] == list(map(photo, range(3)))
    assert len(hr.read(path)) == 3

    assert app._run(["inspect", str(root)]) == 0
    output = capsys.readouterr().out
    assert "COCO, with the splits train2017, val2017" in output
    assert "2 to 6 objects each" in output
    assert f"hr.read_coco({str(path)!r})" in output
    assert app._run(["verify", str(root)]) == 0
    (root / "val2017/1.jpg").write_bytes(photo(1)[:300])
    assert app._run(["verify", str(root)]) == 1
    assert "val2017/1.jpg" in capsys.readouterr().out


def test_a_file_in_the_folder_of_each_split(tmp_path):
    for split, count in (("train", 4), ("valid", 2)):
        files = {f"{number}.jpg": photo(number + count) for number in range(count)}
        write_files(tmp_path / split, files | {"_annotations.coco.json": json.dumps(coco_document(count)).encode()})
    assert [sample["image"] for sample in hr.read(tmp_path, split="val")] == [photo(2), photo(3)]
