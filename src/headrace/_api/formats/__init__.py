"""The formats that are told from a path. Each has a module here and a line in `registry.py`."""
