"""Deep Lake 3 and 4. Each has its own metadata, which both become a `Layout` of the same chunks."""
