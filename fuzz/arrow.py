"""Arrow's IPC files and streams."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

import headrace as hr
from fuzz.checks import clear_errors, read_some, written

_COLUMNS = {
    "id": pa.array([1, 2, 3], pa.int16()),
    "text": pa.array(["a", None, "bc"]),
    "view": pa.array(["a", "longer than twelve bytes", None], pa.string_view()),
    "lists": pa.array([[[1], []], [], [[2, 3]]]),
    "struct": pa.array([{"flag": True, "blob": b"x"}] * 3),
    "category": pa.array(["a", "b", "a"]).dictionary_encode(),
}


def seeds() -> Iterator[bytes]:
    for names in (["id", "text", "view"], ["lists", "struct", "category"]):
        table = pa.table({name: _COLUMNS[name] for name in names})
        for new, compression in ((pa.ipc.new_stream, None), (pa.ipc.new_file, None), (pa.ipc.new_stream, "lz4")):
            sink = pa.BufferOutputStream()
            with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
                writer.write_table(table, max_chunksize=2)
            yield sink.getvalue().to_pybytes()


def run(data: bytes, folder: Path) -> None:
    path = written(folder / "arrow/a.arrow", data)
    with clear_errors(folder):
        read_some(hr.read_arrow(path), folder)
