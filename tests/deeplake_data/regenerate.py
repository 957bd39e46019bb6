"""Writes tiny data sets with the installed Deep Lake, 3 or 4, and notes what Deep Lake itself reads from them.

    python tests/deeplake_data/regenerate.py

Run it once in an environment with deeplake 3.9.52, and once in one with deeplake 4.7.4. Each replaces its archive
here. With `--histories 200 --into FOLDER` it writes more random histories, which the tests take if
HEADRACE_DEEPLAKE_DATA names that folder.

Both releases call home, so the script runs itself again in a network namespace that has no way out.
"""

import argparse
import io
import json
import os
import random
import socket
import sys
import tarfile
import tempfile
import time
import wave
from contextlib import suppress
from pathlib import Path

import numpy as np

RNG = np.random.default_rng(0)
NUMBER_TYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64"),
]
NAMES = ["cat", "dog", "émeu"]
TEXTS = ["a", "naïve 猫", "", "two\n\0lines"]
OBJECTS = [{"a": 1}, {"b": [1.5, None, "x"]}, {}, {"c": {"d": True}}]
ROWS = 23
CASES = []


def numbers(*shape, dtype="uint8"):
    return RNG.integers(0, 2 if dtype == "bool" else 100, shape).astype(dtype)


def sound():
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(numbers(40, dtype="int16").tobytes())
    return content.getvalue()


def as_json(value):
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {"shape": value.shape, "values": value.ravel().tolist()}
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    if hasattr(value, "to_dict"):
        return {"object": value.to_dict()}
    if isinstance(value, list | np.ndarray):
        return [as_json(item) for item in value]
    return value


def note(name, columns, /, **arguments):
    values = {column: [as_json(value) for value in rows] for column, rows in columns.items()}
    CASES.append({"name": name, "arguments": arguments, "columns": values})


def value_3(tensor, row):
    sample = tensor[row]
    if tensor.meta.is_link:
        return sample.path()[0]
    if tensor.base_htype == "audio":
        return bytes(sample.tobytes())
    if tensor.base_htype == "text":
        return sample.data()["value"]
    if tensor.base_htype in ("json", "list", "tag"):
        return {"object": sample.data()["value"]}
    return sample.numpy(aslist=True)


def note_3(deeplake, name, **arguments):
    dataset = deeplake.load(name, read_only=True, verbose=False)
    if arguments:
        dataset.checkout(arguments.get("version") or arguments["branch"])
    tensors = dataset.tensors.items()
    note(name, {key: [value_3(tensor, row) for row in range(len(dataset))] for key, tensor in tensors}, **arguments)


