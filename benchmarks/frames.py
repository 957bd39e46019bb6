"""A GOPRO-shaped folder of sharp and blurred 1280 x 720 PNGs, made as mosaics of real photos."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

HEIGHT, WIDTH = 720, 1280
TILE_HEIGHT, TILE_WIDTH = 360, 427  # About the photos' own size, so that they keep their grain.
FRAMES_IN_A_SEQUENCE = 16


def write_frames(photos: Path, folder: Path, pairs: int) -> Path:
    files = sorted(path for path in photos.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg"))

    def write_pair(index: int) -> None:
        rng = np.random.default_rng(index)
        sharp = Image.new("RGB", (WIDTH, HEIGHT))
        for top in range(0, HEIGHT, TILE_HEIGHT):
            for left in range(0, WIDTH, TILE_WIDTH):
                photo = Image.open(files[rng.integers(len(files))]).convert("RGB")
                sharp.paste(ImageOps.fit(photo, (TILE_WIDTH, TILE_HEIGHT)), (left, top))
        # As in GOPRO, the blurred frame is the mean of several taken while the camera moves.
        motion = rng.uniform(-1.5, 1.5, 2)
        moved = [np.roll(sharp, np.rint(motion * time).astype(int), (0, 1)) for time in range(-3, 4)]
        blurred = Image.fromarray(np.mean(moved, axis=0, dtype=np.float32).round().astype(np.uint8))
        for kind, image in {"sharp": sharp, "blur": blurred}.items():
            path = folder / f"GOPR{index // FRAMES_IN_A_SEQUENCE:04d}" / kind / f"{index:06d}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write_pair, range(pairs)))
    return folder


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit("Usage: frames.py PHOTOS FOLDER PAIRS")
    write_frames(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
