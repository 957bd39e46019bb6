"""`read_meta_dataset` on folders that TensorFlow wrote."""

import enum
import gzip
import json
import os
import pickle
import shutil
import struct

import numpy as np
import pytest
from meta_dataset_files import spec_for, tagged_image, write_meta_dataset
from slow_server import SlowServer
from support import SHARED, example, headrace_command, needs_shared, plain, run_python, tensorflow, write_records

import headrace as hr
import headrace.transforms as T
from headrace._sources import indexing
from headrace._sources.meta_dataset.spec import parse_spec
from headrace._sources.tfrecord import summary

COUNTS = [3, 1, 4, 2, 5, 2, 6, 1, 2, 3, 2, 4]
SPEC = "dataset_spec.json"
KINDS = {
    "plain": {"splits": (7, 2, 3)},
    "bi-level": {"splits": (2, 1, 2), "superclasses": [4, 3, 2, 1, 2]},
    "graph": {
        "graphs": [
            {"root": ["b", "a", 6], "a": [3, 0, 2], "b": [5, 2, "c"], "c": [4, 1]},
            {"v": [8, 7]},
            {"t": ["u"], "u": [9, 11, 10]},
        ]
    },
}
LABELS = {"train": range(7), "valid": range(7, 9), "test": range(9, 12)}


@pytest.fixture
def folder(tmp_path, cache):
    return write_meta_dataset(tmp_path / "toy", COUNTS, **KINDS["plain"])


def rows(dataset):
    return [(int(sample["label"]), sample["image"]) for sample in dataset]


def expected(split):
    return [(label, tagged_image(label, n)) for label in LABELS[split] for n in range(COUNTS[label])]


def groups(hierarchy):
    return {name: labels.tolist() for name, labels in hierarchy.groups.items()}


def source(folder, split="train", **options):
    return hr.read_meta_dataset(folder, split, **options)._node.source


def edit(folder, change):
    spec = json.loads((folder / SPEC).read_text())
    change(spec)
    (folder / SPEC).write_text(json.dumps(spec))


@pytest.mark.parametrize("kind", KINDS)
def test_every_split_of_every_kind(tmp_path, kind):
    write_meta_dataset(tmp_path, COUNTS, **KINDS[kind])
    names = [f"n{label:08}" if kind == "graph" else f"class{label}" for label in range(12)]
    for split in LABELS:
        dataset = hr.read_meta_dataset(tmp_path, split)
        assert dataset.schema == {"image": hr.Feature(bytes), "label": hr.Feature("int64")}
        assert (rows(dataset), list(dataset.classes)) == (expected(split), names)


def test_names_of_splits(folder):
    Split = enum.Enum("Split", ["TRAIN", "VALID", "TEST"])
    for name in ("VALID", "Validation", "val", Split.VALID):
        assert rows(hr.read_meta_dataset(folder, name)) == expected("valid")
    with pytest.raises(ValueError, match="'train', 'valid' or 'test'; got 'dev'"):
        hr.read_meta_dataset(folder, "dev")
    with pytest.raises(TypeError, match="got 0"):
        hr.read_meta_dataset(folder, 0)


def test_hierarchies(tmp_path):
    flat, bilevel, graph = (write_meta_dataset(tmp_path / kind, COUNTS, **KINDS[kind]) for kind in KINDS)
    assert source(flat).hierarchy is None
    assert groups(source(bilevel, "test").hierarchy) == {"super3": [9], "super4": [10, 11]}
    spans = {"a": [0, 2, 3], "b": [1, 2, 4, 5], "c": [1, 4], "root": [*range(7)]}
    assert list(groups(source(graph).hierarchy).items()) == list(spans.items())
    assert groups(source(graph, "test").hierarchy) == {"t": [9, 10, 11], "u": [9, 10, 11]}
    assert (source(bilevel).hierarchy.is_graph, source(graph).hierarchy.is_graph) == (False, True)

    edit(bilevel, lambda spec: spec["superclass_names"].update({"1": "super0"}))
    assert groups(source(bilevel).hierarchy) == {"super0 (0)": [0, 1, 2, 3], "super0 (1)": [4, 5, 6]}
    edit(graph, lambda spec: spec["class_names"].update({"7": "n00000008", "8": "n00000007"}))
    assert groups(parse_spec((graph / SPEC).read_bytes()).classes.hierarchies["valid"]) == {"v": [8, 7]}


