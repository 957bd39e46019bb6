"""The chains that `test_conformance` holds to the promises. A new source or op adds one line here."""

import gzip
import json
import shutil
from functools import cached_property

import numpy as np
import pyarrow.feather
import pyarrow.parquet
from annotated_files import coco_document, write_coco, yolo_files
from array_record_files import write_array_records
from chunked_samples import FIXTURES
from deeplake_files import unpack_deeplake
from meta_dataset_files import write_meta_dataset
from sound_files import sound_file
from support import (
    encoded,
    example,
    picture,
    sequence_example,
    tensorflow,
    write_beton,
    write_files,
    write_idx,
    write_records,
    write_tar,
    write_tfds,
)
from video_files import video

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
INSTANCE_ROLES = {
    "x": hr.Image(),
    "boxes": hr.Boxes(follow="labels"),
    "masks": hr.Masks(),
    "points": hr.Keypoints([(0, 1)]),
}


class Squares(hr.Source):
    schema = {"id": hr.Feature("int64"), "square": hr.Feature("float32", (2,)), "name": hr.Feature("str")}  # noqa: RUF012
    length = COUNT
    fingerprint = "squares"

    def read(self, ids, columns):
        return {"id": ids, "square": np.float32(ids[:, None] ** [2, 3]), "name": [f"n{id}" for id in ids]}


