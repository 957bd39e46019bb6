"""Measures Headrace beside its peers and prints Markdown tables. Nothing else should run meanwhile."""

import argparse
from importlib import import_module
from pathlib import Path

import fashion_mnist
from harness import in_new_process, print_rates, race

from headrace._cli.bench.figures import describe_machine
from headrace._cli.bench.processes import workspace
from headrace._core.machine import available_cpus

# Whether each needs --photos. A benchmark is imported only if it is run.
BENCHMARKS = {
    "arrays": False,
    "tiles": True,
    "views": True,
    "self-supervised": True,
    "video": True,
    "cores": True,
    "engine": True,
    "cached": True,
    "augmented": True,
    "timm-recipe": True,
    "deblur": True,
    "detection": True,
    "coco-opening": False,
    "episodes": True,
    "audio": False,
    "tokens": False,
    "tables": False,
    "archives": True,
    "table-formats": True,
    "stored-photos": True,
    "chunked": True,
    "deep-lake": True,
    "indexes": False,
    "packing": False,
    "chat": False,
    "startup": True,
    "memory": True,
    "remote": False,
    "machines": False,
    "remote-photos": True,
    "mixing": False,
    "diagnosis": True,
    "overhead": False,
    "executors": False,
    "scale": False,
    "soak": False,
    "training": False,
    "gpu-host": True,
    "gpu": True,
}
PACKAGES = ("headrace", "numpy", "torch", "torchvision", "pillow", "tensorflow", "tensorflow-cpu")
PACKAGES += ("opencv-python-headless",)


def run(name: str, options: argparse.Namespace, folder: Path, shards: list[str]) -> None:
    photos, rounds, seconds, cores = options.photos, options.rounds, options.seconds, available_cpus()
    modules = {"arrays": "fashion_mnist", "cached": "augmented", "gpu": "on_gpu"}
    module, own_folder = import_module(modules.get(name, name.replace("-", "_"))), folder / name

    def raced(title: str, contenders: dict) -> None:
        print_rates(title, race(contenders, rounds, seconds))

    match name:
        case "arrays":
            raced("Fashion-MNIST arrays", module.array_contenders(options.fashion_mnist, cores))
        case "tiles" | "views":
            module.run(photos, rounds)
        case "self-supervised":
            in_new_process(module.run, photos, own_folder, rounds, seconds)
        case "video":
            module.run(photos, own_folder, rounds, seconds, cores)
        case "cores":
            module.run(shards, photos, rounds, seconds)
        case "engine":
            in_new_process(module.run, photos, rounds)
        case "cached":
            raced("Photos from a cache", module.cached_contenders(photos, own_folder))
        case "augmented":
            raced("Photos with RandAugment", module.augmented_contenders(photos, cores))
        case "deblur":
            from deblur_loaders import Frames
            from frames import write_frames

            frames = Frames(options.gopro or write_frames(photos, folder / "gopro", options.pairs), options.pairs)
            module.run(frames, own_folder, cores, rounds, seconds, options.plot, options.only_cached)
        case "tokens":
            module.run(own_folder, rounds, seconds)
        case "tables":
            in_new_process(module.run, folder, rounds)
        case "indexes":
            module.run(own_folder)
        case "packing" | "mixing" | "scale":
            in_new_process(module.run)
        case "startup":
            module.run(shards, photos, rounds)
        case "memory":
            module.run(shards, photos, folder)
        case "remote":
            module.run(shards, own_folder, rounds)
        case "machines":
            module.run(own_folder)
        case "remote-photos":
            module.run(photos, own_folder, cores, rounds)
        case "diagnosis":
            module.run(photos)
        case "executors":
            module.run(own_folder, cores, rounds, seconds)
        case "soak":
            in_new_process(module.run, own_folder)
        case "overhead":
            module.run(rounds)
        case "training":
            module.run(options.fashion_mnist, folder, rounds, options.trainers or module.TRAINERS)
        case "gpu-host":
            in_new_process(module.run, photos, own_folder, rounds)
        case _:
            module.run(photos, own_folder, rounds, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs with a subfolder for each class")
    parser.add_argument("--fashion-mnist", type=Path, default=fashion_mnist.FOLDER, help="the folder of its IDX files")
    parser.add_argument("--gopro", type=Path, help="for deblur: GOPRO's train folder; default: mosaics of the photos")
    parser.add_argument("--pairs", type=int, default=96, help="for deblur; the caches take 40 MB a pair in all")
    parser.add_argument("--plot", type=Path, help="for deblur: a picture to write; needs matplotlib")
    parser.add_argument("--only-cached", action="store_true", help="for deblur: the three fastest loaders only")
    parser.add_argument("--trainers", nargs="+", help="for training; default: all")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=1, help="the shortest turn in a round")
    options = parser.parse_args()
    chosen = set(options.benchmarks or BENCHMARKS)
    if unknown := chosen.difference(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()!r}")
    if options.trainers and not set(options.trainers) <= set(trainers := import_module("training").TRAINERS):
        parser.error(f"--trainers takes any of {', '.join(trainers)}")
    needing_photos = {name for name in chosen if BENCHMARKS[name]} - ({"deblur"} if options.gopro else set())
    if needing_photos and not options.photos:
        parser.error(f"--photos is needed for {', '.join(sorted(needing_photos))}")

    print(describe_machine(PACKAGES))
    with workspace() as folder:
        needs_shards = chosen & {"cores", "startup", "memory", "remote"}
        shards = in_new_process(fashion_mnist.write_tfrecords, options.fashion_mnist, folder) if needs_shards else []
        for name in BENCHMARKS:
            if name in chosen:
                run(name, options, folder, shards)


if __name__ == "__main__":
    main()