def write_3(deeplake, histories):
    def write(name, tensors):
        dataset = deeplake.empty(name, verbose=False)
        with dataset:
            for key, (options, values) in tensors.items():
                tensor = dataset.create_tensor(key, create_sample_info_tensor=False, **options)
                for value in values:
                    tensor.append(value)
        note_3(deeplake, name)
        return dataset

    Path("sound.wav").write_bytes(sound())
    wav = deeplake.read("sound.wav")
    wav._shape, wav._typestr = (40, 1), "<f4"  # Or Deep Lake would need PyAV to find them out.
    images = [numbers(3 + n, 5, 3) for n in range(4)]
    ragged = [numbers(n, 2, dtype="int16") for n in (2, 0, 2, 1)]
    boxes = [numbers(2, 4, dtype="float32"), None, numbers(1, 4, dtype="float32"), np.zeros((0, 4), "float32")]
    types = {dtype: ({"dtype": dtype}, numbers(4, dtype=dtype)) for dtype in NUMBER_TYPES}
    for compression in ("png", "jpeg", "webp", "bmp", "lz4", None):
        types[f"image_{compression}"] = ({"htype": "image", "sample_compression": compression}, images)
    for compression in ("png", "jpeg", "lz4"):
        types[f"image_chunk_{compression}"] = ({"htype": "image", "chunk_compression": compression}, images)
    for option in ("sample_compression", "chunk_compression"):
        types[f"text_{option}"] = ({"htype": "text", option: "lz4"}, TEXTS)
        types[f"ragged_{option}"] = ({option: "lz4"}, ragged)
        types[f"fixed_{option}"] = ({option: "lz4"}, numbers(4, 2, 3))
    types |= {
        "labels": ({"htype": "class_label", "class_names": NAMES, "chunk_compression": "lz4"}, [0, "émeu", 1, 1]),
        "many_labels": ({"htype": "class_label"}, [[0, 1], [2], [], [1, 1, 2]]),
        "text": ({"htype": "text"}, TEXTS),
        "json": ({"htype": "json"}, OBJECTS),
        "list": ({"htype": "list"}, [[1, "a"], [], [2], [[3]]]),
        "tag": ({"htype": "tag"}, [["a"], ["b", "c"], ["d"], ["e"]]),
        "ragged": ({}, ragged),
        "late": ({"dtype": "int16"}, [None, None, ragged[0], None]),
        "group/boxes": ({"htype": "bbox"}, boxes),
        "mask": ({"htype": "binary_mask", "sample_compression": "lz4"}, numbers(4, 3, 3, 2, dtype="bool")),
        "embedding": ({"htype": "embedding"}, numbers(4, 5, dtype="float32")),
        "polygon": ({"htype": "polygon"}, [[numbers(n, 2, dtype="float32"), numbers(3, 2)] for n in (3, 4, 5, 3)]),
        "sound": ({"htype": "audio", "sample_compression": "wav"}, [wav] * 4),
        "sequence": ({"htype": "sequence"}, [list(numbers(n, 2)) for n in (1, 3, 3, 2)]),
        "frames": ({"htype": "sequence[image]", "sample_compression": "png"}, [images[:n] for n in (1, 2, 1, 3)]),
        "link": (
            {"htype": "link[image]", "sample_compression": "png", "verify": False, "create_shape_tensor": False},
            [deeplake.link(f"photos/{n}.png") for n in range(4)],
        ),
    }
    dataset = write("types", types)
    CASES[-1]["arguments"]["version"] = dataset.commit()
    with dataset:
        for key in ("image_png", "image_lz4", "image_chunk_png", "ragged", "text_chunk_compression", "many_labels"):
            dataset[key][3] = types[key][1][0]
        dataset.pop(1)
    note_3(deeplake, "types")

    small = {"max_chunk_size": 600, "tiling_threshold": 300}
    large = [numbers(*shape) for shape in ((3, 3, 3), (25, 21, 3), (2, 4, 3), (20, 30, 3), (2, 2, 3))]
    tiled = {f"sample_{name}": ({"sample_compression": name, **small}, large) for name in (None, "lz4", "png", "jpeg")}
    tiled |= {f"chunk_{name}": ({"chunk_compression": name, **small}, large) for name in ("lz4", "png")}
    tiled["fixed"] = (small, numbers(5, 30, 30))
    tiled["unwritten"] = (small, [*large[:4], deeplake.tiled((20, 20, 3), (10, 10, 3), "uint8")])
    dataset = write("tiles", tiled)
    CASES.pop()
    dataset.unwritten[4][:10, :10] = numbers(10, 10, 3)
    dataset.sample_None[3][2:4, 2:4] = numbers(2, 2, 3)
    note_3(deeplake, "tiles", version=dataset.commit())
    dataset.pop(1)
    dataset.flush()
    note_3(deeplake, "tiles")

    rows = {
        "image": ({"htype": "image", "sample_compression": "png", "max_chunk_size": 2000}, numbers(ROWS, 6, 6, 3)),
        "label": ({"htype": "class_label", "class_names": NAMES}, [n % 3 for n in range(ROWS)]),
        "id": ({"max_chunk_size": 200}, range(ROWS)),
        "text": ({"htype": "text", "chunk_compression": "lz4"}, [f"row {n}" for n in range(ROWS)]),
    }
    write("rows", rows)

    for seed in range(histories):
        rng = random.Random(seed)
        name = f"history-{seed}"
        tensors = {
            "x": ({"max_chunk_size": 100}, range(12)),
            "v": ({"chunk_compression": rng.choice([None, "lz4"])}, [numbers(n % 3 + 1) for n in range(12)]),
            "t": ({"htype": "text"}, map(str, range(12))),
        }
        dataset = write(name, tensors)
        versions = [dataset.commit()]
        CASES.pop()
        for step in range(100, 116):
            action = rng.choice(["append", "update", "update", "pop", "commit", "branch", "switch", "merge"])
            other = rng.choice(dataset.branches)
            if action == "append":
                dataset.append({"x": step, "v": numbers(rng.randrange(1, 4)), "t": str(step)})
            elif action == "update":
                key, value = rng.choice([("x", step), ("v", numbers(4)), ("t", f"new {step}")])
                dataset[key][rng.randrange(len(dataset))] = value
            elif action == "pop":
                dataset.pop(rng.randrange(len(dataset)))
            elif action == "commit":
                versions.append(dataset.commit(allow_empty=True))
            elif action == "branch":
                dataset.checkout(f"b{step}", create=True)
            elif action == "switch":
                dataset.checkout(other)
            elif other != dataset.branch:
                dataset.merge(other, conflict_resolution="theirs")
        dataset.rename_tensor("t", "renamed")
        dataset.delete_tensor("v")
        dataset.flush()
        for branch in dataset.branches:
            note_3(deeplake, name, branch=branch)
        for version in versions:
            note_3(deeplake, name, version=version)

    uneven = write("uneven", {"long": ({}, range(3)), "short": ({}, range(2))})
    CASES.pop()
    uneven.commit()
    uneven[:1].save_view(id="view")