def turn_by_global_draw(image):
    return image.rotate(np.random.uniform(0, 360))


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

    def sounds(self, *ops, kinds=("wav", "flac"), rate=16000):
        """A clip equals a whole decode to the last bit only for lossless files at their own rate."""
        files = [sound_file(kinds[index % 2], 0.1, seed=index % 5) for index in range(COUNT)]
        return hr.from_arrays({"id": np.arange(COUNT), "x": files}).transform("x", T.DecodeAudio(rate, True), *ops)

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
    def videos(self):
        return hr.from_arrays({"x": [video(4 + index % 3, size=(16, 32)) for index in range(COUNT)]})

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
    def zipped_photos(self):
        assert self.photos
        return hr.read_images(shutil.make_archive(self.folder / "photos", "zip", self.folder, "photos"))

    @cached_property
    def saved_arrays(self):
        for index, x in enumerate(self.pixels):
            (folder := self.folder / "saved" / f"class{index % 3}").mkdir(parents=True, exist_ok=True)
            (np.save if index % 5 else np.savez_compressed)(folder / str(index), x)
        return hr.read_folder(self.folder / "saved", [".npy", ".npz"])

    @cached_property
    def partly_paired(self):
        assert self.files
        return hr.read_files(
            {"small": self.folder / "small", "mask": self.folder / "mask/1*"},
            key=lambda path: path.name,
            optional="mask",
        )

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
    def instances(self):
        """Polygons, with run lengths for each third instance."""
        shapes = [[[1.1, 1, 9, 2.7, 4, 8]], [[5, 3, 13, 3, 9, 11]], {"size": [12, 14], "counts": [31, 60, 77]}]
        boxes = np.float32([[1, 1, 9, 8], [5, 3, 13, 11], [2, 0, 8, 12]])
        columns = {
            "x": self.pixels,
            "labels": self.tokens,
            "boxes": [boxes[tokens] for tokens in self.tokens],
            "masks": [hr.Masks.encode(shapes[: len(tokens)]) for tokens in self.tokens],
            "points": [boxes[tokens].reshape(-1, 2, 2) for tokens in self.tokens],
        }
        return hr.from_arrays(columns)

    @cached_property
    def coco(self):
        return hr.read_coco(write_coco(self.folder / "coco", coco_document(COUNT)), masks=True, keypoints=True)

    @cached_property
    def yolo(self):
        write_files(self.folder / "yolo", yolo_files(COUNT))
        return hr.read_yolo(self.folder / "yolo", split="train", masks=True)

    def detected(self, *ops):
        return self.instances.take(13).transform(INSTANCE_ROLES, *ops)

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

    def arrow(self, compression):
        path = self.folder / f"{compression}.arrow"
        table = pyarrow.table({"id": range(COUNT), "tokens": self.tokens, "x": [x.tobytes() for x in self.pixels]})
        pyarrow.feather.write_feather(table, path, compression, chunksize=5)
        return hr.read_arrow(path)

    @cached_property
    def sheet(self):
        rows = [f"{id:03};{id},5;class {id % 3}\n" for id in range(COUNT)]
        (self.folder / "sheet.csv").write_text("id;score;kind\n" + "".join(rows))
        return hr.read_csv(self.folder / "sheet.csv", label="kind")

    @cached_property
    def hdf5_files(self):
        import h5py

        for number, ids in enumerate(np.array_split(np.arange(COUNT), 2)):
            with h5py.File(self.folder / f"part-{number}.h5", "w") as file:
                file["id"] = ids
                file.create_dataset("x", data=np.float32(ids[:, None] ** [1, 2]), chunks=(5, 1), compression="gzip")
        return hr.read_hdf5(self.folder / "part-*.h5")

    @cached_property
    def zarr(self):
        import zarr

        zarr.create_array(self.folder / "arrays.zarr", name="id", data=np.arange(COUNT), chunks=(5,))
        return hr.read_zarr(self.folder / "arrays.zarr")

    @cached_property
    def hdf5(self):
        import h5py

        with h5py.File(self.folder / "arrays.h5", "w") as file:
            file["id"] = np.arange(COUNT)
            file["name"] = [b"n%d" % id for id in range(COUNT)]  # Text stays in its file, however little it is.
        with h5py.File(self.folder / "arrays.h5") as file:
            return hr.from_arrays(file)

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
    def documents(self):
        np.save(self.folder / "documents.npy", np.where(np.arange(4 * COUNT + 1) % 3, np.arange(4 * COUNT + 1), 0))
        return hr.read_tokens(self.folder / "documents.npy", 4, boundaries=True, end_token=0)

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
    "read_images zip": lambda d: d.zipped_photos,
    "read_folder": lambda d: d.saved_arrays,
    "read_files optional": lambda d: d.partly_paired,
    "DecodeNpy": lambda d: d.saved_arrays.transform("file", T.DecodeNpy(), T.RandomCrop(6)),
    "read_tfrecord": lambda d: d.records,
    "read_tfrecord gzip": lambda d: hr.read_tfrecord(d.examples("GZIP")),
    "read_tfrecord zlib raw": lambda d: hr.read_tfrecord(d.examples("ZLIB"), "raw"),
    "read_tfrecord sequences": lambda d: d.sequences,
    "shuffle window": lambda d: d.arrays.shuffle(window=6),
    "repeat": lambda d: d.transformed(T.RandomCrop(5)).take(8).shuffle().repeat(3),
    "repeat_each": lambda d: d.transformed(T.RandomCrop(5)).take(11).shuffle().repeat_each(2),
    "views": lambda d: d.photos.take(13).views(
        "image",
        {"a": (2, [T.RandomResizedCrop(9), T.ColorJitter(0.4)]), "b": (3, [T.RandomCrop(5), T.RandomErasing()])},
    ),
    "unbatch": lambda d: d.scenes.take(5).views(ROLES, {"patch": (3, [T.RandomCrop(32)])}).unbatch(),
    "flat_map": lambda d: d.records.take(11).flat_map(lambda x, rng: [jitter(dict(x), rng) for _ in "ab"], count=2),
    "skip": lambda d: d.arrays.skip(3),
    "subset": lambda d: d.arrays.subset([*range(20, 0, -1), 4, 4]),
    "split": lambda d: d.records.split(0.1, 0.9)[1],
    "split by group": lambda d: d.coco.split(0.1, 0.9, by="original_height", group="image_id")[1],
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
    "DecodeAudio": lambda d: d.sounds(kinds=("mp3", "wav"), rate=None),
    "CenterClip": lambda d: d.sounds(T.CenterClip(0.08), T.MelSpectrogram(n_mels=8), T.AmplitudeToDB(top_db=60)),
    "RandomClip": lambda d: d.sounds(
        T.RandomClip(0.05),
        T.MelSpectrogram(n_mels=8),
        T.SpecAugment(1, 3, 1, 3),
        T.TimeMasking(3),
        T.FrequencyMasking(3),
    ),
    "DecodeVideo": lambda d: d.videos.transform("x", T.DecodeVideo(2, 2), T.RandomResizedCrop(6)),
    "Resize": lambda d: d.decoded(T.Resize((16, 20))),
    "ResizeToBucket": lambda d: d.decoded(
        T.ResizeToBucket([(12, 10)], "random", columns=["bucket", "original_size", "crop_offset"])
    ),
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
    "read_arrow": lambda d: d.arrow("uncompressed"),
    "read_arrow lz4": lambda d: d.arrow("lz4"),
    "read_csv": lambda d: d.sheet,
    "from_arrays hdf5": lambda d: d.hdf5,
    "read_hdf5": lambda d: d.hdf5_files,
    "read": lambda d: hr.read(FIXTURES / "mds/rows"),
    "read_zarr": lambda d: d.zarr,
    "read_beton": lambda d: d.beton,
    "read_deeplake 3": lambda d: hr.read_deeplake(unpack_deeplake(3, d.folder / "lake3", "rows")),
    "read_deeplake 4": lambda d: hr.read_deeplake(unpack_deeplake(4, d.folder / "lake4", "rows")),
    "read_tfds": lambda d: d.prepared,
    "read_mds": lambda d: hr.read_mds(FIXTURES / "mds/merged"),
    "read_litdata": lambda d: hr.read_litdata(FIXTURES / "litdata/batch"),
    "read_litdata of Arrow": lambda d: hr.read_litdata(FIXTURES / "litdata/table").select_columns(
        "id", "text", "steps"
    ),
    "read_array_record": lambda d: hr.read_array_record(write_array_records(d.folder / "array_record")),
    "shard": lambda d: d.arrays.repeat(2).shuffle(window=8).shard(1, 2),
    "ReadFile": lambda d: d.listed_files,
    "roles": lambda d: d.staged(T.RandomResizedCrop(32), T.RandomHorizontalFlip(), T.Normalize()),
    "turns": lambda d: d.staged(T.RandomVerticalFlip(), T.RandomRot90(), T.Pad(8), T.RandomRot90(), T.RandomCrop(40)),
    "Grayscale": lambda d: d.decoded(T.Grayscale(), T.Resize((9, 8))),
    "ColorJitter": lambda d: d.transformed(T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.GaussianBlur(5)),
    "RandomAffine": lambda d: d.staged(T.RandomAffine(30, (0.2, 0.2), (0.7, 1.3), 10, "bilinear")),
    "RandAugment": lambda d: d.staged(T.RandAugment(), T.TrivialAugmentWide()),
    "RandomSolarize": lambda d: d.transformed(T.RandomGrayscale(0.5), T.RandomSolarize(100)),
    "RandomRotation": lambda d: d.staged(T.RandomRotation(40), T.RandomRotation(90, "bilinear", expand=True)),
    "TimmRandAugment": lambda d: d.staged(T.TimmRandAugment("rand-m9-mstd0.5-inc1")),
    "GaussianNoise": lambda d: d.transformed(
        T.GaussianNoise(), T.Normalize(0.5, 0.5), T.ChannelsFirst(), T.GaussianNoise(clip=False)
    ),
    "Pillow": lambda d: d.transformed(T.Pillow(turn_by_global_draw)),
    "RandomErasing": lambda d: d.transformed(T.Normalize(), T.ChannelsFirst(), T.RandomErasing(value="random")),
    "RandomApply": lambda d: d.staged(T.RandomApply([T.RandomCrop(48), T.RandomChoice([T.Pad(4), T.RandomErasing()])])),
    "detection": lambda d: d.detected(T.ScaleJitter(16), T.RandomZoomOut(), T.RandomIoUCrop(), T.LetterBox(12)),
    "Mosaic": lambda d: d.detected(T.Mosaic(12, p=0.8), T.ConvertBoxes("cxcywh", normalized=True), T.DrawMasks()),
    "read_coco": lambda d: d.coco,
    "read_yolo": lambda d: d.yolo.transform("image", T.DecodeImage(), T.RandomCrop(16)),
    "read_meta_dataset": lambda d: d.meta,
    "read_tokens": lambda d: d.windows,
    "read_tokens with boundaries": lambda d: d.documents,
    "read_jsonl": lambda d: d.lines,
    "episodes": lambda d: d.tasks(COUNT, ways=2, shots=1, queries=2),
    "variable episodes": lambda d: hr.mix([d.tasks(3), d.tasks(None, shots=(1, 2))], count=COUNT),
    "mix": lambda d: hr.mix([d.records.take(4).shuffle(), d.records.skip(4)], [1, 2], COUNT, source_id=True),
    "resample": lambda d: d.decoded(T.RandomCrop(7)).resample({0: 1, 1: 5, 2: 2}),
    "filter": lambda d: d.records.shuffle().repeat(2).filter(lambda sample: sample["id"] % 2, "id"),
    "pack": lambda d: hr.from_arrays({"id": range(COUNT), "tokens": d.tokens}).repeat(3).shuffle().pack(5),
    "pack in pieces": lambda d: (
        hr.from_arrays({"tokens": d.tokens}).shuffle().pack(2, overflow="split", labels="tokens")
    ),
    "cache": lambda d: d.scenes.shuffle().cache().transform(ROLES, T.RandomCrop(32), T.ChannelsFirst()),
    "cache on disk": lambda d: d.scenes.cache(d.cache_folder).transform(ROLES, T.RandomResizedCrop(8)),
    "cache a part": lambda d: hr.concat([d.sequences.take(5), d.sequences.skip(9).shuffle()]).cache(max_bytes=900),
    "cache a part on disk": lambda d: d.decoded().cache(d.cache_folder, 50_000).transform("image", T.RandomCrop(9)),
}
