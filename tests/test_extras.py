"""A missing optional package is reported in one wording, with an extra that exists."""

import re
import tomllib

from support import ROOT, run_python


def test_readers_name_the_package_and_the_extra():
    code = """
        import sys, headrace
        sys.modules.update(pyarrow=None, h5py=None, zarr=None)
        for name in sys.argv[1:]:
            try:
                getattr(headrace, name)("nowhere")
            except ImportError as error:
                print(error)
    """
    needs = {
        "read_parquet": ("parquet", "pyarrow"),
        "read_arrow": ("parquet", "pyarrow"),
        "read_csv": ("parquet", "pyarrow"),
        "read_hdf5": ("hdf5", "h5py"),
        "read_zarr": ("zarr", "zarr"),
    }
    lines = run_python(code, *needs).stdout.splitlines()
    for line, (reader, (extra, package)) in zip(lines, needs.items(), strict=True):
        assert line.startswith(f"{reader} needs the extra '{extra}' (import of {package}")
        assert line.endswith(f"Install it with `pip install 'headrace[{extra}]'`.")


def test_each_extra_that_an_error_names_exists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    code = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    assert set(re.findall(r'needing_extra\(\s*"(.*?)"', code)) <= extras.keys()