def note_4(name, dataset, files=None, **arguments):
    """Deep Lake would decode sound and video, so `files` has the bytes that were written."""
    columns = dict(files or {})
    for column in dataset.schema.columns:
        if column.name not in columns and column.name in arguments.get("columns", [column.name]):
            columns[column.name] = [dataset[column.name][row] for row in range(len(dataset))]
    note(name, columns, **arguments)


def write_4(deeplake, histories):
    t = deeplake.types

    def write(name, columns):
        dataset = deeplake.create(name)
        for key, (column_type, _) in columns.items():
            dataset.add_column(key, column_type)
            if "label" in key:
                dataset[key].metadata["class_names"] = NAMES
        dataset.append({key: values for key, (_, values) in columns.items()})
        dataset.commit()
        return dataset

    images = [numbers(3 + n, 5, 3) for n in range(4)]
    ragged = [numbers(2, 2, dtype="int16"), numbers(0, 2, dtype="int16"), None, numbers(1, 2, dtype="int16")]
    types = {dtype: (dtype, numbers(4, dtype=dtype)) for dtype in NUMBER_TYPES}
    for compression in ("png", "jpg", "null"):
        types[f"image_{compression.replace('jpg', 'jpeg')}"] = (t.Image(sample_compression=compression), images)
    for dtype in NUMBER_TYPES[1:9]:
        types[f"label_{dtype}"] = (t.ClassLabel(dtype), np.array([0, 2, 1, 1], dtype))
    types |= {
        "many_labels": (t.ClassLabel(t.Array("uint32", 1)), [[0, 1], [2], [1], [1, 1, 2]]),
        "text": (t.Text(), TEXTS),
        "plain_text": (t.Text(chunk_compression=None), TEXTS),
        "bytes": (t.Bytes(), [b"a", b"\0\xff", b"", b"bc"]),
        "json": (t.Dict(), OBJECTS),
        "fixed": (t.Array("int16", shape=[2, 3]), numbers(4, 2, 3, dtype="int16")),
        "ragged": (t.Array("int16", 2), ragged),
        "any_rank": (t.Array("uint8"), [numbers(2), numbers(2, 3), numbers(1, 1, 2), numbers(4)]),
        "embedding": (t.Embedding(3), list(numbers(4, 3, dtype="float32"))),
        "some_embeddings": (t.Embedding(3), [None, *numbers(3, 3, dtype="float32")]),
        "boxes": (t.BoundingBox(), [numbers(n, 4, dtype="float32") for n in (1, 2, 3, 1)]),
        "points": (t.Point(), [numbers(n, 2, dtype="float32") for n in (1, 2, 3, 1)]),
        "mask": (t.BinaryMask(sample_compression="lz4"), list(numbers(4, 3, 3, 2, dtype="bool"))),
        "segments": (t.SegmentMask(chunk_compression="lz4"), list(numbers(4, 3, 3))),
        "segments_png": (t.SegmentMask(sample_compression="png"), list(numbers(4, 3, 3))),
        "sound": (t.Audio(sample_compression="wav"), [sound() for _ in range(4)]),
        "video": (t.Video(), [b"not decoded %d" % n for n in range(4)]),
        "sequence": (t.Sequence(t.Int32()), [[1], [2, 3], [4, 5], [6]]),
        "frames": (t.Sequence(t.Image()), [images[:n] for n in (1, 2, 1, 3)]),
        "words": (t.Sequence(t.Text()), [["a"], ["b", "cd"], ["e"], ["f"]]),
        "indexed": (t.Int32("inverted"), [1, 2, 3, 4]),
    }
    dataset = write("types", types)
    files = {key: types[key][1] for key in ("sound", "video")}
    note_4("types", dataset, files, version=dataset.version)
    dataset["sequence"][1] = [7, 8, 9]
    dataset["image_png"][0] = images[3]
    dataset["ragged"][3] = ragged[0]
    dataset["text"][2] = "filled"
    for key in ("float32", "int32", "text", "ragged", "fixed", "sequence"):
        dataset.add_column(f"added_{key}", types[key][0])
        dataset[f"added_{key}"][1] = types[key][1][0]
    dataset.delete(2)
    dataset.commit()
    note_4("types", dataset, {key: values[:2] + values[3:] for key, values in files.items()})

    refused = {
        "id": ("int32", [0, 1]),
        "link": (t.Link(t.Image()), ["photos/0.png", "photos/1.png"]),
        "struct": (t.Struct({"a": t.Int32()}), [{"a": 1}] * 2),
        "nullable": (t.Nullable(t.Int32()), [1, None]),
        "polygon": (t.Polygon(), [[numbers(3, 2, dtype="float32")]] * 2),
        "wide": (t.Int128(), [1, 2]),
        "texts": (t.Array("text", 1), [["a"], ["b", "c"]]),
    }
    dataset = write("refused", refused)
    dataset.query("SELECT * WHERE id = 1").tag("query")
    write("holes", {"image": (t.Image(), [images[0], None]), "huge_label": (t.ClassLabel("uint64"), [2**63, 1])})

    rows = {
        "image": (t.Image(), list(numbers(ROWS, 6, 6, 3))),
        "label": (t.ClassLabel("uint8"), [n % 3 for n in range(ROWS)]),
        "id": ("int32", list(range(ROWS))),
        "text": (t.Text(), [f"row {n}" for n in range(ROWS)]),
    }
    dataset = write("rows", {key: (column_type, values[:9]) for key, (column_type, values) in rows.items()})
    for start in (8, 16):
        dataset.append({key: values[start : start + 8] for key, (_, values) in rows.items()})
        dataset.commit()
    dataset.delete(8)
    dataset.commit()
    dataset.compact()
    note_4("rows", dataset)

    for seed in range(histories):
        rng = random.Random(seed)
        name = f"history-{seed}"
        columns = {"x": ("int32", list(range(12))), "v": (t.Array("uint8", 1), [numbers(n % 3 + 1) for n in range(12)])}
        dataset = write(name, columns)
        compacts = seed % 3 == 2
        branch = "main"
        versions = {branch: [dataset.version]}
        tags = []
        for step in range(100, 130):
            actions = ["append", "update", "update", "delete", "tag", "branch", "switch", "merge"]
            action = rng.choice([*actions, "compact" if compacts else "revert"])
            other = rng.choice(list(versions))
            row = rng.randrange(len(dataset) - 1)
            if action == "append":
                dataset.append({"x": [step, -step], "v": [numbers(2), numbers(rng.randrange(1, 4))]})
            elif action == "update":
                dataset["x"][row : row + 2] = [step, -step]
                dataset["v"][rng.randrange(len(dataset))] = numbers(4)
            elif action == "delete":
                dataset.delete(row)
            elif action == "tag":
                tags.append(dataset.tag(f"t{step}").name)
            elif action == "branch":
                branch = dataset.branch(f"b{step}").name
                versions[branch] = []
            elif action == "switch":
                branch = other
            elif action == "merge" and other != branch:
                dataset.merge(other)
            elif action == "compact":
                dataset.compact()
            elif action == "revert" and len(versions[branch]) > 1:
                kept = rng.randrange(len(versions[branch]) - 1)
                with suppress(RuntimeError):  # It refuses commits that were compacted.
                    dataset.revert_to(versions[branch][kept])
                    del versions[branch][kept + 1 :]
            if action in ("append", "update", "delete"):
                dataset.commit()
                versions[branch].append(dataset.version)
            main = deeplake.open(name)
            dataset = main.branches[branch].open()
        # After a compaction, Deep Lake 4.7.4 reads arrays of several shapes as other values than were written.
        chosen = {"columns": ["x"]} if compacts else {}
        for branch in versions:
            note_4(name, main.branches[branch].open(), branch=branch, **chosen)
        for tag in tags:
            note_4(name, main.tags[tag].open(), version=tag, **chosen)
        history = main.history
        for version in versions["main"][::3]:
            note_4(name, history[version].open(), version=version, **chosen)


def without_owner(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--histories", type=int, default=3)
    parser.add_argument("--into", type=Path, default=Path(__file__).parent)
    options = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"] and "DEEPLAKE_IS_CUT_OFF" not in os.environ:
        os.environ["DEEPLAKE_IS_CUT_OFF"] = "1"
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv])

    into = options.into.absolute()
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        os.environ.update(HOME=home, BUGGER_OFF="true", AWS_EC2_METADATA_DISABLED="true")
        Path(home, ".activeloop").mkdir()
        Path(home, ".activeloop/pypi_version.json").write_text(json.dumps(["3.0.0", time.time()]))  # No update check.
        import deeplake

        os.chdir(folder)
        major = deeplake.__version__[0]
        {"3": write_3, "4": write_4}[major](deeplake, options.histories)
        Path("expected.json").write_text(json.dumps(CASES, default=lambda array: array.tolist()))
        with tarfile.open(into / f"deeplake{major}.tar.xz", "w:xz") as archive:
            archive.add(".", filter=without_owner)


if __name__ == "__main__":
    main()
