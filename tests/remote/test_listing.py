"""Which files a path stands for. One table of cases holds for a disk and for a bucket."""

import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import write_files

import headrace as hr
from headrace._storage.finding import Storage

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"5e" * 32 + b"\nsize 52428800\n"
LINES = b'{"id": 0}\n{"id": 1}\n'
HUB = "data/train-00000-of-00002.parquet data/train-00001-of-00002.parquet data/validation-00000-of-00001.parquet"
CLUTTER = "$RECYCLE.BIN/old.tar #recycle/old.tar .Trash-1000/old.tar _temporary/0/a.tar __MACOSX/a.tar ._a.tar"
COMPANIONS = "_SUCCESS _started_7 _committed_7 a.tar.md5 SHA256SUMS a.parquet a_stats.json cover.png README a.idx"
SUBJECTS = "algebra/test.tar algebra/train.tar unit_test/test.tar unit_test/train.tar"
GAP = "s-000.tar s-001.tar s-003.tar"
PARTS = [f"k=1/part-00000-{number:08}-c000.snappy.parquet" for number in range(3)]


def batch(path):
    return b"v1\n" + json.dumps({"path": f"file:///elsewhere/{path}", "action": "add"}).encode()


def commit(*, added=(), removed=(), **others):
    actions = [{"add": {"path": path}} for path in added] + [{"remove": {"path": path}} for path in removed]
    return "\n".join(map(json.dumps, [*actions, *({key: value} for key, value in others.items())])).encode()


def delta(*commits, first=0):
    return {f"_delta_log/{version:020}.json": content for version, content in enumerate(commits, first)}


