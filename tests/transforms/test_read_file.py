import pytest
from support import write_files

import headrace as hr
import headrace.transforms as T


@pytest.mark.parametrize("pattern", ["{}/{}.txt", "~/{}/{}.txt"])
def test_braces_in_the_working_or_home_folder_are_no_placeholder(pattern, tmp_path, monkeypatch):
    write_files(tmp_path, {"{run}/a/a.txt": b"found"})
    monkeypatch.chdir(tmp_path / "{run}")
    monkeypatch.setenv("HOME", str(tmp_path / "{run}"))
    assert hr.from_arrays({"x": ["a"]}).transform("x", T.ReadFile(pattern))[0] == {"x": b"found"}
