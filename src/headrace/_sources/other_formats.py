"""What to tell someone who gave a reader a file of another format."""

import re

from headrace._storage.file import File

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_BY_SIGNATURE = {
    HDF5_SIGNATURE: "It is HDF5. Use read_hdf5",
    b"PAR1": "It is Parquet. Use read_parquet",
    b"ARROW1": "It is Arrow. Use read_arrow",
    b"version https://git-lfs": "It is a pointer of Git LFS. Run `git lfs pull`",
}
_CSV_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)
_CSV_ADVICE = "It looks like CSV. Use read_csv"


def other_format(file: File, head: bytes) -> str | None:
    """Explains a file that a reader has turned down, if its first bytes or its name show another format."""
    for signature, advice in _BY_SIGNATURE.items():
        if head.startswith(signature):
            return advice
    if _CSV_NAME.search(file.name) or _looks_like_csv(head):
        return _CSV_ADVICE
    return None


def _looks_like_csv(head: bytes) -> bool:
    lines = head.splitlines()
    if len(lines) < 2 or b"\0" in head or any(line.lstrip().startswith((b"{", b"[")) for line in lines):
        return False
    return any(0 < lines[0].count(separator) == lines[1].count(separator) for separator in b",;\t")