def test_ids_count_in_numeric_order_whatever_the_order_of_keys():
    spec = spec_for([1] * 78, (2, 9, 1), superclasses=range(1, 13))
    classes = parse_spec(json.dumps(spec, sort_keys=True).encode()).classes
    assert classes.splits == {"train": range(3), "valid": range(3, 66), "test": range(66, 78)}
    assert classes.names[10] == "class10"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_spec_as_editors_save_it(folder, encoding):
    text = (folder / SPEC).read_text().replace('"class0"', '"é"').replace('"class1"', "1").replace("\n", "\r\n")
    (folder / SPEC).write_bytes(text.encode(encoding))
    assert list(hr.read_meta_dataset(folder / SPEC, "test").classes[:2]) == ["é", "1"]


def test_the_label_is_that_of_the_file_and_needs_no_reading(folder):
    write_records(folder / "7.tfrecords", [example(image=b"x", label=0)])
    dataset = hr.read_meta_dataset(folder, "valid")
    assert rows(dataset)[0] == (7, b"x")
    dataset = hr.read_meta_dataset(folder, "valid")
    shutil.rmtree(folder)
    assert next(iter(dataset.batch(3).to_numpy("label"))).tolist() == [7, 8, 8]


def test_classes_without_images(tmp_path):
    write_meta_dataset(tmp_path, [0, 2, 0, 0, 1, 0])
    assert [label for label, _ in rows(hr.read_meta_dataset(tmp_path, "train"))] == [1, 1, 4]


def test_only_the_files_of_the_split_are_needed_and_they_may_be_compressed(folder):
    before = source(folder, "test").fingerprint
    (folder / "0.tfrecords").unlink()
    (folder / "9.tfrecords").write_bytes(gzip.compress((folder / "9.tfrecords").read_bytes()))
    assert rows(hr.read_meta_dataset(folder, "test")) == expected("test")
    assert source(folder, "test").fingerprint == before


@pytest.mark.parametrize("size", [1, 3])
def test_embeddings(tmp_path, size):
    write_meta_dataset(tmp_path, [2, 1, 2], (1, 2, 0), embedding=lambda label, n: [label + n / 2] * size)
    dataset = hr.read_meta_dataset(tmp_path, "valid")
    assert dataset.schema == {"image/embedding": hr.Feature("float32", (size,)), "label": hr.Feature("int64")}
    wanted = {"image/embedding": np.float32([[1], [2], [2.5]]).repeat(size, 1), "label": np.array([1, 2, 2])}
    assert plain(next(iter(dataset.batch(3)))) == plain(wanted)


def test_a_count_that_disagrees(folder):
    edit(folder, lambda spec: spec["images_per_class"].update({"2": 5, "4": 4}))
    with pytest.raises(ValueError, match=r"toy/2.tfrecords holds 4 records, .* class 2 \('class2'\) 5. In all, 2 of"):
        hr.read_meta_dataset(folder, "train")


def test_a_missing_file(folder):
    (folder / "10.tfrecords").unlink()
    with pytest.raises(FileNotFoundError, match=r"toy/10.tfrecords, the file of class 10 \('class10'\), is missing.$"):
        hr.read_meta_dataset(folder, "test")


def test_a_truncated_file(folder):
    os.truncate(folder / "10.tfrecords", (folder / "10.tfrecords").stat().st_size - 9)
    with pytest.raises(hr.RecordError, match=r"10.tfrecords, record 1 .* truncated.* class 10 \('class10'\)"):
        hr.read_meta_dataset(folder, "test")


