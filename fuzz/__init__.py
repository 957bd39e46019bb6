"""Fuzzing harnesses. Each target is a module with `seeds()` and `run(data, folder)`. See docs/testing.md."""

TARGETS = ("framing", "example", "tensor", "idx", "beton", "indexes", "png", "jpeg", "tar", "tokens", "zip", "npy")
TARGETS += ("arrow", "spreadsheet", "chunked", "deeplake", "coco", "masks", "audio")
