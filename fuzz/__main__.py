"""Runs one target under atheris, which is libFuzzer for Python. `scripts/fuzz` starts it."""

import importlib
import os
import sys
from pathlib import Path

import atheris

# Coverage of the engine would only slow the parsers down, and vary from run to run.
_TRACED = ["headrace._sources", "headrace._storage.compression", "headrace._sample_cache.values"]
_TRACED += ["headrace._ops.decode_tensor", "headrace._ops.decode_image"]
_TRACED += ["headrace._storage.zip_directory", "headrace._ops.npy", "headrace._ops.decode_npy"]


def main(name: str, work: Path, options: list[str]) -> None:
    with atheris.instrument_imports(include=["headrace"], exclude=_untraced()):
        target = importlib.import_module(f"fuzz.{name}")
        from fuzz.checks import lower_limits

    lower_limits()
    folder, corpus = Path(os.environ["HEADRACE_CACHE"]).parent, work / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    replays = any(not option.startswith("-") for option in options)
    atheris.Setup([sys.argv[0], *options, *([] if replays else [str(corpus)])], lambda data: target.run(data, folder))
    atheris.Fuzz()


def _untraced() -> list[str]:
    root = Path(importlib.util.find_spec("headrace").origin).parent
    modules = (".".join(path.relative_to(root.parent).with_suffix("").parts) for path in root.rglob("*.py"))
    return [module for module in modules if not module.startswith(tuple(_TRACED))]


main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