@pytest.mark.parametrize(
    ("payload", "message"), [(example(picture=b"x"), r"hold \{'picture'"), (b"\xff\xff", "not tf.train.Example")]
)
def test_records_of_another_kind(folder, payload, message):
    for label in LABELS["valid"]:
        write_records(folder / f"{label}.tfrecords", [payload] * COUNTS[label])
    with pytest.raises(ValueError, match=rf"class 7 .*/7.tfrecords .*{message}"):
        hr.read_meta_dataset(folder, "valid")


@pytest.mark.parametrize(
    ("payload", "message"),
    [(example(label=8), "this one holds {'label'"), (example(image=[b"a", b"b"]), "holds"), (b"\xff\xff", "Example")],
)
def test_one_odd_record_is_named_when_it_is_read(folder, payload, message):
    write_records(folder / "8.tfrecords", [example(image=b"x"), payload])
    dataset = hr.read_meta_dataset(folder, "valid")
    with pytest.raises(hr.RecordError, match=f"8.tfrecords, record 1 .*{message}") as raised:
        list(dataset)
    assert "features" not in str(raised.value)


def test_a_flipped_byte_in_the_first_record(folder):
    content = bytearray((folder / "0.tfrecords").read_bytes())
    content[60] ^= 1
    (folder / "0.tfrecords").write_bytes(content)
    dataset = hr.read_meta_dataset(folder, "train")
    with pytest.raises(hr.RecordError, match=r"0\.tfrecords, record 0"):
        list(dataset)
    assert len(list(hr.read_meta_dataset(folder, "train", verify=False))) == len(dataset)


def test_empty_splits(tmp_path):
    write_meta_dataset(tmp_path, [0, 2], (0, 1, 1))
    for split, lacking in (("train", "classes"), ("valid", "images")):
        with pytest.raises(ValueError, match=f"{SPEC} gives the split '{split}' no {lacking}. Use 'test'."):
            hr.read_meta_dataset(tmp_path, split)


def test_folders_without_a_spec(folder):
    with pytest.raises(FileNotFoundError, match=r"Name one of the data sets in it: toy\."):
        hr.read_meta_dataset(folder.parent, "train")
    for path in (folder / "nowhere", folder / "0.tfrecords"):
        with pytest.raises(FileNotFoundError, match=f"no {SPEC} in {path}.$"):
            hr.read_meta_dataset(path, "train")


def test_a_pickled_spec_is_not_loaded(folder):
    class Marks:
        def __reduce__(self):
            return os.mkdir, (str(folder / "loaded"),)

    (folder / "dataset_spec.pkl").write_bytes(pickle.dumps(Marks()))
    assert len(hr.read_meta_dataset(folder, "valid")) == 3
    (folder / SPEC).unlink()
    with pytest.raises(ValueError, match=r"dataset_spec.pkl is a pickle.*convert_from_pkl=True"):
        hr.read_meta_dataset(folder, "valid")
    assert not (folder / "loaded").exists()


ROOT_NODE, VALID_ROOT = ("split_subgraphs", "TRAIN", 0), ("split_subgraphs", "VALID", 0)
LONE_NODE = {"wn_id": "v", "children_ids": [], "parents_ids": []}


