"""MosaicML's MDS and LitData: an `index.json`, and shards that start with a table of their records' offsets."""
