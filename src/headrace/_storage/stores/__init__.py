"""How each kind of store is spoken to. `_storage/remote.py` is the only way in."""