@pytest.mark.parametrize(
    ("kind", "path", "value", "message"),
    [
        ("plain", ["__class__"], "Other", "__class__ must be one of DatasetSpecification, "),
        ("plain", ["class_names"], None, "the spec lacks 'class_names'"),
        ("plain", ["class_names"], ["a"], r'class_names must be an object, not \["a"\]'),
        ("plain", ["class_names", "3"], {}, r"class_names\['3'\] must be text"),
        ("plain", ["file_pattern"], "{}_{}.tfrecords", "pools or shards"),
        ("plain", ["file_pattern"], "../{}", "file_pattern must be a name"),
        ("plain", ["images_per_class", "2"], {"train": 3, "test": 1}, r"class 2 into the pools \['train', 'test'\]"),
        ("plain", ["images_per_class", "2"], None, "images_per_class has 11 entries"),
        *(("plain", ["images_per_class", "2"], bad, "whole number") for bad in (-1, 1.5, "4", True, float("inf"))),
        ("plain", ["classes_per_split", "TRAIN"], 6, "12 entries, but classes_per_split adds up to 11"),
        ("plain", ["classes_per_split", "TRAIN"], 10**30, "12 entries, but classes_per_split adds up to"),
        ("plain", ["classes_per_split", "train"], 7, "TRAIN, VALID and TEST, not 'train'"),
        ("bi-level", ["superclasses_per_split", "TEST"], 3, "5 entries, but superclasses_per_split adds up to 6"),
        ("bi-level", ["classes_per_superclass", "0"], 5, "12 entries, but classes_per_superclass adds up to 13"),
        ("graph", ["split_subgraphs", "TRAIN", 3, "children_ids"], ["root"], "has a cycle: .*root > b.*"),
        ("graph", [*VALID_ROOT, "children_ids"], ["v"], "has a cycle: v > v"),
        ("graph", [*VALID_ROOT, "children_ids"], ["x"], "v has the child x, which is not a node of this split"),
        ("graph", [*VALID_ROOT, "children_ids"], ["n00000007"], "n00000008 has the parent v, which does not have it"),
        ("graph", [*ROOT_NODE, "wn_id"], "a", "has the node a twice"),
        ("graph", [*ROOT_NODE, "children_ids"], "a", r"\['TRAIN'\]\[0\]\['children_ids'\] must be a list"),
        ("graph", ["split_subgraphs", "TEST"], [LONE_NODE], "the node v is in more than one"),
        ("graph", ["class_names", "7"], "n00000001", "gives n00000001 to more than one class"),
        ("graph", ["class_names", "7"], "other", "7 to 8, but its leaf n00000007 is not in class_names"),
        ("graph", ["images_per_class", "TEST", "n00000009"], None, r"images_per_class\['TEST'\] lacks 'n00000009'"),
    ],
)
def test_bad_specs(tmp_path, kind, path, value, message):
    holder = spec = spec_for(COUNTS, **KINDS[kind])
    for key in path[:-1]:
        holder = holder[key]
    if value is None:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    (tmp_path / SPEC).write_text(json.dumps(spec))
    with pytest.raises(ValueError, match=f"{SPEC}: .*{message}"):
        hr.read_meta_dataset(tmp_path, "train")


def test_a_leaf_with_the_id_of_another_split():
    spec = spec_for([1] * 4, graphs=[{"a": [0, 2]}, {"b": [1, 3]}])
    with pytest.raises(ValueError, match="train has the classes 0 to 1, but its leaf n00000002 is class 2"):
        parse_spec(json.dumps(spec).encode())


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "valid JSON"), (b"\x80\x03c", "valid JSON"), (b"[]", "an object"), (b'{"a":1,"a":2}', "'a' appears twice")],
)
def test_specs_that_do_not_parse(tmp_path, content, message):
    (tmp_path / SPEC).write_bytes(content)
    with pytest.raises(ValueError, match=f"{SPEC}: .*{message}"):
        hr.read_meta_dataset(tmp_path, "train")


def write_other_tools_indexes(folder):
    """As pytorch-meta-dataset's."""
    for path in folder.glob("*.tfrecords"):
        sizes = [len(record.numpy()) + 16 for record in tensorflow().data.TFRecordDataset(str(path))]
        path.with_suffix(".index").write_text("".join(f"{sum(sizes[:n])} {size}\n" for n, size in enumerate(sizes)))


