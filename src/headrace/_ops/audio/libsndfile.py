"""Finds the libsndfile that soundfile has loaded, so that the C++ core can call it.

soundfile's own classes would take the GIL for each read from memory, which is twice for each frame of an MP3.
"""

from functools import cache
from typing import Any

from headrace._ops.media import package_of_extra

# In the core's order, and with the types that the core calls them with. A call with other types could crash.
_FUNCTIONS = {
    "sf_open_virtual": "SNDFILE* (*)(SF_VIRTUAL_IO*, int, SF_INFO*, void*)",
    "sf_seek": "sf_count_t (*)(SNDFILE*, sf_count_t, int)",
    "sf_readf_float": "sf_count_t (*)(SNDFILE*, void*, sf_count_t)",
    "sf_readf_int": "sf_count_t (*)(SNDFILE*, void*, sf_count_t)",
    "sf_error": "int (*)(SNDFILE*)",
    "sf_close": "int (*)(SNDFILE*)",
}
_BYTES_OF_TYPES = {"sf_count_t": 8, "SF_INFO": 32, "SF_VIRTUAL_IO": 40}


def _soundfile() -> Any:
    try:
        return package_of_extra("soundfile", "audio")
    except OSError as error:  # It would count as a failure of storage, and be retried.
        raise ImportError(f"Decoding audio needs libsndfile, which soundfile cannot load: {error}") from error


@cache
def addresses() -> tuple[int, ...]:
    """They come from private names of soundfile's, so nothing about those is taken for granted."""
    soundfile = _soundfile()
    try:
        return _checked_addresses(soundfile._ffi, soundfile._snd)
    except Exception as error:  # cffi has errors of its own, which cannot be named without it.
        raise ImportError(
            f"Headrace cannot call libsndfile through soundfile {soundfile.__version__} ({error}). "
            f"Install a version that it is tested with: pip install 'soundfile>=0.13,<0.15'"
        ) from error


def _checked_addresses(ffi: Any, library: Any) -> tuple[int, ...]:
    for name, size in _BYTES_OF_TYPES.items():
        if ffi.sizeof(name) != size:
            raise TypeError(f"{name} has {ffi.sizeof(name)} bytes, not {size}")
    found = []
    for name, c_type in _FUNCTIONS.items():
        function = getattr(library, name)
        if ffi.typeof(function) != ffi.typeof(c_type):
            raise TypeError(f"{name} is not {c_type}")
        found.append(int(ffi.cast("uintptr_t", function)))
    return tuple(found)


@cache
def require_mp3() -> None:
    """Without a decoder, each MP3 would seem damaged, and `on_error` would leave them all out."""
    soundfile = _soundfile()
    if "MP3" not in soundfile.available_formats():
        raise ImportError(
            f"This libsndfile {soundfile.__libsndfile_version__} decodes no MP3. The one in soundfile's wheels does: "
            f"pip install --force-reinstall --only-binary soundfile soundfile"
        )
