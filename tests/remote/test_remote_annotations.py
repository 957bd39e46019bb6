"""The formats of COCO and YOLO in a store."""

import pickle

import pytest
from annotated_files import coco_document, photo, write_coco, yolo_files
from support import write_files

import headrace as hr


def test_coco_in_a_bucket_takes_no_request_for_each_image(server):
    write_coco(server.bucket / "coco", coco_document(40))
    dataset = hr.read("s3://bucket/coco", storage_options=server.s3_options, masks=True)
    assert len(server.served) < 40
    assert [(sample["image"], len(sample["boxes"])) for sample in dataset] == [(photo(n), n % 4) for n in range(40)]
    (server.bucket / "coco/val2017/9.jpg").unlink()
    with pytest.raises(FileNotFoundError, match=r"instances_val2017.json names an image .*9\.jpg"):
        hr.read("s3://bucket/coco", storage_options=server.s3_options)


def test_coco_on_a_web_server_keeps_its_token(server):
    write_coco(server.bucket, coco_document(3))
    dataset = hr.read_coco(f"{server.url}/bucket/annotations/instances_val2017.json?token=hidden")
    assert [sample["image"] for sample in dataset] == list(map(photo, range(3)))
    assert "hidden" not in dataset[0]["path"] + dataset.explain()
    assert b"hidden" not in pickle.dumps(dataset)


def test_yolo_in_a_bucket_downloads_its_labels_once(server):
    settings = b"train: ../train/images\nval: ../val/images\nnames: [a, b, c]"
    write_files(server.bucket / "pets", yolo_files(40, "{split}/images", "{split}/labels") | {"data.yaml": settings})
    hr.read_yolo("s3://bucket/pets/data.yaml", split="train", storage_options=server.s3_options)
    before = len(server.served)
    train = hr.read_yolo("s3://bucket/pets/data.yaml", split="train", storage_options=server.s3_options)
    assert len(server.served) - before < 10
    assert [sample["labels"].tolist() for sample in train] == [[], [], [1], [2, 0]] * 10
    assert train[7]["image"] == photo(7)
    assert len(hr.read("s3://bucket/pets", split="val", storage_options=server.s3_options)) == 3