@pytest.mark.parametrize("index", ["none", "sidecar", "text"])
def test_urls_give_the_same_data_and_fingerprint(tmp_path, cache, index):
    folder = write_meta_dataset(tmp_path / "served/bucket/toy", COUNTS, **KINDS["graph"])
    fingerprint = source(folder, "train").fingerprint
    if index == "sidecar":
        assert headrace_command("index", folder)[0] == 0
    elif index == "text":
        write_other_tools_indexes(folder)
    with SlowServer(tmp_path / "served") as server:
        for url, options in ((f"{server.url}/bucket/toy", None), ("s3://bucket/toy/", server.s3_options)):
            server.served.clear()
            dataset = hr.read_meta_dataset(url, "train", storage_options=options)
            assert len(list(dataset.to_numpy("label"))) == len(dataset)
            if index != "none":
                assert not [r for r in server.served if r.method == "GET" and r.path.endswith("6.tfrecords")]
            assert (rows(dataset), dataset._node.source.fingerprint) == (expected("train"), fingerprint)
            (folder / "8.tfrecords").unlink(missing_ok=True)
            with pytest.raises(FileNotFoundError, match=r"8\.tfrecords, the file of class 8"):
                hr.read_meta_dataset(url, "valid", storage_options=options)
            with pytest.raises(FileNotFoundError, match=f"no {SPEC} in"):
                hr.read_meta_dataset(url.replace("toy", "other"), "valid", storage_options=options)


def write_pinned(folder, kind="graph"):
    """Its bytes depend on no image encoder."""
    return write_meta_dataset(folder, COUNTS, **KINDS[kind], image=lambda label, n: bytes([label, n]) * (n + 1))


def test_a_saved_state_resumes_on_another_mount(tmp_path):
    """This state was released: a change of the fingerprint breaks users' checkpoints."""
    loader = hr.read_meta_dataset(write_pinned(tmp_path), "test").shuffle().batch(2).to_numpy("image")
    loader.load_state_dict(
        {
            "version": 1,
            "seed": 3,
            "epoch": 0,
            "delivered": 4,
            "fingerprint": "123cf4b938d095c0c64278ae57bdfaf6",
            "dataset": "read_meta_dataset(toy, test)[9 records].shuffle()",
        }
    )
    assert [tuple(image[:2]) for batch in loader for image in batch] == [(10, 1), (9, 2), (11, 0), (11, 2), (11, 3)]


def test_the_fingerprint_tells_data_apart(tmp_path):
    folders = [write_pinned(tmp_path / kind, kind) for kind in KINDS]
    folders += [
        write_meta_dataset(tmp_path / f"{n}", COUNTS, (7, 2, 3), embedding=lambda *_, n=n: n) for n in (0.0, 1.0)
    ]
    assert len({source(folder, split).fingerprint for folder in folders for split in LABELS}) == 15


def test_a_cache_on_disk_notices_a_changed_record(tmp_path):
    for last in (1, 2):
        write_meta_dataset(tmp_path / "toy", [2, 2], image=lambda label, n, last=last: bytes([label * n * last]))
        decoded = hr.read_meta_dataset(tmp_path / "toy", "train").transform("image", T.DecodeRaw("uint8", ()))
        assert [int(sample["image"]) for sample in decoded.cache(tmp_path / "kept")] == [0, 0, 0, last]


def test_it_can_be_sent_to_another_process(folder):
    assert rows(pickle.loads(pickle.dumps(hr.read_meta_dataset(folder, "test")))) == expected("test")


@pytest.mark.parametrize("size", [100, 40_000], ids=["mapped", "read"])
def test_3000_classes_with_256_descriptors(tmp_path, cache, size):
    folder = write_meta_dataset(tmp_path / "toy", [2], image=lambda _, n: bytes([n]) * size)
    for label in range(1, 3000):
        os.link(folder / "0.tfrecords", folder / f"{label}.tfrecords")
    (folder / SPEC).write_text(json.dumps(spec_for([2] * 3000)))
    code = """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        import headrace as hr
        batches = hr.read_meta_dataset(sys.argv[1], "train").shuffle().batch(500).to_numpy(("image", "label"))
        print(len({(image[0], label) for images, labels in batches for image, label in zip(images, labels.tolist())}))
    """
    assert run_python(code, folder).stdout.split() == ["6000"]


