"""Finding files, reading byte ranges of them, and the cache folder. Nothing here knows a record format."""
