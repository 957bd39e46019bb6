"""The chains that `test_conformance` holds to the promises. A new source or op adds one line here."""

import gzip
import json
from functools import cached_property

import numpy as np
import pyarrow.parquet
from meta_dataset_files import write_meta_dataset
from support import (
    encoded,
    example,
    picture,
    sequence_example,
    tensorflow,
    write_beton,
    write_idx,
    write_records,
    write_tar,
    write_tfds,
)

import headrace as hr
import headrace.transforms as T

COUNT = 23
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ROLES = {
    "frame": hr.Image(),
    "small": hr.Image(scale=1 / 4),
    "mask": hr.Mask(fill=255),
    "boxes": hr.Boxes("xyxy", follow=["labels", "names"]),
}


class Squares(hr.Source):
    schema = {"id": hr.Feature("int64"), "square": hr.Feature("float32", (2,)), "name": hr.Feature("str")}  # noqa: RUF012
    length = COUNT
    fingerprint = "squares"

    def read(self, ids, columns):
        return {"id": ids, "square": np.float32(ids[:, None] ** [2, 3]), "name": [f"n{id}" for id in ids]}


class AddNoise(T.Op):
    def draw(self, rng, value):
        return rng.integers(0, 9, value.shape, np.uint8)

    def apply(self, value, parameters):
        return value // 2 + parameters


def jitter(sample, rng):
    return {**sample, "noise": rng.normal(size=2), "name": f"sample {sample['id']}"}


