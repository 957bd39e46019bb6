"""What users hold: datasets, loaders, the readers, and the adapters that wrap a loader."""
