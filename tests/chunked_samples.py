"""What the folders in `tests/chunked_fixtures` hold. `scripts/chunked_fixtures.py` gives it to the real writers."""

import io
from decimal import Decimal
from pathlib import Path

import numpy as np
from PIL import Image

FIXTURES = Path(__file__).parent / "chunked_fixtures"
COUNT = 23
"""The samples of a folder of plain rows."""
TYPED_COUNT = 3
"""The samples of a folder with a field of each type."""
MDS_COMPRESSIONS = ("br", "bz2", "gz:3", "snappy", "zstd")
LITDATA_LEVELS = ("chunk", "batch", "sample")
SCALARS = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64")
MODES = ("1", "L", "LA", "RGB", "RGBA", "CMYK", "I;16")


def pixels(number):
    return (np.arange(4 * 9 * 3).reshape(4, 9, 3) * (number + 2) % 256).astype(np.uint8)


def image(number, mode="RGB"):
    if mode == "I;16":
        return Image.fromarray(pixels(number)[..., 0].astype(np.uint16) * 200)
    return Image.fromarray(pixels(number)).convert(mode)


def jpeg(number):
    file = io.BytesIO()
    image(number).save(file, "JPEG", optimize=True)
    return file.getvalue()


def row(number):
    return {
        "id": number,
        "text": f"thé {number}",
        "x": np.full((2, 3), number, np.uint8),
        "steps": np.arange(1 + number % 4, dtype=np.int32),
    }


def document(number):
    return np.arange(1 + number % 5, dtype=np.uint16) + 1000 * number


def nested(number):
    return {
        "words": ["a", "é"][:number],
        "flags": [True, False],
        "scores": [0.5, number + 0.25],
        "rows": [{"n": number, "s": "x", "f": 1.5, "b": True, "none": None}],
        "mixed": [1, "two", None],
        "huge": 2**70,
    }


def table_row(number):
    """A dict of plain values, which LitData writes as a row of an Arrow table."""
    return {
        "id": number,
        "text": f"thé {number}",
        "data": bytes([number]) * number,
        "score": None if number < 9 else number / 2,
        "even": number % 2 == 0,
        "steps": [] if number < 9 else list(range(number % 4)),
        "meta": {"name": f"n{number}", "tags": ["a", "b"][: number % 3]},
        "people": [{"age": number}],
    }


def mds_values(number):
    """By the name of each column: its encoding and its value."""
    values = {name: (name, np.dtype(name).type(100 + number)) for name in SCALARS}
    values |= {f"pil {mode}": ("pil", image(number, mode)) for mode in MODES}
    return values | {
        "int": ("int", -(2**40) - number),
        "bytes": ("bytes", b"\0\xff" * number),
        "str": ("str", "日本\0語" * number),
        "str_int": ("str_int", 10 ** (12 * number)),
        "str_float": ("str_float", number / 3),
        "str_decimal": ("str_decimal", Decimal(number) / 7),
        "json": ("json", nested(number)),
        "any array": ("ndarray", np.arange(300 * number + 1).astype(SCALARS[number])),
        "float array": ("ndarray:float32", np.ones((number + 1, 2), np.float32)),
        "fixed array": ("ndarray:int16:2,2", np.full((2, 2), -number, np.int16)),
        "jpeg": ("jpeg", jpeg(number)),
        "png": ("png", image(number)),
        "jpeg_array": ("jpeg_array", [jpeg(number)]),
        "list[png]": ("list[png]", [image(n) for n in range(number)]),
        "list[pil]": ("list[pil]", [image(n) for n in range(number)]),
        "pkl": ("pkl", {number}),
    }
