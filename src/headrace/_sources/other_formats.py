"""What to tell someone who gave a reader a file of another format."""

import re

from headrace._storage.file import File

_ZSTANDARD_SIGNATURE = b"\x28\xb5\x2f\xfd"
_ZSTANDARD_ADVICE = "It is compressed with Zstandard, which cannot be read. Inflate it with `zstd -d`, or use gzip"
_BY_SIGNATURE = {
    _ZSTANDARD_SIGNATURE: _ZSTANDARD_ADVICE,
    b"PAR1": "It is Parquet. Use read_parquet",
    b"version https://git-lfs": "It is a pointer of Git LFS. Run `git lfs pull`",
}
_ZSTANDARD_NAME = re.compile(r"\.(zst|zstd|tzst)$", re.IGNORECASE)
_CSV_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)
_CSV_ADVICE = "It looks like CSV, which has no reader. Load it with pandas, and pass its columns to hr.from_arrays"


def is_zstandard(file: File, head: bytes) -> bool:
    """The name counts too, as parallel writers put a frame of their own before the signature."""
    return head.startswith(_ZSTANDARD_SIGNATURE) or bool(_ZSTANDARD_NAME.search(file.name))


def other_format(file: File, head: bytes) -> str | None:
    """Explains a file that a reader has turned down, if its first bytes or its name show another format."""
    for signature, advice in _BY_SIGNATURE.items():
        if head.startswith(signature):
            return advice
    if is_zstandard(file, head):
        return _ZSTANDARD_ADVICE
    if _CSV_NAME.search(file.name) or _looks_like_csv(head):
        return _CSV_ADVICE
    return None


def _looks_like_csv(head: bytes) -> bool:
    lines = head.splitlines()
    if len(lines) < 2 or b"\0" in head or any(line.lstrip().startswith((b"{", b"[")) for line in lines):
        return False
    return any(0 < lines[0].count(separator) == lines[1].count(separator) for separator in b",;\t")
