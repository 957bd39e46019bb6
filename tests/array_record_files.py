"""ArrayRecord files from the package's own writer."""

from array_record.python.array_record_module import ArrayRecordWriter
from support import example


def write_array_record(path, payloads, options="group_size:1"):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = ArrayRecordWriter(str(path), options)
    for payload in payloads:
        writer.write(payload)
    writer.close()
    return path


def write_array_records(folder):
    """23 Examples: in a file with one to a group, in an empty file, and in a file with four to a group."""
    payloads = [example(id=number, steps=list(range(1 + number % 4)), name=b"n%d" % number) for number in range(23)]
    write_array_record(folder / "part-0.array_record", payloads[:9])
    write_array_record(folder / "part-1.array_record", [])
    write_array_record(folder / "part-2.array_record", payloads[9:], "group_size:4")
    return folder
