"""The permissions of caches. They copy data that other users may not be allowed to read, so they are private."""

import os
import stat
from contextlib import suppress
from pathlib import Path

SHARING_VARIABLE = "HEADRACE_CACHE_SHARED"
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def is_shared() -> bool:
    """If so, the umask decides who may use what is cached."""
    return os.environ.get(SHARING_VARIABLE, "").strip().lower() in ("1", "true", "yes", "on")


def file_mode() -> int:
    return 0o666 if is_shared() else 0o600


def make_folder(folder: Path) -> None:
    """For a folder that holds nothing but a cache. The folders above it get the usual permissions."""
    folder.mkdir(0o777 if is_shared() else 0o700, parents=True, exist_ok=True)
    close_to_others(folder)


def close_to_others(path: Path) -> None:
    """For what was made while it was shared. Another user's file is left as it is."""
    status = path.stat()
    if status.st_mode & _OTHERS and status.st_uid == os.geteuid() and not is_shared():
        with suppress(OSError):  # The file system may be read-only, or have no permissions.
            path.chmod(stat.S_IMODE(status.st_mode) & ~_OTHERS)