class Data:
    """Files and datasets of COUNT records each."""

    def __init__(self, folder, cache_folder):
        self.folder, self.cache_folder = folder, cache_folder
        self.pixels = np.stack([picture(12, 14, seed=index) for index in range(COUNT)])
        self.tokens = [list(range(index % 4)) for index in range(COUNT)]
        self.arrays = hr.from_arrays({"id": np.arange(COUNT), "x": self.pixels})

    def shards(self, name, payloads, compression=""):
        parts = payloads[:9], [], payloads[9:]
        return [write_records(self.folder / f"{name}-{n}", part, compression) for n, part in enumerate(parts)]

    def examples(self, compression):
        rows = enumerate(zip(self.pixels, self.tokens, strict=True))
        payloads = [
            example(id=id, x=x.tobytes(), tokens=t, pair=[0.5, float(id)], words=[b"w"] * len(t)) for id, (x, t) in rows
        ]
        return self.shards(f"examples{compression}", payloads, compression)

    @cached_property
    def records(self):
        return hr.read_tfrecord(self.examples(""))

    @cached_property
    def sequences(self):
        payloads = [
            sequence_example({"id": id}, flat=t, pairs=[[v, v] for v in t], nested=[t[:v] for v in t])
            for id, t in enumerate(self.tokens)
        ]
        return hr.read_tfrecord(self.shards("sequences", payloads))

    @cached_property
    def tensors(self):
        serialize = tensorflow().io.serialize_tensor
        return hr.from_arrays({"x": [serialize(np.float32(image)).numpy() for image in self.pixels]})

    @cached_property
    def idx(self):
        packed = self.folder / "images.gz"
        packed.write_bytes(gzip.compress(write_idx(self.folder / "images", self.pixels[..., 0]).read_bytes()))
        return hr.read_idx({"x": packed, "id": write_idx(self.folder / "ids", np.arange(COUNT, dtype=np.int16))})

    @cached_property
    def photos(self):
        for index in range(COUNT):
            format = ("JPEG", "JPEG", "PNG", "WEBP")[index % 4]
            path = self.folder / "photos" / f"class{index % 3}" / f"{index}.{format}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encoded(picture(30 + index, 60 - index, seed=index), format))
        return hr.read_images(self.folder / "photos")

    @cached_property
    def files(self):
        """Frames large enough for a cache to lend them, with a smaller partner and a mask."""
        for index in range(COUNT):
            frame = picture(104 + 4 * (index % 3), 120, seed=index)
            for kind, image in {"frame": frame, "small": frame[::4, ::4], "mask": frame[..., 0] // 64}.items():
                (self.folder / kind).mkdir(exist_ok=True)
                (self.folder / kind / f"{index}.png").write_bytes(encoded(image, "PNG"))
        return hr.read_files({kind: self.folder / kind / "*.png" for kind in ("frame", "small", "mask")})

    @cached_property
    def scenes(self):
        boxes = [[[9.0 * n, 5, 9 * n + 30, 20 + 30 * n] for n in tokens] for tokens in self.tokens]
        names = [[f"box {n}" for n in tokens] for tokens in self.tokens]
        annotations = hr.from_arrays({"boxes": boxes, "labels": self.tokens, "names": names})
        return hr.zip([self.files, annotations]).transform(ROLES, T.DecodeImage())

    @cached_property
    def listed_files(self):
        assert self.files
        return hr.from_arrays({"x": np.arange(COUNT)}).transform("x", T.ReadFile(self.folder / "small" / "{}.png"))

    @cached_property
    def tars(self):
        members = [
            (f"{id}.{field}", value)
            for id, x in enumerate(self.pixels)
            for field, value in (("cls", b"%d" % id), ("png", encoded(x, "PNG")))
        ]
        return hr.read_tar(
            [write_tar(self.folder / "0.tar", members[:8]), write_tar(self.folder / "1.tgz", members[8:], "w:gz")]
        )

    @cached_property
    def table(self):
        table = pyarrow.table({"id": range(COUNT), "tokens": self.tokens, "x": [x.tobytes() for x in self.pixels]})
        pyarrow.parquet.write_table(table, self.folder / "table", row_group_size=5)
        return hr.read_parquet(self.folder / "table")

    @cached_property
    def beton(self):
        images = [x if index % 2 else encoded(x) for index, x in enumerate(self.pixels)]
        arrays, notes = np.float32(self.pixels[:, 0]), [{"n": n} for n in range(COUNT)]
        return hr.read_beton(write_beton(self.folder / "beton", images, range(COUNT), arrays, notes))

    @cached_property
    def prepared(self):
        import tensorflow_datasets as tfds

        grid = tfds.features.Tensor(shape=(12, 14, 3), dtype=np.uint8, encoding="zlib")
        features = tfds.features.FeaturesDict({"x": grid, "steps": tfds.features.Sequence({"token": np.int32})})
        samples = [{"x": x, "steps": {"token": t}} for x, t in zip(self.pixels, self.tokens, strict=True)]
        return hr.read_tfds(write_tfds(self.folder / "tfds", features, {"train": [samples[:9], samples[9:]]}), "train")

    @cached_property
    def meta(self):
        return hr.read_meta_dataset(write_meta_dataset(self.folder / "meta", [6, 5, 7, 5]), "train")

    @cached_property
    def windows(self):
        np.arange(41, dtype=np.uint16).tofile(self.folder / "0.bin")
        np.save(self.folder / "1.npy", np.arange(65, dtype=">i4").reshape(13, 5))
        return hr.read_tokens([self.folder / "0.bin", self.folder / "1.npy"], 4)

    @cached_property
    def lines(self):
        rows = [{"id": n, "tokens": t * 40, "text": f"n{n}", "meta": {"n": n}} for n, t in enumerate(self.tokens)]
        (self.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return hr.read_jsonl(self.folder / "rows.jsonl")

    def tasks(self, count, **sizes):
        return self.meta.transform("image", T.DecodeImage(), T.RandomErasing(1)).episodes(count, min_ways=2, **sizes)

    def staged(self, *ops):
        return self.scenes.transform(ROLES, *ops, T.Resize((16, 20)))

    def decoded(self, *ops):
        return self.photos.transform("image", T.DecodeImage(), *ops)

    def transformed(self, *ops):
        return self.arrays.transform("x", *ops)


CASES = {
    "from_arrays": lambda d: hr.from_arrays(
        {"x": d.pixels, "tokens": d.tokens, "text": list("abcdefghijklmnopqrstuvw")}
    ),
    "from_sequence": lambda d: hr.from_sequence(list(zip(d.pixels, range(COUNT), d.tokens, strict=True))),
    "from_source": lambda d: hr.from_source(Squares()),
    "read_idx": lambda d: d.idx,
    "read_images": lambda d: d.photos,
    "read_tfrecord": lambda d: d.records,
    "read_tfrecord gzip": lambda d: hr.read_tfrecord(d.examples("GZIP")),
    "read_tfrecord zlib raw": lambda d: hr.read_tfrecord(d.examples("ZLIB"), "raw"),
    "read_tfrecord sequences": lambda d: d.sequences,
    "shuffle window": lambda d: d.arrays.shuffle(window=6),
    "repeat": lambda d: d.transformed(T.RandomCrop(5)).take(8).shuffle().repeat(3),
    "skip": lambda d: d.arrays.skip(3),
    "subset": lambda d: d.arrays.subset([*range(20, 0, -1), 4, 4]),
    "split": lambda d: d.records.split(0.1, 0.9)[1],
    "concat": lambda d: hr.concat([d.transformed(T.RandomCrop(5)).take(9), d.transformed(T.Resize((5, 5))).skip(9)]),
    "concat ragged": lambda d: hr.concat([d.records.take(9), d.records.skip(12).shuffle()]),
    "zip": lambda d: hr.zip([d.transformed(T.RandomCrop(5)).shuffle(), d.decoded(T.RandomCrop(7)).shuffle()]),
    "select and rename": lambda d: d.records.select_columns("tokens", "id").rename_columns(id="key"),
    "map": lambda d: d.records.map(jitter),
    "function": lambda d: d.transformed(lambda x, rng: x[::-1] * rng.random()),
    "joint": lambda d: hr.from_arrays({"x": d.pixels, "y": d.pixels[..., 0]}).transform(["x", "y"], T.RandomCrop(6)),
    "Op": lambda d: d.transformed(AddNoise()),
    "DecodeRaw": lambda d: d.records.transform("x", T.DecodeRaw("uint8", (12, 14, 3)), T.Normalize()),
    "DecodeRaw int16": lambda d: d.records.transform("x", T.DecodeRaw("int16", (-1, 4))),
    "DecodeTensor": lambda d: d.tensors.transform("x", T.DecodeTensor(), T.RandomResizedCrop(6)),
    "Resize": lambda d: d.decoded(T.Resize((16, 20))),
    "CenterCrop": lambda d: d.decoded(T.Resize(20), T.CenterCrop(16)),
    "RandomCrop": lambda d: d.decoded(T.RandomCrop(40, padding=2, pad_if_needed=True, padding_mode="reflect")),
    "RandomResizedCrop": lambda d: d.decoded(T.RandomResizedCrop(16)),
    "RandomHorizontalFlip": lambda d: d.idx.transform("x", T.RandomHorizontalFlip()),
    "Normalize": lambda d: d.decoded(T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.Normalize(MEAN, STD)),
    "ToDtype": lambda d: d.transformed(T.ToDtype("float32", scale=True), T.Normalize(MEAN, STD), T.ToDtype("float16")),
    "ChannelsFirst": lambda d: d.decoded(T.RandomCrop(9), T.ChannelsFirst(), T.Normalize(MEAN, STD)),
    "draft": lambda d: (
        d.photos.transform("image", T.DecodeImage(draft=True)).shuffle().transform("image", T.RandomResizedCrop(6))
    ),
    "align_corners": lambda d: d.decoded(T.Resize((9, 8), antialias=False, align_corners=True)),
    "read_files": lambda d: d.files,
    "read_tar": lambda d: d.tars,
    "read_parquet": lambda d: d.table,
    "read_beton": lambda d: d.beton,
    "read_tfds": lambda d: d.prepared,
    "shard": lambda d: d.arrays.repeat(2).shuffle(window=8).shard(1, 2),
    "ReadFile": lambda d: d.listed_files,
    "roles": lambda d: d.staged(T.RandomResizedCrop(32), T.RandomHorizontalFlip(), T.Normalize()),
    "turns": lambda d: d.staged(T.RandomVerticalFlip(), T.RandomRot90(), T.Pad(8), T.RandomRot90(), T.RandomCrop(40)),
    "Grayscale": lambda d: d.decoded(T.Grayscale(), T.Resize((9, 8))),
    "ColorJitter": lambda d: d.transformed(T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.GaussianBlur(5)),
    "RandomAffine": lambda d: d.staged(T.RandomAffine(30, (0.2, 0.2), (0.7, 1.3), 10, "bilinear")),
    "RandAugment": lambda d: d.staged(T.RandAugment(), T.TrivialAugmentWide()),
    "RandomErasing": lambda d: d.transformed(T.Normalize(), T.ChannelsFirst(), T.RandomErasing(value="random")),
    "RandomApply": lambda d: d.staged(T.RandomApply([T.RandomCrop(48), T.RandomChoice([T.Pad(4), T.RandomErasing()])])),
    "read_meta_dataset": lambda d: d.meta,
    "read_tokens": lambda d: d.windows,
    "read_jsonl": lambda d: d.lines,
    "episodes": lambda d: d.tasks(COUNT, ways=2, shots=1, queries=2),
    "variable episodes": lambda d: hr.mix([d.tasks(3), d.tasks(None, shots=(1, 2))], count=COUNT),
    "mix": lambda d: hr.mix([d.records.take(4).shuffle(), d.records.skip(4)], [1, 2], COUNT, source_id=True),
    "resample": lambda d: d.decoded(T.RandomCrop(7)).resample({0: 1, 1: 5, 2: 2}),
    "filter": lambda d: d.records.shuffle().repeat(2).filter(lambda sample: sample["id"] % 2, "id"),
    "pack": lambda d: hr.from_arrays({"id": range(COUNT), "tokens": d.tokens}).repeat(3).shuffle().pack(5),
    "cache": lambda d: d.scenes.shuffle().cache().transform(ROLES, T.RandomCrop(32), T.ChannelsFirst()),
    "cache on disk": lambda d: d.scenes.cache(d.cache_folder).transform(ROLES, T.RandomResizedCrop(8)),
    "cache a part": lambda d: hr.concat([d.sequences.take(5), d.sequences.skip(9).shuffle()]).cache(max_bytes=900),
    "cache a part on disk": lambda d: d.decoded().cache(d.cache_folder, 50_000).transform("image", T.RandomCrop(9)),
}
