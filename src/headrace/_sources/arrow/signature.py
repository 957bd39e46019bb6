"""How Arrow's files start. Telling them needs no pyarrow."""

FILE_MAGIC = b"ARROW1"
CONTINUATION = b"\xff\xff\xff\xff"


def is_arrow(head: bytes) -> bool:
    """A stream starts with a mark, the length of its schema's message, and an offset into that message."""
    if head.startswith(FILE_MAGIC):
        return True
    message_bytes = int.from_bytes(head[4:8], "little", signed=True)
    root_offset = int.from_bytes(head[8:12], "little")
    return head.startswith(CONTINUATION) and message_bytes % 8 == 0 and 0 < root_offset < message_bytes