class TestOneEntryForManyFiles:
    @pytest.fixture(autouse=True)
    def looked_up(self, monkeypatch):
        """The files whose own entries were looked for."""
        monkeypatch.setattr(summary, "_FEWEST_FILES", 2)
        monkeypatch.setattr(summary, "_SETTLED_NS", 0)
        files, from_cache = [], indexing._from_cache
        monkeypatch.setattr(indexing, "_from_cache", lambda file, how: files.append(file) or from_cache(file, how))
        return files

    def test_it_replaces_the_entries_of_the_files(self, folder, looked_up):
        (folder / "1.tfrecords").write_bytes(gzip.compress((folder / "1.tfrecords").read_bytes()))
        key = source(folder).cache_key()
        looked_up.clear()
        assert (rows(hr.read_meta_dataset(folder, "train")), source(folder).cache_key()) == (expected("train"), key)
        assert not looked_up

    def test_a_rewritten_file_is_indexed_again(self, folder):
        path = write_records(folder / "8.tfrecords", [example(image=b"a"), example(image=b"bcd")])
        source(folder, "valid")
        before = path.stat()
        while path.stat().st_ctime_ns == before.st_ctime_ns:
            write_records(path, [example(image=b"abc"), example(image=b"d")])
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert rows(hr.read_meta_dataset(folder, "valid"))[1:] == [(8, b"abc"), (8, b"d")]

    def test_other_classes_in_the_split(self, folder):
        for train in (7, 5, 8):
            edit(folder, lambda spec, n=train: spec["classes_per_split"].update(TRAIN=n, VALID=9 - n))
            assert len(hr.read_meta_dataset(folder, "train")) == sum(COUNTS[:train])

    @pytest.mark.parametrize("damage", [lambda b: b[:-8], lambda b: b[:-8] + struct.pack("<q", 5), lambda b: b""])
    def test_a_damaged_entry_is_made_again(self, folder, cache, damage):
        source(folder)
        [entry] = cache.glob("*/*.all.index")
        entry.write_bytes(damage(sound := entry.read_bytes()))
        assert rows(hr.read_meta_dataset(folder, "train")) == expected("train")
        assert entry.read_bytes() == sound

    def test_none_is_made_of_fresh_files_or_of_other_tools_indexes(self, folder, cache, monkeypatch):
        write_other_tools_indexes(folder)
        source(folder)
        for path in folder.glob("*.index"):
            path.unlink()
        monkeypatch.setattr(summary, "_SETTLED_NS", 10**12)
        source(folder)
        assert not list(cache.glob("*/*.all.index"))


def published(name):
    return parse_spec((SHARED / "corpus/meta-dataset" / name / SPEC).read_bytes()).classes


@needs_shared
@pytest.mark.parametrize(
    ("name", "sizes", "images"),
    [
        ("dtd", [33, 7, 7], 5640),
        ("fungi", [994, 200, 200], 89_760),
        ("ilsvrc_2012", [712, 158, 130], 1_280_764),
        ("ilsvrc_2012_v2", [1000, 0, 0], 1_280_764),
        ("omniglot", [883, 81, 659], 32_460),
        ("traffic_sign", [0, 0, 43], 39_209),
    ],
)
def test_published_specs(name, sizes, images):
    classes = published(name)
    assert ([len(labels) for labels in classes.splits.values()], sum(classes.counts)) == (sizes, images)


@needs_shared
def test_published_hierarchies():
    def eligible(name):
        spans = [[g for g in groups(h).values() if 5 <= len(g) <= 392] for h in published(name).hierarchies.values()]
        return [(len(each), len({label for span in each for label in span})) for each in spans]

    assert eligible("ilsvrc_2012") == [(113, 712), (18, 158), (15, 130)]
    assert eligible("ilsvrc_2012_v2")[0] == (145, 994)
    assert eligible("omniglot") == [(25, 883), (5, 81), (20, 659)]
