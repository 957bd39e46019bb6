"""The fuzzing harnesses still run, and their seeds still get past the parsers."""

from support import ROOT, run_python


def test_each_harness_runs_its_seeds_and_damaged_copies(tmp_path, cache):
    code = """
        import contextlib, importlib, pathlib, random, sys
        from fuzz import TARGETS, checks

        @contextlib.contextmanager
        def counted(folder, clear_errors=checks.clear_errors):
            with clear_errors(folder):
                try:
                    yield
                except Exception:
                    refused.add(data)
                    raise

        checks.clear_errors, rng = counted, random.Random(0)
        checks.lower_limits()
        for name in TARGETS:
            target, refused = importlib.import_module(f"fuzz.{name}"), set()
            seeds = list(target.seeds())
            damaged = [seed[: (at := rng.randrange(len(seed)))] + b"\\x7f" + seed[at + 1 :] for seed in seeds]
            for data in (b"", *seeds, *damaged):
                target.run(data, pathlib.Path(sys.argv[1]))
            # Its seeds are also read with schemas that do not fit them.
            assert set(seeds) - refused if name == "example" else refused.isdisjoint(seeds), name
    """
    run_python(code, tmp_path, cwd=ROOT)
