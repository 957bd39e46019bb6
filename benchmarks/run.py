"""Measures Headrace beside its peers and prints Markdown tables. Nothing else should run meanwhile."""

import argparse
import os
from pathlib import Path

import augmented
import deblur
import fashion_mnist
import memory
import mixing
import photos
import remote
import remote_photos
import resnet
import startup
import training
from deblur_loaders import Frames
from frames import write_frames
from harness import describe_machine, in_new_process, print_rates, race, workspace

BENCHMARKS = (
    "arrays",
    "tfrecord",
    "photos",
    "cached",
    "augmented",
    "deblur",
    "startup",
    "memory",
    "remote",
    "remote-photos",
    "mixing",
    "training",
    "resnet",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs with a subfolder for each class")
    parser.add_argument("--fashion-mnist", type=Path, default=fashion_mnist.FOLDER, help="the folder of its IDX files")
    parser.add_argument("--gopro", type=Path, help="for deblur: GOPRO's train folder; default: mosaics of the photos")
    parser.add_argument("--pairs", type=int, default=96, help="for deblur; the caches take 40 MB a pair in all")
    parser.add_argument("--plot", type=Path, help="for deblur: a picture to write; needs matplotlib")
    parser.add_argument("--trainers", nargs="+", choices=training.TRAINERS, help="for training; default: all")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=1, help="the shortest turn in a round")
    options = parser.parse_args()
    chosen, cores = set(options.benchmarks or BENCHMARKS), os.cpu_count() or 1
    if unknown := chosen.difference(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()!r}")
    needing_photos = (
        chosen - {"arrays", "tfrecord", "remote", "mixing", "training"} - ({"deblur"} if options.gopro else set())
    )
    if needing_photos and not options.photos:
        parser.error(f"--photos is needed for {', '.join(sorted(needing_photos))}")

    print(describe_machine())
    with workspace() as folder:
        needs_shards = chosen & {"tfrecord", "startup", "memory", "remote"}
        shards = in_new_process(fashion_mnist.write_tfrecords, options.fashion_mnist, folder) if needs_shards else []
        races = {
            "arrays": ("Fashion-MNIST arrays", fashion_mnist.array_contenders(options.fashion_mnist, cores)),
            "tfrecord": ("Fashion-MNIST TFRecords", fashion_mnist.tfrecord_contenders(shards)),
            "photos": ("Photos", photos.contenders(options.photos, cores)),
            "cached": ("Photos from a cache", augmented.cached_contenders(options.photos, folder / "photos")),
            "augmented": ("Photos with RandAugment", augmented.augmented_contenders(options.photos, cores)),
        }
        for name, (title, contenders) in races.items():
            if name in chosen:
                print_rates(title, race(contenders, options.rounds, options.seconds))
        if "deblur" in chosen:
            frames = Frames(
                options.gopro or write_frames(options.photos, folder / "gopro", options.pairs), options.pairs
            )
            deblur.run(frames, folder / "frames", cores, options.rounds, options.seconds, options.plot)
        if "startup" in chosen:
            startup.run(shards, options.photos, options.rounds)
        if "memory" in chosen:
            memory.run(shards, options.photos, folder)
        if "remote" in chosen:
            remote.run(shards, folder / "remote", options.rounds)
        if "remote-photos" in chosen:
            remote_photos.run(options.photos, folder / "remote-photos", cores, options.rounds)
        if "mixing" in chosen:
            in_new_process(mixing.run)
        if "training" in chosen:
            training.run(options.fashion_mnist, folder, options.rounds, options.trainers or training.TRAINERS)
        if "resnet" in chosen:
            in_new_process(resnet.run, options.photos, options.rounds)


if __name__ == "__main__":
    main()
