"""Times shuffled epochs of Fashion-MNIST from a Deep Lake data set, in a bucket or a folder.

python examples/deep_lake_epoch.py lakes/fashion-mnist --write /usr/share/datasets/fashion-mnist
python examples/deep_lake_epoch.py s3://bucket/fashion-mnist
python examples/deep_lake_epoch.py s3://bucket/fashion-mnist --endpoint http://127.0.0.1:9000

Only --write needs Deep Lake 4. It makes a folder from the IDX files, which any tool can then copy to a bucket.
Deep Lake itself looks up hosts on the network, even for a local folder. On Linux, `unshare -rn python ...` stops that.
"""

import argparse
import time
from pathlib import Path

import headrace as hr
import headrace.transforms as T


def write(idx_folder: Path, path: str) -> None:
    import deeplake

    files = {"image": idx_folder / "train-images-idx3-ubyte.gz", "label": idx_folder / "train-labels-idx1-ubyte.gz"}
    rows = hr.read_idx(files)
    (columns,) = rows.batch(len(rows)).to_numpy()
    lake = deeplake.create(path)
    lake.add_column("image", deeplake.types.Array("uint8", shape=[28, 28, 1]))
    lake.add_column("label", deeplake.types.ClassLabel("uint8"))
    lake.append({"image": columns["image"].reshape(-1, 28, 28, 1), "label": columns["label"].astype("uint8")})
    lake.commit()


def read(path: str, endpoint: str | None, epochs: int) -> None:
    """The first epoch downloads the chunks in a few large requests. Later ones, and later runs, find them cached."""
    start = time.perf_counter()
    dataset = hr.read_deeplake(path, storage_options={"endpoint": endpoint} if endpoint else None)
    loader = dataset.shuffle().transform("image", T.Normalize()).batch(64).to_numpy(("image", "label"))
    for epoch in range(epochs):
        rows = sum(len(labels) for _, labels in loader)
        print(f"epoch {epoch}: {rows:,} rows in {time.perf_counter() - start:.2f} s")
        start = time.perf_counter()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path")
    parser.add_argument("--write", type=Path, metavar="IDX_FOLDER", help="first make the data set from these files")
    parser.add_argument("--endpoint", help="of a store other than Amazon's")
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()
    if options.write:
        write(options.write, options.path)
    read(options.path, options.endpoint, options.epochs)