def checkpoint(*paths):
    pq.write_table(pa.table({"add": [{"path": path, "size": 1} for path in paths]}), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def case(names, pattern, expected, *, format="tar", split=None, contents=None):
    """`expected` is the names, or an error and its text."""
    files = {**dict.fromkeys(names.split(), b"x"), **(contents or {})}
    return files, pattern, format, split, expected


def table(names, pattern, expected, log):
    return case(names, pattern, expected, format="parquet", contents=log)


REWRITTEN = delta(
    commit(added=["k=1/a.parquet", "k=2/b%20c.parquet"]), commit(added=["k=1/d.parquet"], removed=["k=1/a.parquet"])
)
REWRITTEN["k=2/b c.parquet"] = b"x"
CASES = {
    "capitals": case("a.tar b.TAR", "*.tar", "a.tar b.TAR"),
    "clutter under a glob": case(f"a.tar {CLUTTER}", "**/*.tar", "a.tar"),
    "clutter in a folder": case(f"a.tar {CLUTTER}", "", "a.tar"),
    "clutter that is spelled out": case(f"a.tar {CLUTTER}", "_temporary/*/*.tar", "_temporary/0/a.tar"),
    "companions in a folder": case(f"a.tar {COMPANIONS}", "", "a.tar"),
    "companions under a glob": case(f"a.tar {COMPANIONS}", "*", "a.tar"),
    "tables beside tars": case("0.tar 0.parquet", "", "0.parquet", format="parquet"),
    "a glob for companions": case("a.txt b.tar", "*.txt", "a.txt"),
    "leftovers": case("a.tar a.tar.part a.tar.tmp headrace.index.draft", "", "a.tar"),
    "an odd name": case("a.tar b", "", "a.tar b"),
    "only subfolders": case("x/a.tar y/z/b.tar y/notes.doc", "", "x/a.tar y/z/b.tar"),
    "two levels": case("a.tar more/b.tar", "", (ValueError, r"subfolders, such as more/b\.tar.*/\*\*")),
    "two levels, both": case("a.tar more/b.tar", "**", "a.tar more/b.tar"),
    "two levels, the upper": case("a.tar more/b.tar", "*", "a.tar"),
    "other things below": case("a.tar images/1.jpg code/run", "", "a.tar"),
    "two globs": case("a1.tar a2.tar b1.tar", ["a*", "*1.tar"], "a1.tar a2.tar b1.tar"),
    "a file and a glob": case("a.tar b.tar", ["*.tar", "a.tar"], "b.tar a.tar"),
    "a list": case("a.tar b.tar", ["b.tar", "a.tar", "b.tar"], "b.tar a.tar b.tar"),
    "a compressed copy": case("a.tar a.tar.gz", "", (ValueError, "the same data")),
    "a gap": case("a-00-of-03.tar a-02-of-03.tar", "", (FileNotFoundError, "lacks 1 .* a-01-of-03.tar")),
    "a gap under a glob": case("a-00-of-02.tar", "a-*", (FileNotFoundError, "a-01-of-02.tar")),
    "a gap in a range": case("a-00-of-03.tar a-01-of-03.tar", "a-{00..01}-of-03.tar", "a-00-of-03.tar a-01-of-03.tar"),
    "a glob for one of many": case("a-00-of-03.tar", "a-00*", "a-00-of-03.tar"),
    "numbers from 1": case("a-1-of-2.tar a-2-of-2.tar", "", "a-1-of-2.tar a-2-of-2.tar"),
    "a series over folders": case("x/a-0-of-2.tar y/a-1-of-2.tar", "", "x/a-0-of-2.tar y/a-1-of-2.tar"),
    "two writes": case("a-0-of-1.tar a-0-of-2.tar a-1-of-2.tar", "", (ValueError, "two writes")),
    "two versions": case(
        "1.0/a.tar 1.0/dataset_info.json 2.0/a.tar 2.0/dataset_info.json", "", (ValueError, "versions")
    ),
    "splits": case(HUB, "", (ValueError, "splits train, validation.*split='train'.*split='all'"), format="parquet"),
    "splits under a glob": case(HUB, "*/*.parquet", (ValueError, "splits"), format="parquet"),
    "one split": case(HUB, "", HUB.split()[2], format="parquet", split="val"),
    "all splits": case(HUB, "", HUB, format="parquet", split="all"),
    "no such split": case(HUB, "", (ValueError, "only train, validation"), format="parquet", split="test"),
    "a gap in another split": case("train-0-of-1.tar test-0-of-2.tar", "", "train-0-of-1.tar", split="train"),
    "splits in braces": case("train.tar test.tar", "{train,test}.tar", "train.tar test.tar"),
    "a split of a list": case("train.tar test.tar", ["train.tar", "test.tar"], "test.tar", split="test"),
    "split folders": case("Train/0.tar Test/0.tar", "", "Test/0.tar", split="test"),
    "a split that the path names": case("val/0.tar", "val", "val/0.tar", split="validation"),
    "a split with another name": case(
        "train.tar test.tar unsupervised.tar", "", "unsupervised.tar", split="unsupervised"
    ),
    "a split beside the rest": case("part-0.tar part-1.tar test.tar", "", (ValueError, "name no split")),
    "a word that all share": case("eval_suite-train.tar eval_suite-test.tar", "", "eval_suite-test.tar", split="test"),
    "classes": case("bus.tar car.tar test_tube.tar van.tar", "", "bus.tar car.tar test_tube.tar van.tar"),
    "partitions": case("env=dev/0.tar env=test/0.tar", "", "env=dev/0.tar env=test/0.tar"),
    "partitions by split": case("split=train/0.tar split=test/0.tar", "", (ValueError, "splits train, test")),
    "a file's name before words in folders": case(SUBJECTS, "", "algebra/test.tar unit_test/test.tar", split="test"),
    "the other split of those": case(SUBJECTS, "", "algebra/train.tar unit_test/train.tar", split="train"),
    "a glob for one of those": case(SUBJECTS, "*/train*", "algebra/train.tar unit_test/train.tar"),
    "two splits in a folder": case(
        "train_val/train.tar train_val/val.tar test/0.tar", "", "train_val/val.tar", split="val"
    ),
    "two splits in train": case("train/train.tar train/val.tar test/0.tar", "", "train/train.tar", split="train"),
    "a whole folder first": case("train/a.tar train/unit_test.tar test/a.tar", "", "test/a.tar", split="test"),
    "files that all say train": case("x_train/train.tar x_test/train.tar", "", "x_test/train.tar", split="test"),
    "the exact name": case("train-0.tar auxiliary_train-0.tar test-0.tar", "", "train-0.tar", split="train"),
    "the longer name": case("train.tar auxiliary_train.tar", "", "auxiliary_train.tar", split="auxiliary_train"),
    "no exact name": case(
        "train_images/0.tar train_masks/0.tar", "", (ValueError, "train_images or train_masks"), split="train"
    ),
    "pieces of a split": case("train.tar train_part2.tar val.tar", "", "train.tar train_part2.tar", split="train"),
    "camel case": case("trainImages.tar testImages.tar", "", (ValueError, "splits train, test")),
    "validate": case("train0000.tar validate0000.tar", "", (ValueError, "splits train, validate")),
    "counted with letters": case(
        "train00.tar trainAb.tar trainab.tar testab.tar", "", "train00.tar trainAb.tar trainab.tar", split="train"
    ),
    "nearly the word": case("train.tar trace.tar test.tar", "", "train.tar", split="train"),
    "topics": case("HumanEval.tar dev.to.tar github.com.tar", "", "HumanEval.tar dev.to.tar github.com.tar"),
    "dev beside the rest": case("data.tar data_dev.tar", "", (ValueError, "splits dev")),
    "a split of several folders": case("train/a.tar val/a.tar", ["train", "val"], "train/a.tar", split="train"),
    "a split that none of them has": case(
        "train/a.tar val/a.tar", ["train", "val"], (ValueError, "no split"), split="test"
    ),
    "a gap without a total": case(GAP, "", (FileNotFoundError, r"s-002\.tar.*brace range")),
    "that gap, spelled out": case(GAP, "s-00[013].tar", GAP),
    "that gap, indexed": case(f"{GAP} headrace.index", "", GAP),
    "that gap, filled elsewhere": case(
        "a/000.tar a/001.tar a/003.tar b/002.tar", "", "a/000.tar a/001.tar a/003.tar b/002.tar"
    ),
    "a few of many": case("000.tar 007.tar 019.tar", "", "000.tar 007.tar 019.tar"),
    "an unfinished shard": case("a.tar b.tar.part", "", (FileNotFoundError, r"b\.tar\.part is unfinished.*list")),
    "other unfinished files": case("a.tar notes.txt.part b.zip.part", "", "a.tar"),
    "a stream of Spark": table(
        " ".join(PARTS),
        "",
        PARTS[:2],
        {"_spark_metadata/9.compact": batch(PARTS[0]), "_spark_metadata/10": batch(PARTS[1])},
    ),
    "other JSON beside JSON Lines": case(
        "",
        "",
        "a.jsonl",
        format="jsonl",
        contents={
            "a.jsonl": LINES,
            "annotations.json": b'[{"box": 1}]',
            "raw/export.json": b'[{"id": 0}]',
            "words.json": b'{"' + b"w" * 2**21 + b'": 0}',
        },
    ),
    "tokens": case("train.bin val.bin meta.pkl", "", "train.bin", format="tokens", split="train"),
    "a pointer": case("a.tar", "", (ValueError, r"b\.tar is a pointer of Git LFS"), contents={"b.tar": POINTER}),
    "jobs of Databricks": case(
        "_started_1 _started_2 _started_3 a-tid-1.tar b-tid-2.tar c-tid-3.tar",
        "",
        "b-tid-2.tar",
        contents={"_committed_2": b'{"added": ["b-tid-2.tar"], "removed": ["a-tid-1.tar"]}'},
    ),
    "data that is named like a description": case(
        "", "*.json", "a.json manifest.json", format="jsonl", contents={"a.json": LINES, "manifest.json": LINES}
    ),
    "Spark's JSON": case("_committed_7 part-0.json", "", "part-0.json", format="jsonl"),
    "JSON beside JSON Lines": case(
        "dataset_info.json",
        "",
        "a.jsonl b.json c.json",
        format="jsonl",
        contents={"a.jsonl": LINES, "b.json": LINES, "c.json": b'{"id": 2}', "notes.json": b'{\n  "by": "me"\n}'},
    ),
    "an array beside JSON Lines": case(
        "", "", (ValueError, r"b\.json"), format="jsonl", contents={"a.jsonl": LINES, "b.json": b'[\n {"id": 2}]'}
    ),
    "Delta": table(
        "k=1/a.parquet k=1/d.parquet k=1/never.parquet", "", ["k=1/d.parquet", "k=2/b c.parquet"], REWRITTEN
    ),
    "Delta, one partition": table("k=1/a.parquet k=1/d.parquet", "k=1/*.parquet", "k=1/d.parquet", REWRITTEN),
    "Delta, a lost file": table("k=1/a.parquet", "", (FileNotFoundError, r"k=1/d\.parquet"), REWRITTEN),
    "Delta, a checkpoint": table(
        "a.parquet b.parquet c.parquet",
        "*.parquet",
        "b.parquet",
        {f"_delta_log/{9:020}.checkpoint.parquet": checkpoint("a.parquet", "b.parquet")}
        | delta(commit(removed=["a.parquet"]), first=10),
    ),
    "Delta, a lost commit": table("a.parquet", "", (ValueError, "lacks"), delta(commit(added=["a.parquet"]), first=1)),
    "Delta, deletion vectors": table(
        "a.parquet",
        "",
        (ValueError, "deletion vectors"),
        delta(commit(add={"path": "a.parquet", "deletionVector": {"cardinality": 1}})),
    ),
    "Iceberg": case("data/a.parquet metadata/v1.metadata.json", "", (ValueError, "Iceberg"), format="parquet"),
}


def test_a_disk_and_a_bucket_give_the_same_files(server):
    """One server serves all cases, as stopping one takes longer than a case."""
    for number, (name, (files, pattern, format, split, expected)) in enumerate(CASES.items()):
        for root in (str(write_files(server.bucket / str(number), files)), f"s3://bucket/{number}"):
            paths = f"{root}/{pattern}" if isinstance(pattern, str) else [f"{root}/{each}" for each in pattern]
            storage = Storage(server.s3_options, split, format)
            if isinstance(expected, tuple):
                with pytest.raises(expected[0], match=expected[1]):
                    pytest.fail(f"{name}: {storage.shards(paths)}")
            else:
                found = [file.path.removeprefix(f"{root}/") for file in storage.shards(paths)]
                assert found == (expected.split() if isinstance(expected, str) else expected), (name, root)


def test_a_link_to_a_folder_does_not_repeat_its_shards(tmp_path):
    write_files(tmp_path, {"v2/a.jsonl": LINES})
    (tmp_path / "latest").symlink_to("v2")
    assert len(hr.read_jsonl(tmp_path / "*/*.jsonl")) == 2


def test_what_cannot_be_read_yet_is_pointed_out(tmp_path, monkeypatch):
    write_files(tmp_path, {"open/a.jsonl": LINES, "locked/c.jsonl": LINES})
    scandir = os.scandir

    def guarded(path):
        if str(path).rstrip("/").endswith("locked"):
            raise PermissionError(path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    with pytest.raises(PermissionError, match=r"locked may not be listed.*narrower glob"):
        hr.read_jsonl(tmp_path / "**/*.jsonl")
    assert len(hr.read_jsonl(tmp_path / "op*/*.jsonl")) == 2


def test_a_held_out_folder_in_a_bucket_has_the_labels_of_the_training_folder(server):
    write_files(server.bucket, dict.fromkeys(["train/cat/0.jpg", "train/dog/1.jpg", "val/dog/2.jpg"], b"x"))
    write_files(server.bucket, {"alone/val/dog/2.jpg": b"x"})
    found = [hr.read_images(f"s3://bucket/{path}", storage_options=server.s3_options) for path in ("val", "alone/val")]
    assert [dataset.classes for dataset in found] == [["cat", "dog"], ["dog"]]
